//! What is kept past a checkpoint for others' sake: entries for followers that lag, and segments
//! for snapshots under way.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::time::Instant;
use waypost_transport::{Load, cluster::NodeId};

use super::{Core, Group, raft::LogId};
use crate::{Error, log::SegmentId};

/// The commands that a group keeps in memory for a follower.
const KEPT_COMMANDS: u64 = 100_000;
/// The log that is kept for a follower, in spans between checkpoints.
const KEPT_CHECKPOINTS: u64 = 8;
/// How many times as much is kept for one that is catching up. Senders are slowed meanwhile.
const MOST_OVERRUN: f64 = 8.0;
/// One that has taken no entry for this long is not catching up.
const STILL: Duration = Duration::from_secs(3);

/// Segments that are not reused while it exists.
pub(super) enum Pin {
    These(BTreeSet<SegmentId>),
    From(SegmentId),
}

impl Core {
    pub(super) fn pin(&self, pin: Pin) -> Arc<Pin> {
        let pin = Arc::new(pin);
        self.pins.lock().push(Arc::downgrade(&pin));
        self.purged.notify_one();
        pin
    }

    /// Whether any was taken since the last that has ended was looked at.
    pub(super) fn has_pins(&self) -> bool {
        let mut pins = self.pins.lock();
        let had_any = !pins.is_empty();
        pins.retain(|pin| pin.strong_count() > 0);
        had_any
    }

    pub(super) fn is_pinned(&self, segment: SegmentId) -> bool {
        self.pins.lock().iter().filter_map(Weak::upgrade).any(|pin| match &*pin {
            Pin::These(segments) => segments.contains(&segment),
            Pin::From(first) => segment >= *first,
        })
    }
}

/// The last entry that a follower has, if any.
type Matched = Option<u64>;

#[derive(Default)]
pub(super) struct Retention {
    /// Followers that are being sent a snapshot, and will need the entries after it.
    holds: Vec<Weak<Matched>>,
    /// How far the slowest follower is, by the leader's word. A new leader starts from it.
    floor: Matched,
    /// Where each follower was at the last look, and when it got there.
    before: BTreeMap<NodeId, (Matched, Option<Instant>)>,
    /// How many times its cap the slowest follower lags, if more than once.
    overrun: Option<f64>,
}

impl Retention {
    pub(super) fn hold(&mut self, after: Matched) -> Arc<Matched> {
        let hold = Arc::new(after);
        self.holds.push(Arc::downgrade(&hold));
        hold
    }

    /// The last entry that may go. `matched` is `None` on a follower. A follower that lags by more
    /// than `cap` is given up, to be sent a snapshot, unless it still moves or is being sent one.
    fn purgeable(
        &mut self,
        now: Instant,
        matched: Option<&BTreeMap<NodeId, Matched>>,
        lag: impl Fn(Matched) -> Option<Load>,
        cap: Load,
    ) -> Matched {
        self.holds.retain(|hold| hold.strong_count() > 0);
        let seen = |(node, &index): (&NodeId, &Matched)| {
            let moved =
                self.before.get(node).and_then(|&(was, moved)| if was == index { moved } else { Some(now) });
            (*node, (index, moved))
        };
        self.before = matched.into_iter().flatten().map(seen).collect();
        let holds = self.holds.iter().filter_map(Weak::upgrade).map(|hold| (*hold, true));
        let followers = self.before.values();
        let followers =
            followers.map(|(index, moved)| (index.or(self.floor), moved.is_some_and(|at| now - at < STILL)));
        let needs = holds.chain(followers).chain(matched.is_none().then_some((self.floor, false)));
        let times =
            |lag: Load| (lag.count as f64 / cap.count as f64).max(lag.bytes as f64 / cap.bytes as f64);
        let is_kept = |&(index, moves): &(Matched, bool)| {
            lag(index).is_some_and(|lag| lag.fits(cap) || (moves && times(lag) <= MOST_OVERRUN))
        };
        let least = needs.filter(is_kept).map(|(index, _)| index).min().unwrap_or(Some(u64::MAX));
        self.overrun = lag(least).filter(|lag| matched.is_some() && !lag.fits(cap)).map(times);
        if matched.is_some() {
            self.floor = least;
        }
        least
    }
}

impl Group {
    /// The last entry that all followers worth waiting for have, as of the latest checkpoint.
    pub fn floor(&self) -> Option<u64> {
        self.core.replica(self.id).retention.lock().floor
    }

    /// Passes on the leader's [`Group::floor`], so that a successor can serve the same followers.
    pub fn set_floor(&self, floor: Option<u64>) {
        self.core.replica(self.id).retention.lock().floor = floor;
    }

    /// Set while a follower that is catching up will never do so unless senders slow down: how many
    /// times what is usually kept for it it lags.
    pub fn overrun(&self) -> Option<f64> {
        self.core.replica(self.id).retention.lock().overrun
    }

    /// Lets Raft know of a checkpoint, and purges the entries before it that nobody needs.
    pub(super) async fn note_checkpoint(&self, reached: Option<LogId>) -> Result<(), Error> {
        let (Some(reached), raft, core) = (reached, self.raft(), &self.core) else { return Ok(()) };
        let view = self.view();
        let cap = match core.is_short()? || view.role.voters.len() + view.role.learners.len() == 1 {
            true => Load::ZERO,
            false => Load::new(KEPT_COMMANDS, KEPT_CHECKPOINTS * core.options.checkpoint_bytes),
        };
        let (replica, latest) = (core.replica(self.id), core.log.latest_commit());
        let lag = |matched| {
            let (commands, from) = replica.entries.lock().backlog_after(matched)?;
            let segments = from.map_or(0, |from| latest.segment.0.saturating_sub(from.segment.0));
            Some(Load::new(commands, segments * u64::from(core.options.log.segment_bytes)))
        };
        let followers = view.role.leads.map(|_| view.matched);
        let purgeable = replica
            .retention
            .lock()
            .purgeable(Instant::now(), followers.as_ref(), lag, cap)
            .min(Some(reached.index));
        let Some(upto) = purgeable.filter(|_| purgeable > replica.entries.lock().purged_index()) else {
            return Ok(());
        };
        // Raft purges only what it knows a snapshot to hold. If this round fails, the next does its work.
        if raft.trigger().snapshot().await.is_ok() {
            let wait = raft.wait(Some(Duration::from_secs(1)));
            wait.metrics(|metrics| metrics.snapshot >= Some(reached), "a snapshot").await.ok();
            raft.trigger().purge_log(upto).await.ok();
            let behind = followers.into_iter().flatten().filter(|(_, matched)| *matched < Some(upto));
            replica.abandoned.send_replace(behind.map(|(node, _)| node).collect());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_that_stands_is_given_up_at_the_cap_and_one_that_moves_slows_the_senders_first() {
        let (mut retention, start) = (Retention::default(), Instant::now());
        let mut round = |seconds, last: u64, slow: u64| {
            let matched = [(NodeId(1), Some(last)), (NodeId(2), Some(slow))].into();
            let lag = |index: Matched| Some(Load::new(last.saturating_sub(index?), 0));
            let now = start + Duration::from_secs(seconds);
            (retention.purgeable(now, Some(&matched), lag, Load::new(100, 1)), retention.overrun)
        };
        assert_eq!(round(0, 100, 10), (Some(10), None));
        assert_eq!(round(1, 220, 20), (Some(20), Some(2.0)));
        assert_eq!(round(2, 320, 20), (Some(20), Some(3.0)));
        assert_eq!(round(5, 320, 20), (Some(320), None));
        assert_eq!(round(6, 900, 30), (Some(900), None));
    }
}
