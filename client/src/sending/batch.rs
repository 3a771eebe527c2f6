//! Consecutive messages to one destination, in the form they are transmitted in.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use waypost_transport::{
    frame::{Attempt, Kept, MEMORY_SPAN, max_batch},
    message::{self, push_record, record_size},
};

use super::{Breaker, Message, NotStored, Pending, outcome::Ledger};
use crate::{Key, Load, Name, Refusal, Timestamp, Timing};

/// Keys travel in a frame's head, and must leave room there.
const MAX_KEY_BYTES: usize = 64 << 10;
/// Allows for clocks that disagree about when a relay forgets.
const STALE_MARGIN: Duration = Duration::from_secs(3600);

/// A batch that still takes messages (`P` is `Vec<u8>`) or a sealed one.
pub(super) struct Batch<P = Bytes> {
    /// The number of its first message.
    pub(super) first: u64,
    pub(super) count: u32,
    pub(super) payload: P,
    pub(super) keys: Vec<Key>,
    key_bytes: usize,
    pub(super) timing: Timing,
    ledger: Arc<Ledger>,
    /// Where its first message stands in the ledger.
    index: u32,
    chain: Option<Breaker>,
    /// Since when a transmission has been without an answer.
    unanswered_since: Option<Timestamp>,
    /// Whether a transmission will never get one.
    in_doubt: bool,
}

impl Batch<Vec<u8>> {
    pub(super) fn open(to: &Name, first: u64, capacity: usize, chain: Option<&Breaker>) -> Self {
        Self {
            first,
            count: 0,
            payload: Vec::with_capacity(capacity),
            keys: Vec::new(),
            key_bytes: 0,
            timing: Timing::default(),
            ledger: Ledger::new(to),
            index: 0,
            chain: chain.cloned(),
            unanswered_since: None,
            in_doubt: false,
        }
    }

    pub(super) fn takes(&self, message: &Message, chain: Option<&Breaker>) -> bool {
        let grown = self.load() + Load::one(record_size(message.headers.len(), message.body.len()));
        grown.fits(max_batch(message.lane))
            && self.timing == message.timing
            && self.key_bytes < MAX_KEY_BYTES
            && self.keys.is_empty() == message.key.is_none()
            && self.chain.as_ref().map(Arc::as_ptr) == chain.map(Arc::as_ptr)
    }

    pub(super) fn push(&mut self, message: &mut Message) -> Pending {
        push_record(&mut self.payload, &message.headers, message.body);
        if let Some(key) = message.key.take() {
            self.key_bytes += key.as_str().len() + 3;
            self.keys.push(key);
        }
        self.timing = message.timing;
        self.count += 1;
        Pending { ledger: self.ledger.clone(), index: self.count - 1 }
    }

    pub(super) fn seal(self) -> Batch {
        let Self {
            first,
            count,
            payload,
            keys,
            key_bytes,
            timing,
            ledger,
            index,
            chain,
            unanswered_since,
            in_doubt,
        } = self;
        Batch {
            first,
            count,
            payload: payload.into(),
            keys,
            key_bytes,
            timing,
            ledger,
            index,
            chain,
            unanswered_since,
            in_doubt,
        }
    }
}

impl<P: AsRef<[u8]>> Batch<P> {
    pub(super) fn load(&self) -> Load {
        Load::new(self.count.into(), self.payload.as_ref().len() as u64)
    }
}

impl Batch {
    pub(super) fn is_chained(&self) -> bool {
        self.chain.is_some()
    }

    /// Takes the leading messages that fit `room` into a batch of their own; one at least.
    pub(super) fn split_front(&mut self, room: Load) -> Self {
        let front =
            if self.load().fits(room) { self.load() } else { message::prefix_or_first(&self.payload, room) };
        let count = front.count as u32;
        let split = Self {
            count,
            payload: self.payload.split_to(front.bytes as usize),
            keys: self.keys.drain(..self.keys.len().min(count as usize)).collect(),
            ledger: self.ledger.clone(),
            chain: self.chain.clone(),
            ..*self
        };
        self.first += front.count;
        self.count -= count;
        self.index += count;
        split
    }

    /// Notes a transmission, and tells the relay what became of the earlier ones.
    pub(super) fn transmit(&mut self, now: Timestamp) -> Attempt {
        let age = now.since(*self.unanswered_since.get_or_insert(now));
        match self.in_doubt {
            false => Attempt::Fresh,
            true if age < MEMORY_SPAN - STALE_MARGIN => Attempt::Unanswered,
            true => Attempt::Stale,
        }
    }

    /// The last transmission was answered, and did not store these messages.
    pub(super) fn bounced(&mut self) {
        self.unanswered_since = self.unanswered_since.filter(|_| self.in_doubt);
    }

    /// The last transmission will never be answered.
    pub(super) fn doubt(&mut self) {
        self.in_doubt = true;
    }

    pub(super) fn succeed(self, kept: Kept) {
        self.ledger.settle(self.index..self.index + self.count, Ok(kept));
    }

    /// Gives up. What may have been stored is never called refused.
    pub(super) fn fail(self, refusal: Refusal) {
        let failure =
            if self.unanswered_since.is_some() { NotStored::Unknown } else { NotStored::Refused(refusal) };
        if let Some(chain) = &self.chain {
            chain.set(NotStored::Refused(refusal)).ok();
        }
        self.ledger.settle(self.index..self.index + self.count, Err(failure));
    }
}
