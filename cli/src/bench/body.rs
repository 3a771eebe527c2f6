//! The bodies of a run: numbered, some of them timed, and all made in one buffer.

use std::time::{Duration, Instant};

use rand::RngCore;

use super::{Length, Workload};

/// One message in this many is timed, so that reading the clock costs next to nothing. It is prime,
/// so that the timed ones fall on every recipient and every place in a burst.
const TIMED_EVERY: u64 = 61;

/// The first bytes of a body.
#[derive(Debug, Clone, Copy)]
pub(super) struct Label {
    /// Counts the messages of the run, to all recipients, from 0.
    pub(super) number: u64,
    /// Whether its recipient gets no more.
    pub(super) last: bool,
    /// Nanoseconds from the start of the run to the send, or 0 if it is not timed.
    pub(super) sent: u64,
}

impl Label {
    pub(super) const SIZE: usize = 16;

    pub(super) fn write(self, body: &mut [u8]) {
        let packed = u128::from(self.sent) << 64 | u128::from(self.number << 1 | u64::from(self.last));
        body[..Self::SIZE].copy_from_slice(&packed.to_le_bytes());
    }

    pub(super) fn read(body: &[u8]) -> Option<Self> {
        let packed = u128::from_le_bytes(*body.first_chunk()?);
        Some(Self { number: packed as u64 >> 1, last: packed & 1 == 1, sent: (packed >> 64) as u64 })
    }
}

/// The messages that a [`Sender`](super::Sender) is to send now.
#[derive(Debug)]
pub struct Burst {
    workload: Workload,
    start: Instant,
    body: Vec<u8>,
    number: u64,
    recipient: usize,
    next_timed: u64,
    timed_every: u64,
    /// Where this burst ends.
    end: u64,
    /// Where the run ends. A timed run learns that when its time is up.
    total: u64,
}

impl Burst {
    pub(super) fn new(workload: Workload, start: Instant) -> Self {
        // Random bytes give a system that compresses no advantage.
        let mut body = vec![0; workload.size];
        rand::rng().fill_bytes(&mut body);
        let total = match (workload.length, workload.pace) {
            (Length::Count(count), _) => count,
            (Length::Time(time), Some(pace)) => pace.due_by(time).max(workload.addresses() as u64),
            (Length::Time(_), None) => u64::MAX,
        };
        let timed_every =
            if workload.pace.is_some() || workload.burst() < TIMED_EVERY { 1 } else { TIMED_EVERY };
        Self { workload, start, body, number: 0, recipient: 0, next_timed: 0, timed_every, end: 0, total }
    }

    /// Moves on to the next burst, which is empty when the run is over. At a fixed load it holds
    /// what is due, so wait for the next message's time first.
    pub(super) fn refill(&mut self, elapsed: Duration) {
        let Workload { length, pace, .. } = self.workload;
        if pace.is_none() && matches!(length, Length::Time(limit) if elapsed >= limit) {
            self.total = self.total.min(self.number + self.workload.addresses() as u64);
        }
        let due = pace.map_or(u64::MAX, |pace| pace.due_by(elapsed));
        self.end = self.total.min(self.number + self.workload.burst()).min(due);
    }

    /// How many messages are left in it.
    pub fn remaining(&self) -> usize {
        (self.end - self.number) as usize
    }

    /// The next message: the index of its recipient, and its body.
    #[inline]
    pub fn next_message(&mut self) -> Option<(usize, &[u8])> {
        if self.number == self.end {
            return None;
        }
        let (number, recipient, recipients) = (self.number, self.recipient, self.workload.addresses());
        let mut sent = 0;
        if number == self.next_timed {
            self.next_timed += self.timed_every;
            // Counted from when it was due, a message that a slow system held up is late.
            let time = self.workload.pace.map_or_else(|| self.start.elapsed(), |pace| pace.time_of(number));
            sent = (time.as_nanos() as u64).max(1);
        }
        Label { number, last: self.total - number <= recipients as u64, sent }.write(&mut self.body);
        self.number += 1;
        self.recipient = if recipient + 1 == recipients { 0 } else { recipient + 1 };
        Some((recipient, &self.body))
    }
}
