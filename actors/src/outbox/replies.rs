//! What is particular to a reply outbox: it lasts while its client reads it, and else for its lease.

use std::sync::Arc;

use tokio::time::Instant;
use waypost_storage::{state::OutboxCommand, store::GroupId};
use waypost_transport::{
    Kind, Load, Refusal, Timestamp,
    budget::{Budget, Permit},
    call::{CallId, Denial, OutboxRequest},
    frame::{Answer, Batch, RelayFrame, Rest},
    reply::{self, LONGEST_LEASE},
};

use super::{Sequel, ToOutbox, desk::Desk};
use crate::{line::Caller, mailbox::Fault, site::Site};

/// The most reply outboxes that one peer may have in one shard.
const MOST_PER_PEER: u64 = 4096;

/// For what the relay does by itself, of which an outbox has one at a time.
fn own_permit() -> Permit {
    Budget::new(Load::one(0)).try_take(Load::one(0)).expect("the budget is new")
}

fn kept_until(desk: &Desk) -> Result<Option<Timestamp>, Fault> {
    Ok(desk.read(|state, name| state.replies_kept_until(name))?)
}

/// Whether it is a reply outbox that was never opened or has expired.
pub(super) fn is_gone(desk: &Desk) -> Result<bool, Fault> {
    Ok(desk.name.kind() == Kind::Reply && kept_until(desk)?.is_none())
}

pub(super) fn turn_back(caller: Caller, Batch { to, lane, first, .. }: Batch, mut permit: Permit) {
    let rest = Some(Rest::Refused(Refusal::UnknownRecipient));
    permit.release_bytes();
    caller.answer(RelayFrame::Answer(Answer { to, lane, first, kept: Vec::new(), rest }), permit);
}

/// Opens, renews or ends the lease, for the one client whose outbox it is.
pub(super) fn call(
    desk: &mut Desk,
    caller: Caller,
    id: CallId,
    request: OutboxRequest,
    permit: Permit,
) -> Result<(), Fault> {
    let owner = caller.line.name.clone();
    let has_too_many =
        || Ok::<_, Fault>(desk.read(|state, _| state.reply_outboxes_of(&owner))? >= MOST_PER_PEER);
    let command = match request {
        _ if desk.name != reply::outbox_of(&owner, caller.line.incarnation) => Err(Denial::Forbidden),
        OutboxRequest::KeepReplies(_) if is_gone(desk)? && has_too_many()? => Err(Denial::TooManyAskers),
        OutboxRequest::KeepReplies(span) => {
            Ok(OutboxCommand::KeepReplies(owner, Timestamp::now().plus(span.min(LONGEST_LEASE))))
        }
        _ => Ok(OutboxCommand::EndReplies(Timestamp(u64::MAX))),
    };
    match command {
        Ok(command) => desk.submit(command, None, Sequel::Call(caller, id), permit),
        Err(denial) => caller.answer(RelayFrame::Reply(id, Err(denial)), permit),
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct Expiry {
    /// Whether the end of the lease is proposed and not yet applied.
    pub(super) proposed: bool,
}

impl Expiry {
    /// For an outbox that nobody reads: ends a lease that has run out, or tells when it will.
    pub(super) fn advance(&mut self, desk: &mut Desk, now: Instant) -> Result<Option<Instant>, Fault> {
        if desk.name.kind() != Kind::Reply || self.proposed {
            return Ok(None);
        }
        let (Some(until), time) = (kept_until(desk)?, Timestamp::now()) else { return Ok(None) };
        if until > time {
            return Ok(Some(now + until.since(time)));
        }
        self.proposed = true;
        desk.submit(OutboxCommand::EndReplies(time), None, Sequel::RepliesEnded, own_permit());
        Ok(None)
    }
}

impl Site {
    /// Starts the reply outboxes of a shard that has just started here, so that they expire.
    pub(crate) fn resume_replies(self: &Arc<Self>, shard: GroupId) {
        let resume = || {
            // Queues with leases out have clocks to run too.
            let timed = |state: &waypost_storage::state::State| {
                Ok([state.reply_outboxes()?, state.queues_with_leases()?].concat())
            };
            for name in self.store.group(shard).read(timed)? {
                self.tell_outbox(&name, own_permit(), || ToOutbox::Resume)?;
            }
            Ok::<_, Fault>(())
        };
        // A store that cannot be read is restarted, and this shard with it.
        resume().inspect_err(|fault| tracing::error!(%fault, "cannot find the reply outboxes")).ok();
    }
}
