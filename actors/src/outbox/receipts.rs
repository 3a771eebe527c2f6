//! The senders who wait for receipts.

use waypost_storage::{Error, state::Standing};
use waypost_transport::{Seqs, call::Response};

use super::{call::Call, desk::Desk};
use crate::mailbox::Fault;

struct Watch {
    call: Call,
    asked: Seqs,
    unread: Seqs,
}

/// A receipt is a question about the applied state, which a client asks again after a reconnect.
/// So receipts need no storage, and none can be lost.
#[derive(Default)]
pub(super) struct Watches(Vec<Watch>);

impl Watches {
    /// Answers once all of `asked` have ended.
    pub(super) fn look(&mut self, desk: &Desk, call: Call, asked: Seqs) -> Result<(), Error> {
        match desk.read(|state, name| state.standing(name, &call.caller.line.name, &asked))? {
            Standing::Unread(unread) => self.0.push(Watch { call, asked, unread }),
            Standing::Ended(receipt) => call.reply(Ok(Response::Receipt(receipt))),
        }
        Ok(())
    }

    pub(super) fn settled(&mut self, desk: &Desk, seqs: &Seqs) -> Result<(), Fault> {
        let is_done = |watch: &mut Watch| {
            watch.unread.subtract(seqs);
            watch.unread.is_empty()
        };
        let done: Vec<_> = self.0.extract_if(.., is_done).collect();
        Ok(done.into_iter().try_for_each(|watch| self.look(desk, watch.call, watch.asked))?)
    }

    /// Forgets those whose sessions have ended.
    pub(super) fn has_waiters(&mut self) -> bool {
        self.0.retain(|watch| !watch.call.caller.line.has_ended());
        !self.0.is_empty()
    }
}
