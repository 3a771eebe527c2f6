//! How many recipients' batches may queue at the relay. The rest wait in the client, where they grow:
//! a batch costs the relay and its recipient nearly the same whatever its size.

use std::time::Duration;

use tokio::time::Instant;

/// Enough to keep a relay on the same machine busy.
const LEAST: u64 = 128;
/// One more is allowed for each of these in the quickest answer, so a far relay or a slow disk is kept busy too.
const SPACING: Duration = Duration::from_micros(10);
/// If nothing has been answered for this long, what is out is stuck, perhaps at one shard.
const STUCK_AFTER: Duration = Duration::from_millis(100);

/// When a batch left, and as which.
#[derive(Debug, Clone, Copy)]
pub(super) struct Departure(u64, Instant);

#[derive(Default)]
pub(super) struct Flight {
    departed: u64,
    /// A batch that a later one has passed is stuck rather than queued, and holds back no other recipient.
    passed: u64,
    quickest: Option<Duration>,
    latest: Option<Instant>,
}

impl Flight {
    pub(super) fn has_room(&self) -> bool {
        let more = self.quickest.map_or(0, |quickest| quickest.div_duration_f64(SPACING) as u64);
        self.departed - self.passed < LEAST + more
    }

    /// When room will be made without an answer.
    pub(super) fn due(&self) -> Option<Instant> {
        self.latest.filter(|_| !self.has_room()).map(|latest| latest + STUCK_AFTER)
    }

    pub(super) fn expire(&mut self, now: Instant) {
        if self.due().is_some_and(|due| now >= due) {
            self.passed = self.departed;
        }
    }

    pub(super) fn depart(&mut self, now: Instant) -> Departure {
        self.latest = Some(now);
        self.departed += 1;
        Departure(self.departed, now)
    }

    /// Any answer makes room, also one to a batch that was given up on.
    pub(super) fn answered(&mut self, now: Instant, departure: Option<Departure>) {
        self.passed = self.departed.min(self.passed + 1);
        if let Some(Departure(number, at)) = departure {
            self.passed = self.passed.max(number);
            self.quickest = self.quickest.into_iter().chain([now - at]).min();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_grows_with_the_round_trip_and_stuck_batches_take_none() {
        let (mut flight, now) = (Flight::default(), Instant::now());
        let fill = |flight: &mut Flight| {
            std::iter::from_fn(|| flight.has_room().then(|| flight.depart(now))).collect::<Vec<_>>()
        };
        let first = fill(&mut flight);
        assert_eq!(first.len(), 128);
        flight.answered(now, None);
        let last = fill(&mut flight);
        assert_eq!(last.len(), 1);
        flight.answered(now + Duration::from_micros(100_005), Some(last[0]));
        assert_eq!(fill(&mut flight).len(), 10_128);
        flight.expire(now + STUCK_AFTER / 2);
        assert_eq!((flight.has_room(), flight.due()), (false, Some(now + STUCK_AFTER)));
        flight.expire(now + STUCK_AFTER);
        assert_eq!((flight.has_room(), flight.due()), (true, None));
    }
}
