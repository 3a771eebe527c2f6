//! Gathers acknowledgements into few frames, and tracks their confirmation.

use std::{collections::VecDeque, ops::Range, time::Duration};

use tokio::time::Instant;
use waypost_transport::frame::MAX_RANGES;

use crate::{Load, Seq, Seqs};

/// How long an acknowledgement waits for company. Each frame of them costs the relay a write.
const DELAY: Duration = Duration::from_millis(10);
/// With this many frames unconfirmed, further acknowledgements gather into one.
const MAX_UNCONFIRMED: usize = 16;

/// Counts the calls that acknowledged something.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

#[derive(Default)]
pub(crate) struct Acks {
    waiting: Seqs,
    /// The latest run of waiting ones, outside the set because most only extend it.
    tail: Range<Seq>,
    load: Load,
    /// A quarter of the ack window: sent at once, so that deliveries never run dry.
    threshold: Load,
    urgent: bool,
    due: Option<Instant>,
    /// Each frame that was sent, and the last ticket that its confirmation covers.
    unconfirmed: VecDeque<(Seqs, Ticket)>,
    issued: Ticket,
    confirmed: Ticket,
    /// Somebody waits until this is confirmed.
    awaited: Ticket,
    /// Whether the relay has been told so since the last frame. Otherwise it takes its time.
    has_pressed: bool,
}

impl Acks {
    pub(super) fn set_window(&mut self, window: Load) {
        self.threshold = window.part(4);
    }

    /// Returns whether the driver must look.
    pub(super) fn add(&mut self, seqs: Range<Seq>, bytes: u64) -> bool {
        if seqs.is_empty() {
            return false;
        }
        let (was_waiting, was_urgent) = (self.are_waiting(), self.urgent);
        if self.tail.end == seqs.start {
            self.tail.end = seqs.end;
        } else {
            self.fold_tail();
            self.tail = seqs;
        }
        self.issued.0 += 1;
        self.load += Load::new(1, bytes);
        self.urgent |= self.load.count >= self.threshold.count || self.load.bytes >= self.threshold.bytes;
        !was_waiting || self.urgent != was_urgent
    }

    fn fold_tail(&mut self) {
        let tail = std::mem::take(&mut self.tail);
        if !tail.is_empty() {
            self.waiting.insert(tail);
        }
    }

    /// Sends what waits without delay. The ticket is confirmed when all so far are.
    pub(crate) fn hurry(&mut self) -> Ticket {
        self.urgent |= self.are_waiting();
        self.awaited = self.issued;
        self.issued
    }

    /// Whether to ask the relay now for the confirmations that it owes.
    pub(super) fn press(&mut self) -> bool {
        !self.is_confirmed(self.awaited) && !std::mem::replace(&mut self.has_pressed, true)
    }

    pub(super) fn is_confirmed(&self, ticket: Ticket) -> bool {
        self.confirmed >= ticket
    }

    /// Changes whenever more are confirmed.
    #[cfg(feature = "sealed")]
    pub(crate) fn confirmations(&self) -> u64 {
        self.confirmed.0
    }

    pub(crate) fn are_confirmed(&self) -> bool {
        self.is_confirmed(self.issued)
    }

    pub(super) fn are_waiting(&self) -> bool {
        !self.tail.is_empty() || !self.waiting.is_empty()
    }

    pub(crate) fn due(&self) -> Option<Instant> {
        self.due.filter(|_| self.unconfirmed.len() < MAX_UNCONFIRMED)
    }

    /// The next frame's worth, if it is time.
    pub(super) fn take(&mut self, now: Instant, hurry: bool) -> Option<Seqs> {
        if !self.are_waiting() {
            return None;
        }
        let due = *self.due.get_or_insert(now + DELAY);
        if !(hurry || self.urgent || now >= due) || self.unconfirmed.len() >= MAX_UNCONFIRMED {
            return None;
        }
        self.fold_tail();
        let seqs = self.waiting.take_ranges(MAX_RANGES);
        self.urgent = self.are_waiting();
        let covers = if self.urgent { Ticket::default() } else { self.issued };
        (self.load, self.due, self.has_pressed) = (Load::ZERO, None, false);
        self.unconfirmed.push_back((seqs.clone(), covers));
        Some(seqs)
    }

    pub(crate) fn confirm_oldest(&mut self) {
        if let Some((_, covers)) = self.unconfirmed.pop_front() {
            self.confirmed = self.confirmed.max(covers);
        }
    }

    pub(super) fn disconnected(&mut self) {
        self.unconfirmed.drain(..).for_each(|(seqs, _)| self.waiting.add(&seqs));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acknowledgements_gather_until_the_delay_or_a_quarter_window_and_survive_a_lost_connection() {
        let start = Instant::now();
        let mut acks = Acks::default();
        acks.set_window(Load::new(16, 1 << 20));
        assert_eq!([1, 2, 5].map(|seq| acks.add(seq..seq + 1, 10)), [true, false, false]);
        assert_eq!(acks.take(start, false), None);
        assert_eq!(acks.take(start + DELAY, false), Some([1..3, 5..6].into_iter().collect()));

        assert_eq!([6, 7, 8, 9].map(|seq| acks.add(seq..seq + 1, 10)), [true, false, false, true]);
        assert_eq!(acks.take(start + DELAY, false), Some((6..10).into()));
        acks.confirm_oldest();
        acks.disconnected();
        assert!(!acks.are_confirmed());
        assert_eq!(acks.take(start + DELAY, true), Some((6..10).into()));
        acks.confirm_oldest();
        assert!(acks.are_confirmed());
    }

    #[test]
    fn the_relay_is_pressed_once_after_each_frame_while_somebody_waits() {
        let (mut acks, now) = (Acks::default(), Instant::now());
        acks.add(1..2, 10);
        acks.take(now, true);
        assert!(!acks.press());
        acks.hurry();
        assert_eq!([acks.press(), acks.press()], [true, false]);
        acks.disconnected();
        acks.take(now, true);
        assert!(acks.press());
    }
}
