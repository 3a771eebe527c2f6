//! What is particular to a reply outbox: it lasts while its client reads it, and else for its lease.

use std::time::Duration;

use tokio::time::Instant;
use waypost_storage::{Error, state::OutboxCommand};
use waypost_transport::{
    Kind, Refusal, Timestamp,
    budget::Permit,
    call::Denial,
    frame::{Answer, Batch, RelayFrame, Rest},
    reply::{self, LONGEST_LEASE},
};

use super::{Sequel, desk::Desk, served::Served};
use crate::line::{Caller, Line};

/// The most reply outboxes that one peer may have in one shard.
const MOST_PER_PEER: u64 = 4096;

fn kept_until(desk: &Desk) -> Result<Option<Timestamp>, Error> {
    desk.read(|state, name| state.replies_kept_until(name))
}

/// Whether it is a reply outbox that was never opened or has expired.
pub(super) fn is_gone(desk: &Desk) -> Result<bool, Error> {
    Ok(desk.name.kind() == Kind::Reply && kept_until(desk)?.is_none())
}

pub(super) fn turn_back(caller: Caller, Batch { to, lane, first, .. }: Batch, mut permit: Permit) {
    let rest = Some(Rest::Refused(Refusal::UnknownRecipient));
    permit.release_bytes();
    caller.answer(RelayFrame::Answer(Answer { to, lane, first, kept: Vec::new(), rest }), permit);
}

/// Opens or renews the lease for `span`, or else ends it, for the one client whose outbox it is.
pub(super) fn keep(desk: &Desk, line: &Line, span: Option<Duration>) -> Result<Served, Error> {
    let has_too_many = || desk.read(|state, _| Ok(state.reply_outboxes_of(&line.name)? >= MOST_PER_PEER));
    Ok(match span {
        _ if desk.name != reply::outbox_of(&line.name, line.incarnation) => Served::Deny(Denial::Forbidden),
        Some(_) if is_gone(desk)? && has_too_many()? => Served::Deny(Denial::TooManyAskers),
        Some(span) => {
            let until = Timestamp::now().plus(span.min(LONGEST_LEASE));
            Served::Propose(OutboxCommand::KeepReplies(line.name.clone(), until))
        }
        None => Served::Propose(OutboxCommand::EndReplies(Timestamp(u64::MAX))),
    })
}

#[derive(Default)]
pub(super) struct Expiry {
    /// Whether the end of the lease is proposed and not yet applied.
    pub(super) proposed: bool,
}

impl Expiry {
    /// For an outbox that nobody reads: ends a lease that has run out, or tells when it will.
    pub(super) fn advance(&mut self, desk: &mut Desk, now: Instant) -> Result<Option<Instant>, Error> {
        if desk.name.kind() != Kind::Reply || self.proposed {
            return Ok(None);
        }
        let (Some(until), time) = (kept_until(desk)?, Timestamp::now()) else { return Ok(None) };
        if until > time {
            return Ok(Some(now + until.since(time)));
        }
        self.proposed = true;
        desk.submit_own(OutboxCommand::EndReplies(time), Sequel::RepliesEnded);
        Ok(None)
    }
}
