//! Batches on their way in, and senders who wait for room.

use std::{collections::HashMap, sync::Arc, task::Context, time::Duration};

use bytes::Bytes;
use tokio::time::Instant;
use waypost_storage::state::{Intake, OutboxCommand, Shortfall};
use waypost_transport::{
    Lane, Load, Name, Refusal, Timestamp,
    budget::Permit,
    frame::{Answer, Attempt, Batch, Incarnation, Kept, RelayFrame, Rest},
    message::{self, Record},
    sealing,
};

use super::{Sequel, admission::Admission, desk::Desk};
use crate::{
    line::{Caller, Line},
    mailbox::Fault,
};

/// Disk that others free comes with no event, so a wait for it looks this often.
const DISK_RECHECK: Duration = Duration::from_secs(1);
/// Likewise for keys that were swept, and for waiters who have gone.
const RECHECK: Duration = Duration::from_secs(60);

/// A batch that was proposed.
pub(crate) struct Admitted {
    caller: Caller,
    to: Name,
    pub(super) lane: Lane,
    first: u64,
    /// Why part of it was not admitted.
    refusal: Option<Refusal>,
    _charge: [Option<Permit>; 2],
    sighting: crate::inspect::Sighting,
}

struct Waiter {
    caller: Caller,
    bytes: u64,
    permit: Permit,
}

type Stream = (Name, Incarnation, Lane);

fn stream(line: &Line, lane: Lane) -> Stream {
    (line.name.clone(), line.incarnation, lane)
}

fn is_for_room(refusal: Refusal) -> bool {
    matches!(refusal, Refusal::OutboxFull | Refusal::RelayFull)
}

#[derive(Default)]
pub(super) struct Intakes {
    pub(super) admission: Admission,
    /// Whether a sender has found no room since any was last made.
    pub(super) is_crowded: bool,
    /// Senders whose last batch was cut short. What they had sent behind it can only meet a gap,
    /// and is turned back without costing tokens or disk.
    broken: HashMap<Stream, Arc<Line>>,
    waiters: HashMap<Stream, Waiter>,
    /// When to look at the waiters, if nothing else prompts it.
    due: Option<Instant>,
    prompted: bool,
}

impl Intakes {
    pub(super) fn offer(
        &mut self,
        desk: &mut Desk,
        now: Instant,
        caller: Caller,
        batch: Batch,
        payload: Bytes,
        permit: Permit,
    ) -> Result<(), Fault> {
        let Batch { to, lane, first, count, oldest, attempt, keys, timing } = batch;
        let line = caller.line.clone();
        let sighting = desk.site.observer().sight(&to, &payload, now);
        let mut admitted =
            Admitted { caller, to, lane, first, refusal: None, _charge: [None, None], sighting };
        if !self.broken.is_empty() {
            if first == oldest {
                self.broken.remove(&stream(&line, lane));
            } else if self.broken.contains_key(&stream(&line, lane)) {
                admitted.answer(Vec::new(), Some(Rest::Gap), permit);
                return Ok(());
            }
        }

        let first_bytes = Record::at(&payload, 0).map_or(0, |record| record.size() as u64);
        let limits = self.admission.limits(desk, now, &line, lane, first_bytes)?;
        let (mut load, mut refusal) = limits.admit(&payload, count);
        // Operators' orders cannot be sealed.
        if desk.peer.sealed_only
            && !(lane == Lane::Control && line.rights().is_operator())
            && let Some(sealed) = sealing::before_plain(&payload).filter(|sealed| sealed.count <= load.count)
        {
            (load, refusal) = (sealed, Some(Refusal::Forbidden));
        }
        if let Some(rate) = limits.rate {
            // Another outbox may have spent the sender's tokens since they were counted.
            let tokens = desk.spend(&line, now, rate, load.count);
            if tokens < load.count {
                (load, refusal) =
                    (message::prefix(&payload, Load::new(tokens, u64::MAX)), Some(Refusal::RateLimited));
            }
        }
        admitted.refusal = refusal;
        if let Some(refusal) = refusal {
            self.is_crowded |= is_for_room(refusal);
            // Only the applied state knows whether a resent or keyed message is stored already.
            let may_be_known = attempt != Attempt::Fresh || !keys.is_empty();
            if !may_be_known {
                self.broken.retain(|_, line| !line.has_ended());
                self.broken.insert(stream(&line, lane), line.clone());
            }
            if load.count == 0 && (!may_be_known || refusal == Refusal::Forbidden) {
                admitted.answer(Vec::new(), Some(Rest::Refused(refusal)), permit);
                return Ok(());
            }
        }

        admitted._charge = self.admission.charge(desk, &line, lane, load);
        let at = Timestamp::now();
        let intake = Intake {
            from: line.name.clone(),
            incarnation: line.incarnation,
            lane,
            first,
            oldest,
            count,
            admitted: load.count as u32,
            stale: attempt == Attempt::Stale,
            blockable: !line.rights().is_operator(),
            keys,
            at,
            schedule: timing.starting(at),
        };
        let body = match load.count {
            0 => None,
            _ if refusal.is_none() => Some(payload.into()),
            // A slice would keep the refused part in the cache, uncounted.
            _ => Some(Bytes::copy_from_slice(&payload[..load.bytes as usize]).into()),
        };
        desk.submit(OutboxCommand::Store(intake), body, Sequel::Store(admitted), permit);
        Ok(())
    }

    pub(super) fn stored(
        &mut self,
        admitted: Admitted,
        kept: Vec<Kept>,
        shortfall: Option<Shortfall>,
        permit: Permit,
    ) {
        let rest = shortfall.map(|shortfall| match shortfall {
            Shortfall::NotAdmitted => {
                Rest::Refused(admitted.refusal.expect("a batch is cut short for a reason"))
            }
            Shortfall::Gap => Rest::Gap,
            Shortfall::Forgotten => Rest::Forgotten,
        });
        admitted.answer(kept, rest, permit);
        // Until now the batch may have been counted twice.
        self.look_again();
    }

    pub(super) fn await_room(&mut self, caller: Caller, lane: Lane, bytes: u64, permit: Permit) {
        if let Some(earlier) =
            self.waiters.insert(stream(&caller.line, lane), Waiter { caller, bytes, permit })
        {
            earlier.caller.dismiss();
        }
        self.look_again();
    }

    pub(super) fn look_again(&mut self) {
        self.prompted = true;
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    pub(super) fn waiters(&self) -> usize {
        self.waiters.len()
    }

    /// Tells waiters of room, and returns when to look again.
    pub(super) fn advance(
        &mut self,
        desk: &Desk,
        cx: &mut Context,
        now: Instant,
    ) -> Result<Option<Instant>, Fault> {
        if self.waiters.is_empty() || !(self.prompted || self.due.is_some_and(|due| now >= due)) {
            return Ok(self.due.filter(|_| self.has_waiters()));
        }
        let mut due = now + RECHECK;
        self.prompted = false;
        for (stream, waiter) in std::mem::take(&mut self.waiters) {
            let (line, lane) = (&waiter.caller.line, stream.2);
            if line.has_ended() {
                continue;
            }
            let limits = self.admission.limits(desk, now, line, lane, waiter.bytes)?;
            let room = match limits.refusal(Load::ZERO, waiter.bytes) {
                None => limits.room(),
                // It learns the reason by sending.
                Some(refusal) if refusal.is_permanent() => Load::UNLIMITED,
                Some(refusal) => {
                    desk.site.observer().holds_back(&line.name, &desk.name, refusal);
                    self.is_crowded |= is_for_room(refusal);
                    match (refusal, limits.rate) {
                        (Refusal::RateLimited, Some(rate)) => {
                            due = due.min(line.allowance.sends.lock().refilled(now, rate))
                        }
                        (Refusal::RelayFull, _) => {
                            desk.site.await_relief(cx.waker());
                            due = due.min(now + DISK_RECHECK);
                            self.prompted = true;
                        }
                        _ => {}
                    }
                    self.waiters.insert(stream, waiter);
                    continue;
                }
            };
            waiter.caller.answer(RelayFrame::Room(desk.name.clone(), lane, room), waiter.permit);
        }
        self.due = Some(due);
        Ok(self.due.filter(|_| self.has_waiters()))
    }
}

impl Admitted {
    /// The sender's credit returns now, whether or not the recipient ever reads.
    fn answer(self, kept: Vec<Kept>, rest: Option<Rest>, mut permit: Permit) {
        let Self { caller, to, lane, first, sighting, .. } = self;
        permit.release_bytes();
        let answer = Answer { to, lane, first, kept, rest };
        sighting.answered(&caller.line.name, &answer);
        caller.answer(RelayFrame::Answer(answer), permit);
    }
}
