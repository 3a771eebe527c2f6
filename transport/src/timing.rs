//! When a message may be delivered, and when it expires.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// What a sender asks for. Both spans count from when the relay takes the message, so the
/// sender's clock does not matter.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// It is not delivered until this has passed.
    pub delay: Option<Duration>,
    /// It becomes a dead letter if it is not acknowledged when this has passed.
    pub ttl: Option<Duration>,
}

/// A [`Timing`] by the clock of whoever keeps the message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// When its delay ends.
    pub due: Option<Timestamp>,
    /// When it expires.
    pub expires: Option<Timestamp>,
}

impl Timing {
    /// The times for a message that is taken at `start`.
    pub fn starting(self, start: Timestamp) -> Schedule {
        let [due, expires] = [self.delay, self.ttl].map(|span| span.map(|span| start.plus(span)));
        Schedule { due, expires }
    }
}

impl Schedule {
    /// What remains of it at `now`.
    pub fn left_at(self, now: Timestamp) -> Timing {
        let [delay, ttl] = [self.due, self.expires].map(|time| time.map(|time| time.since(now)));
        Timing { delay: delay.filter(|delay| !delay.is_zero()), ttl }
    }

    /// Whether the message has expired by `now`.
    pub fn has_expired(self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_runs_down_and_an_endless_span_does_not_wrap() {
        let seconds = |seconds| Some(Duration::from_secs(seconds));
        let schedule = Timing { delay: seconds(2), ttl: seconds(5) }.starting(Timestamp(1000));
        assert_eq!(schedule.left_at(Timestamp(2000)), Timing { delay: seconds(1), ttl: seconds(4) });
        assert_eq!(schedule.left_at(Timestamp(9000)), Timing { delay: None, ttl: seconds(0) });
        assert_eq!([5999, 6000].map(|now| schedule.has_expired(Timestamp(now))), [false, true]);

        let endless = Timing { delay: None, ttl: seconds(1 << 61) }.starting(Timestamp(1000));
        assert!(!endless.has_expired(Timestamp::now()));
    }
}
