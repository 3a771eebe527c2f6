//! What an actor publishes. It writes a few words when it has worked, and readers never wait for it.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use quinn::Connection;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use waypost_transport::{Lane, Load, Name, Seq, Seqs, budget::Budget, stall::Stall};

use crate::line::Line;

/// Anything shorter is only work.
const STUCK_AFTER: Duration = Duration::from_secs(1);

/// A session's ack window, by lane, for as long as it has it.
type Window = Weak<[Budget; 2]>;

pub(crate) struct Vitals {
    pub(super) started: Instant,
    /// Posted and not yet handled.
    pub(crate) letters: AtomicUsize,
    /// Milliseconds from its start to that of the handler that is running, plus one; else zero.
    busy: AtomicU64,
    pub(crate) card: Mutex<Card>,
    /// What an outbox's receiver has and has not settled. It is lent, since a card would copy it at every turn.
    pub(crate) unsettled: Mutex<Weak<Mutex<Seqs>>>,
}

impl Vitals {
    pub(crate) fn new() -> Self {
        let (letters, busy, unsettled) = Default::default();
        Self { started: Instant::now(), letters, busy, card: Mutex::new(Card::Blank), unsettled }
    }

    pub(crate) fn begin(&self, now: Instant) {
        self.busy.store((now - self.started).as_millis() as u64 + 1, Relaxed);
    }

    pub(crate) fn end(&self) {
        self.busy.store(0, Relaxed);
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.busy.load(Relaxed) != 0
    }

    pub(super) fn mailbox(&self) -> u64 {
        self.letters.load(Relaxed) as u64
    }

    /// For how long it has been in one handler, or waited for one write, if that is too long.
    pub(super) fn stuck(&self, now: Instant) -> Option<Duration> {
        let handling =
            self.busy.load(Relaxed).checked_sub(1).map(|ms| self.started + Duration::from_millis(ms));
        let since = handling.into_iter().chain(self.outbox(|card| card.writing_since).flatten()).min()?;
        Some(now - since).filter(|span| *span >= STUCK_AFTER)
    }

    pub(super) fn outbox<T>(&self, read: impl FnOnce(&OutboxCard) -> T) -> Option<T> {
        if let Card::Outbox(card) = &*self.card.lock() { Some(read(card)) } else { None }
    }

    pub(super) fn session(&self) -> Option<SessionCard> {
        if let Card::Session(card) = &*self.card.lock() { Some(card.clone()) } else { None }
    }
}

pub(crate) enum Card {
    Blank,
    Session(SessionCard),
    Outbox(OutboxCard),
}

#[derive(Clone)]
pub(crate) struct SessionCard {
    pub(crate) line: Arc<Line>,
    /// With the stall clocks of its streams. A guest has none.
    pub(crate) link: Option<(Connection, [Arc<Mutex<Stall>>; 2])>,
    pub(crate) window: Window,
    pub(crate) oldest_unacknowledged: Option<Seq>,
}

impl SessionCard {
    /// For how long output has made no progress.
    pub(super) fn stalled(&self, now: Instant) -> Option<Duration> {
        let (_, clocks) = self.link.as_ref()?;
        clocks.iter().filter_map(|clock| clock.lock().waiting_since()).min().map(|since| now - since)
    }
}

/// What the normal lane's window holds, and its limit.
pub(super) fn usage(window: &Window) -> Option<(Load, Load)> {
    window.upgrade().map(|lanes| lanes[Lane::Normal as usize].usage())
}

#[derive(Clone)]
pub(crate) struct OutboxCard {
    pub(super) name: Name,
    pub(crate) reception: Option<Reception>,
    pub(crate) standby: usize,
    pub(crate) waiting_senders: usize,
    /// Since when commands have been with the shard and none has come back.
    pub(crate) writing_since: Option<Instant>,
    pub(crate) acknowledged: Option<Instant>,
    pub(crate) incoming: Pace,
    pub(crate) outgoing: Pace,
    pub(crate) work: Option<Work>,
    /// A channel's members whose outboxes have no room for its next message.
    pub(crate) full_members: Vec<Name>,
}

impl OutboxCard {
    pub(crate) fn new(name: Name, now: Instant) -> Self {
        let pace = Pace { began: now, current: 0, previous: 0 };
        let (reception, standby, waiting_senders, writing_since, acknowledged) = Default::default();
        Self {
            name,
            reception,
            standby,
            waiting_senders,
            writing_since,
            acknowledged,
            incoming: pace,
            outgoing: pace,
            work: None,
            full_members: Vec::new(),
        }
    }

    /// Takes the holder's window, its cursors, and how many messages it has had.
    pub(crate) fn receive(&mut self, now: Instant, holder: Option<(&Window, [Seq; 2], u64)>) {
        let Some((window, cursors, delivered)) = holder else { return self.reception = None };
        self.reception.take_if(|earlier| !earlier.window.ptr_eq(window));
        let begin = || Reception { since: now, window: window.clone(), cursors, delivered: 0 };
        let reception = self.reception.get_or_insert_with(begin);
        self.outgoing.add(now, delivered - reception.delivered);
        (reception.cursors, reception.delivered) = (cursors, delivered);
    }

    pub(crate) fn work(&mut self, now: Instant, work: Work) {
        let before = self.work.replace(work).unwrap_or_default();
        self.outgoing.add(now, work.handed_out - before.handed_out);
    }

    pub(super) fn unacknowledged(&self) -> Option<u64> {
        if let Some(work) = self.work {
            return Some(work.leased);
        }
        let lanes = self.reception.as_ref()?.window.upgrade()?;
        Some(lanes.iter().map(|lane| lane.used().count).sum())
    }
}

/// A queue's workers.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Work {
    /// Requests that wait for a job.
    pub(crate) waiting: u64,
    /// Jobs that are out, and how many may be.
    pub(crate) leased: u64,
    pub(crate) most_leased: u64,
    /// Jobs handed out since the actor started.
    pub(crate) handed_out: u64,
}

/// The receiver that holds an outbox.
#[derive(Clone)]
pub(crate) struct Reception {
    pub(crate) since: Instant,
    pub(crate) window: Window,
    /// The next place to deliver, by lane.
    pub(crate) cursors: [Seq; 2],
    pub(crate) delivered: u64,
}

/// A rate over the last [`Pace::SPAN`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pace {
    began: Instant,
    current: u64,
    previous: u64,
}

impl Pace {
    const SPAN: Duration = Duration::from_secs(2);

    pub(crate) fn add(&mut self, now: Instant, count: u64) {
        match now - self.began {
            age if age < Self::SPAN => {}
            age if age < 2 * Self::SPAN => {
                *self = Self { began: self.began + Self::SPAN, current: 0, previous: self.current }
            }
            _ => *self = Self { began: now, current: 0, previous: 0 },
        }
        self.current += count;
    }

    pub(super) fn per_second(mut self, now: Instant) -> f64 {
        self.add(now, 0);
        let still_counts = 1.0 - (now - self.began).div_duration_f64(Self::SPAN);
        (self.current as f64 + self.previous as f64 * still_counts) / Self::SPAN.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pace_follows_a_steady_flow_and_falls_to_nothing_after_it() {
        let start = Instant::now();
        let at = |tenths: u64| start + Duration::from_millis(100 * tenths);
        let mut pace = Pace { began: start, current: 0, previous: 0 };
        (0..50).for_each(|tenth| pace.add(at(tenth), 10));
        assert_eq!([50, 70, 80].map(|tenth| pace.per_second(at(tenth))), [100.0, 25.0, 0.0]);
    }

    #[test]
    fn an_actor_is_stuck_after_a_second_in_one_handler_or_waiting_for_one_write() {
        let vitals = Vitals::new();
        let at = |seconds| vitals.started + Duration::from_secs(seconds);
        vitals.begin(at(5));
        assert_eq!([at(5), at(8)].map(|now| vitals.stuck(now)), [None, Some(Duration::from_secs(3))]);
        vitals.end();
        assert_eq!(vitals.stuck(at(8)), None);
        let writing_since = Some(at(6));
        *vitals.card.lock() =
            Card::Outbox(OutboxCard { writing_since, ..OutboxCard::new(Name::admin(), at(0)) });
        assert_eq!(vitals.stuck(at(8)), Some(Duration::from_secs(2)));
    }
}
