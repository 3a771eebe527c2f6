//! The outbox actor: admits what is sent to one peer, and delivers what is stored for it.
//!
//! It keeps nothing that matters beyond its own life. What must last is proposed to its shard, and
//! read back from the applied state.

mod admission;
mod attention;
mod call;
mod channel;
mod copies;
mod delivery;
mod desk;
mod fetch;
mod graveyard;
mod hold;
mod intake;
mod live;
mod published;
pub(crate) mod queue;
mod receipts;
mod reminder;
mod replies;
mod reports;
mod requests;
mod served;
mod walk;

use std::{ops::Range, sync::Arc, task::Context};

use bytes::Bytes;
use call::Call;
use channel::Forwarder;
pub(crate) use channel::revive;
pub(crate) use copies::{Feeding, Lack, Part, Progress};
use desk::Desk;
use graveyard::Graveyard;
pub(crate) use graveyard::with_dead;
use hold::Holds;
pub(crate) use hold::{Claimant, PERMITS_PER_CLAIM};
use intake::{Admitted, Intakes};
pub(crate) use live::Flash;
use queue::{Queue, Settlement};
use receipts::Watches;
use tokio::time::Instant;
use waypost_storage::state::{Applied, OutboxCommand, Peer, Policy};
use waypost_transport::{
    Kind, Lane, Name, Seq, Seqs,
    budget::Permit,
    call::{CallId, OutboxRequest, Response},
    frame::{Batch, RelayFrame, Turn},
    live::Live,
};

use crate::{
    line::{Caller, Line},
    mailbox::{Behavior, Fault, Mailbox, Next},
    shard::Submission,
    site::Site,
};

pub(crate) enum ToOutbox {
    Send(Caller, Batch, Bytes),
    AwaitRoom(Caller, Lane, u64),
    Receive(Claimant),
    Poll(Arc<Line>, Turn, u64),
    Ack(Caller, Seqs),
    Call(Caller, CallId, OutboxRequest),
    /// From the shard.
    Applied(Sequel, Applied),
    /// Acknowledges replies.
    Collected(Seqs),
    /// Only starts the actor.
    Resume,
    /// From the shard: these messages have expired.
    Expired(Seqs),
    /// From this channel to a member.
    Feed(Name, Feeding),
}

/// What to do once a command is applied.
pub(crate) enum Sequel {
    Store(Admitted),
    Ack(Caller, Seqs),
    Hold(Claimant),
    Call(Caller, CallId),
    Nothing,
    Collected(Seqs),
    RepliesEnded,
    Judged(Caller, CallId, Seq),
    /// The last of a replay's commands has its request, and the places that remain.
    Revived(Option<(Call, Range<Seq>)>),
    Leased,
    Settled(Settlement),
    Fed(copies::Fed),
    /// Every member of the channel has these.
    Released(Seqs),
    Live(Caller, CallId, Live),
    /// Of a change to a channel or to a peer's attention.
    Changed(Caller, CallId),
}

pub(crate) struct Outbox {
    desk: Desk,
    intakes: Intakes,
    holds: Holds,
    watches: Watches,
    expiry: replies::Expiry,
    graveyard: Graveyard,
    /// For a queue, from its first turn on.
    queue: Option<Box<Queue>>,
    /// Only a channel has one.
    forwarder: Option<Box<Forwarder>>,
    stalled: copies::Stalled,
    twins: live::Twins,
    active: Instant,
}

impl Outbox {
    pub(crate) fn new(
        site: Arc<Site>,
        name: Name,
        own: Mailbox<ToOutbox>,
        shard: Mailbox<Submission>,
        record: (Peer, Policy),
        revision: u64,
    ) -> Self {
        let desk = Desk::new(site, name, own, shard, record, revision);
        Self {
            forwarder: (desk.name.kind() == Kind::Channel).then(|| Box::new(Forwarder::new(&desk))),
            stalled: copies::Stalled::default(),
            twins: live::Twins::default(),
            desk,
            intakes: Intakes::default(),
            holds: Holds::default(),
            watches: Watches::default(),
            expiry: replies::Expiry::default(),
            graveyard: Graveyard::default(),
            queue: None,
            active: Instant::now(),
        }
    }

    fn applied(&mut self, sequel: Sequel, applied: Applied, permit: Permit) -> Result<(), Fault> {
        self.desk.returned();
        match (sequel, applied) {
            (Sequel::Store(admitted), Applied::Stored(kept, shortfall)) => {
                self.holds.stored(admitted.lane);
                self.queue.iter_mut().for_each(|queue| queue.stored(admitted.lane));
                self.intakes.stored(admitted, kept, shortfall, permit);
            }
            (Sequel::Ack(caller, seqs), Applied::Done) => {
                caller.answer(RelayFrame::Acked, permit);
                self.settled(&seqs)?;
            }
            (Sequel::Hold(claimant), Applied::Held(granted)) => {
                self.holds.decided(&mut self.desk, claimant, granted, permit)?
            }
            (Sequel::Call(caller, id), Applied::Purged(count, below)) => {
                caller.answer(RelayFrame::Reply(id, Ok(Response::Count(count))), permit);
                self.settled(&(0..below).into())?;
            }
            (Sequel::Call(caller, id), Applied::Done) => {
                caller.answer(RelayFrame::Reply(id, Ok(Response::Done)), permit);
                // A sender who waits for room may have just been blocked.
                self.intakes.look_again();
            }
            (Sequel::Collected(seqs), _) => self.settled(&seqs)?,
            (Sequel::RepliesEnded, _) => {
                self.expiry.proposed = false;
                self.settled(&(0..u64::MAX).into())?;
            }
            (Sequel::Judged(caller, id, seq), Applied::Ended(ended)) => {
                Call { caller, id, permit }.reply(Ok(Response::Fate(graveyard::fate(&self.desk, seq)?)));
                self.settled(&ended)?;
            }
            (Sequel::Call(caller, id), Applied::Ended(ended)) => {
                Call { caller, id, permit }.reply(Ok(Response::Count(ended.count())));
                self.settled(&ended)?;
            }
            (Sequel::Call(caller, id), Applied::Cleared(count, rest)) => {
                Call { caller, id, permit }.reply(Ok(Response::Step(count, rest)));
                self.intakes.look_again();
                self.desk.site.relieve();
            }
            (Sequel::Revived(last), Applied::Revived(count)) => {
                for lane in Lane::BOTH {
                    self.holds.stored(lane);
                    self.queue.iter_mut().for_each(|queue| queue.stored(lane));
                }
                self.graveyard.revived(count, last);
            }
            (Sequel::Leased, Applied::Leased(token)) => self
                .queue
                .as_mut()
                .expect("a queue proposed it")
                .leased(&mut self.desk, self.active, token, permit),
            (Sequel::Settled(settlement), Applied::LeaseEnded { released, ended }) => {
                let queue = self.queue.as_mut().expect("a queue proposed it");
                queue.lease_ended(&self.desk, settlement, (released, &ended), permit)?;
                self.settled(&ended)?;
            }
            (Sequel::Nothing, Applied::Ended(ended)) => self.settled(&ended)?,
            (Sequel::Fed(fed), Applied::Fed(next)) => {
                self.holds.stored(Lane::Normal);
                fed.answer(next);
            }
            (Sequel::Released(seqs), _) => self.settled(&seqs)?,
            (Sequel::Live(caller, id, live), _) => self.pass_live(Call { caller, id, permit }, live)?,
            (Sequel::Changed(caller, id), applied) => self.changed(Call { caller, id, permit }, applied)?,
            (Sequel::Nothing, _) => {}
            (_, applied) => unreachable!("{applied:?} answers another kind of command"),
        }
        Ok(())
    }

    /// These messages have left the outbox, if they were in it.
    fn settled(&mut self, seqs: &Seqs) -> Result<(), Fault> {
        self.holds.settled(seqs);
        self.queue.iter_mut().for_each(|queue| queue.settled(seqs));
        self.intakes.is_crowded = false;
        self.intakes.look_again();
        self.desk.site.relieve();
        self.watches.settled(&self.desk, seqs)
    }

    fn catch_up(&mut self) -> Result<(), Fault> {
        if self.desk.refresh()? {
            self.intakes.look_again();
        }
        Ok(())
    }
}

impl Behavior for Outbox {
    type Message = ToOutbox;

    fn handle(&mut self, now: Instant, message: ToOutbox, permit: Permit) -> Result<(), Fault> {
        self.active = now;
        self.catch_up()?;
        if self.desk.is_orphan && !matches!(message, ToOutbox::Applied(..)) {
            // Its caller asks again, and learns that the address is gone.
            return Ok(());
        }
        self.holds.recover(&mut self.desk)?;
        if self.queue.is_none() && self.desk.name.kind() == Kind::Queue {
            self.queue = Some(Box::new(Queue::resume(&self.desk, now)?));
        }
        let desk = &mut self.desk;
        match message {
            ToOutbox::Send(caller, batch, _) if replies::is_gone(desk)? => {
                replies::turn_back(caller, batch, permit)
            }
            ToOutbox::Collected(seqs) => {
                desk.submit(OutboxCommand::Ack(seqs.clone()), None, Sequel::Collected(seqs), permit)
            }
            ToOutbox::Resume => {}
            ToOutbox::Send(caller, batch, payload) => {
                let payload = self.twins.mark(&caller.line.name, &batch.keys, payload);
                self.intakes.offer(desk, now, caller, batch, payload, permit)?
            }
            ToOutbox::AwaitRoom(caller, lane, bytes) => self.intakes.await_room(caller, lane, bytes, permit),
            ToOutbox::Receive(claimant) => self.holds.claim(desk, claimant, permit),
            ToOutbox::Poll(line, turn, had) => self.holds.poll(&line, turn, had, permit),
            ToOutbox::Ack(caller, seqs) => {
                desk.submit(OutboxCommand::Ack(seqs.clone()), None, Sequel::Ack(caller, seqs), permit)
            }
            ToOutbox::Feed(channel, feeding) => self.feed(channel, feeding, permit)?,
            ToOutbox::Expired(seqs) => self.settled(&seqs)?,
            ToOutbox::Call(caller, id, request) => self.call(now, Call { caller, id, permit }, request)?,
            ToOutbox::Applied(sequel, applied) => {
                self.publish_applied(now, &sequel, &applied);
                self.applied(sequel, applied, permit)?
            }
        }
        Ok(())
    }

    fn advance(&mut self, cx: &mut Context, now: Instant) -> Result<Next, Fault> {
        self.catch_up()?;
        if self.desk.is_orphan {
            let Desk { site, name, own, .. } = &self.desk;
            let is_done = !self.desk.has_submissions() && site.router.retire(name, own, true);
            return Ok(if is_done { Next::Stop } else { Next::Wait(None) });
        }
        self.holds.advance(&mut self.desk, cx)?;
        self.graveyard.advance(&mut self.desk, cx)?;
        let queue_due =
            self.queue.as_mut().map_or(Ok(None), |queue| queue.advance(&mut self.desk, cx, now))?;
        let standby_due = self.holds.standby_due();
        let room_due = self.intakes.advance(&self.desk, cx, now)?.into_iter().chain(standby_due).min();
        self.publish(now);
        self.stalled.advance(&self.desk, &self.intakes.admission, cx, now)?;
        if let Some(forwarder) = &mut self.forwarder {
            forwarder.advance(&mut self.desk, cx, now, self.intakes.is_crowded)?;
        }
        if !self.holds.is_busy()
            && let Some(due) = self.expiry.advance(&mut self.desk, now)?
        {
            return Ok(Next::Wait(Some(room_due.map_or(due, |room_due| room_due.min(due)))));
        }
        if self.holds.is_busy()
            || standby_due.is_some()
            || self.desk.has_submissions()
            || self.intakes.has_waiters()
            || self.graveyard.is_busy()
            || self.queue.as_ref().is_some_and(|queue| queue.is_busy())
            || !self.stalled.is_empty()
            || self.forwarder.as_ref().is_some_and(|forwarder| forwarder.is_busy())
            || self.watches.has_waiters()
        {
            return Ok(Next::Wait(room_due.into_iter().chain(queue_due).min()));
        }
        if let Some(due) = self.twins.expire(now) {
            return Ok(Next::Wait(Some(due)));
        }
        let idle_due = self.active + self.desk.site.settings().outbox_idle;
        let Desk { site, name, own, .. } = &self.desk;
        Ok(if site.router.retire(name, own, now >= idle_due) {
            Next::Stop
        } else {
            Next::Wait(Some(idle_due))
        })
    }
}
