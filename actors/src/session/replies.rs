//! A client's reading of its reply outbox. That has a window of its own, so replies pass a full
//! one of the peer's own receiver.

use std::sync::Arc;

use waypost_transport::{
    Load, Name, Seqs,
    budget::Permit,
    ending::Hangup,
    frame::{Claim, Receive, Turn},
    reply,
};

use super::{Session, inbound::Accepted};
use crate::{
    line::Caller,
    outbox::{Claimant, PERMITS_PER_CLAIM, ToOutbox},
};

impl Session {
    fn check_own(&self, outbox: &Name) -> Result<(), Hangup> {
        let is_own = *outbox == reply::outbox_of(&self.line.name, self.line.incarnation);
        is_own.then_some(()).ok_or_else(|| Hangup::protocol("it names a reply outbox that is not its own"))
    }

    pub(super) fn collect(&mut self, outbox: Name) -> Accepted {
        if let Err(hangup) = self.check_own(&outbox) {
            return Ok(Err(hangup));
        }
        let permit = self.waits.try_take(Load::new(PERMITS_PER_CLAIM, 0));
        let Some(permit) = permit.filter(|_| self.replies.is_none()) else {
            return Ok(Err(Hangup::protocol("it asks for its replies too often")));
        };
        let window = self.replies.insert(self.new_window(Turn::REPLIES));
        let claimant = Claimant {
            caller: Caller::new(&self.line),
            request: Receive { turn: Turn::REPLIES, claim: Claim::Takeover, limit: u64::MAX },
            window: Arc::downgrade(&window.budgets),
        };
        self.site.tell_outbox(&outbox, permit, || ToOutbox::Receive(claimant))?;
        self.waiting_at.insert(outbox);
        Ok(Ok(()))
    }

    pub(super) fn collected(&mut self, outbox: Name, seqs: Seqs, permit: Permit) -> Accepted {
        if let Err(hangup) = self.check_own(&outbox) {
            return Ok(Err(hangup));
        }
        self.replies.iter_mut().for_each(|window| window.free(&seqs));
        self.site.tell_outbox(&outbox, permit, || ToOutbox::Collected(seqs))?;
        Ok(Ok(()))
    }
}
