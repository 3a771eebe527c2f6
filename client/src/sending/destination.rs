//! The unconfirmed messages to one recipient's lane.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::time::Instant;
use waypost_transport::{
    codec::Malformed,
    frame::{self, Answer, ClientFrame, MAX_BATCH, MAX_UNANSWERED, Rest},
    message::{Record, count_within, record_size},
};

use super::{Breaker, Message, Pending, batch::Batch, flight::Departure};
use crate::{Deferral, Lane, Load, Name, Refusal, SizeLimit, Timestamp};

/// A batch that is not full waits, and grows, while two are unanswered. Among this many
/// destinations it waits behind one: the others keep the link busy, and larger batches cost less.
const CROWD: usize = 64;
/// After this many refusals or lost connections in a row, moving bytes no longer counts as progress.
const MAX_SETBACKS: u32 = 3;

/// Messages go from `open` to `queued` to `sent`, and come back through `bounced`. Nothing is sent
/// again until all that was sent is answered, which keeps the order.
pub(super) struct Destination {
    to: Name,
    lane: Lane,
    sent: VecDeque<Batch>,
    bounced: Vec<Batch>,
    queued: VecDeque<Batch>,
    open: Option<Batch<Vec<u8>>>,
    next_number: u64,
    load: Load,
    gate: Gate,
    /// The relay's last word on why it takes no more.
    refusal: Option<Refusal>,
    progressed: Instant,
    setbacks: u32,
    /// How many batches may be unanswered before one that is not full waits.
    eager: usize,
    /// The deferral that was last reported.
    pub(super) reported: Option<Deferral>,
    /// Whether it stands in the queue's rota.
    pub(super) scheduled: bool,
    /// Of the oldest unanswered batch, if it left alone.
    pub(super) departure: Option<Departure>,
}

/// After a refusal, bodies travel only once the relay has said that it has room for them.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Gate {
    Open(Load),
    Shut,
    Asked,
}

impl Destination {
    pub(super) fn new(now: Instant, to: &Name, lane: Lane, first_number: u64) -> Self {
        Self {
            to: to.clone(),
            lane,
            sent: VecDeque::new(),
            bounced: Vec::new(),
            queued: VecDeque::new(),
            open: None,
            next_number: first_number,
            load: Load::ZERO,
            gate: Gate::Open(Load::UNLIMITED),
            refusal: None,
            progressed: now,
            setbacks: 0,
            eager: 1,
            reported: None,
            scheduled: false,
            departure: None,
        }
    }

    pub(super) fn set_company(&mut self, destinations: usize) {
        self.eager = if destinations < CROWD { 2 } else { 1 };
    }

    pub(super) fn load(&self) -> Load {
        self.load
    }

    pub(super) fn unanswered(&self) -> usize {
        self.sent.len()
    }

    /// The refusal that holds its messages back.
    pub(super) fn refusal(&self) -> Option<Refusal> {
        self.refusal
    }

    /// When it last made progress. Bytes moving on a slow link count, or no large message would cross it.
    pub(super) fn progressed(&self, link: Option<Instant>) -> Instant {
        let moving = self.gate != Gate::Asked && self.setbacks < MAX_SETBACKS;
        link.filter(|_| moving).map_or(self.progressed, |link| link.max(self.progressed))
    }

    /// Notes the link's progress before the link goes.
    pub(super) fn credit(&mut self, link: Option<Instant>) {
        self.progressed = self.progressed(link);
    }

    pub(super) fn push(&mut self, message: &mut Message, chain: Option<&Breaker>) -> Pending {
        let size = record_size(message.headers.len(), message.body.len());
        let mut capacity = size;
        if let Some(full) = self.open.take_if(|open| !open.takes(message, chain)) {
            capacity = size.max(full.payload.len().min(MAX_BATCH.bytes as usize));
            self.queued.push_back(full.seal());
        }
        let open = self.open.get_or_insert_with(|| Batch::open(&self.to, self.next_number, capacity, chain));
        self.next_number += 1;
        self.load += Load::one(size);
        open.push(message)
    }

    /// Whether [`Destination::next_frame`] has something to do.
    pub(super) fn is_ready(&self) -> bool {
        let waiting = !self.queued.is_empty() || (self.open.is_some() && self.sent.len() < self.eager);
        let allowed = match self.gate {
            Gate::Open(_) => self.sent.len() < MAX_UNANSWERED,
            Gate::Shut => self.sent.is_empty(),
            Gate::Asked => false,
        };
        waiting && allowed && self.bounced.is_empty()
    }

    /// The next batch, of about `frame_bytes` at most, or a question about room.
    pub(super) fn next_frame(&mut self, limit: SizeLimit, frame_bytes: u64) -> Option<(ClientFrame, Bytes)> {
        if !self.is_ready() {
            return None;
        }
        if self.queued.is_empty() {
            self.queued.extend(self.open.take().map(Batch::seal));
        }
        let front = self.queued.front_mut()?;
        let first_size = Record::at(&front.payload, 0)?.size() as u64;
        let Gate::Open(allowance) = self.gate else {
            self.gate = Gate::Asked;
            return Some((ClientFrame::AwaitRoom(self.to.clone(), self.lane, first_size), Bytes::new()));
        };
        if !Load::new(1, first_size).fits(allowance) {
            self.gate = Gate::Shut;
            return None;
        }
        if first_size > limit.on(self.lane).body as u64
            && count_within(&front.payload, limit.on(self.lane)) == 0
        {
            // It was queued under another limit than this relay's, and its frame would end the connection.
            let refused = self.take_front(Load::one(0));
            self.bounced.push(refused);
            self.refusal = Some(Refusal::TooLarge);
            self.rewind();
            return None;
        }
        let mut batch = self.take_front(allowance.min(Load::new(u64::MAX, frame_bytes)));
        self.gate = Gate::Open(allowance - batch.load());
        let head = frame::Batch {
            to: self.to.clone(),
            lane: self.lane,
            first: batch.first,
            count: batch.count,
            oldest: self.sent.front().map_or(batch.first, |oldest| oldest.first),
            attempt: batch.transmit(Timestamp::now()),
            keys: batch.keys.clone(),
            timing: batch.timing,
        };
        let payload = batch.payload.clone();
        self.sent.push_back(batch);
        Some((ClientFrame::Send(head), payload))
    }

    fn take_front(&mut self, room: Load) -> Batch {
        let front = self.queued.front_mut().expect("a batch is queued");
        let taken = front.split_front(room);
        if front.count == 0 {
            self.queued.pop_front();
        }
        taken
    }

    pub(super) fn answered(&mut self, now: Instant, answer: Answer) -> Result<(), Malformed> {
        // A batch that was given up on still gets its answer.
        let Some(place) = self.sent.iter().position(|batch| batch.first == answer.first) else {
            return Ok(());
        };
        let kept: u64 = answer.kept.iter().map(|kept| u64::from(kept.count)).sum();
        let count = u64::from(self.sent[place].count);
        if kept > count || (kept < count) != answer.rest.is_some() {
            return Err(Malformed("an answer does not fit its batch".into()));
        }
        let mut batch = self.sent.remove(place).expect("just found");
        for kept in answer.kept {
            let stored = batch.split_front(Load::new(kept.count.into(), u64::MAX));
            self.load -= stored.load();
            stored.succeed(kept);
            (self.progressed, self.setbacks) = (now, 0);
        }
        if self.bounced.is_empty() && matches!(self.gate, Gate::Open(allowance) if self.load.fits(allowance))
        {
            self.refusal = None;
        }
        match answer.rest {
            None => {}
            Some(Rest::Forgotten) => {
                self.sent.push_front(batch);
                self.give_up(Refusal::Unavailable);
            }
            Some(rest) => {
                if let Rest::Refused(refusal) = rest
                    && self.bounced.iter().all(|other| other.first > batch.first)
                {
                    (self.refusal, self.gate) = (Some(refusal), Gate::Shut);
                    self.setbacks += 1;
                }
                batch.bounced();
                self.bounced.push(batch);
            }
        }
        self.rewind();
        Ok(())
    }

    /// Once nothing awaits an answer, puts what bounced back in order and acts on the refusal.
    fn rewind(&mut self) {
        if !self.sent.is_empty() || self.bounced.is_empty() {
            return;
        }
        self.bounced.sort_by_key(|batch| batch.first);
        self.bounced.drain(..).rev().for_each(|batch| self.queued.push_front(batch));
        match self.refusal.take_if(|refusal| refusal.is_permanent()) {
            Some(Refusal::TooLarge) if !self.queued[0].is_chained() => {
                let refused = self.take_front(Load::one(0));
                self.load -= refused.load();
                refused.fail(Refusal::TooLarge);
                self.gate = Gate::Open(Load::UNLIMITED);
            }
            Some(refusal) => self.give_up(refusal),
            None => {}
        }
    }

    pub(super) fn room(&mut self, allowance: Load) {
        if self.gate == Gate::Asked {
            self.gate = Gate::Open(allowance);
        }
    }

    pub(super) fn disconnected(&mut self) {
        self.setbacks += u32::from(!self.sent.is_empty());
        self.departure = None;
        for mut batch in self.sent.drain(..) {
            batch.doubt();
            self.bounced.push(batch);
        }
        // The next relay is asked afresh, with the messages: it may know them as stored.
        self.refusal = self.refusal.filter(|refusal| !refusal.is_permanent());
        self.gate = Gate::Open(Load::UNLIMITED);
        self.rewind();
    }

    /// Gives up once a refusal holds everything back and no batch still awaits its answer.
    pub(super) fn give_up_if_refused(&mut self) {
        if let Some(refusal) = self.refusal.filter(|_| self.sent.is_empty()) {
            self.give_up(refusal);
        }
    }

    /// Fails every message, so that none is stored after one that was not.
    pub(super) fn give_up(&mut self, refusal: Refusal) {
        let unsent = self.queued.drain(..).chain(self.open.take().map(Batch::seal));
        self.sent.drain(..).chain(self.bounced.drain(..)).chain(unsent).for_each(|batch| batch.fail(refusal));
        self.load = Load::ZERO;
    }
}
