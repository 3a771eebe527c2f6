//! Token buckets.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// A burst and a steady rate, in messages.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Rate {
    burst: u32,
    per_second: f64,
}

#[derive(Deserialize)]
struct Unchecked {
    burst: u32,
    per_second: f64,
}

/// Numbers that make no [`Rate`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a rate needs a burst of at least 1, and from 0.001 to a billion messages per second")]
pub struct InvalidRate;

impl Rate {
    /// What an agent may send unless an operator says otherwise.
    pub const AGENT: Self = Self { burst: 10, per_second: 2.0 };
    /// How often any peer may change its status.
    pub const STATUS: Self = Self { burst: 30, per_second: 1.0 };

    /// Checks the numbers.
    pub fn new(burst: u32, per_second: f64) -> Result<Self, InvalidRate> {
        (burst > 0 && (1e-3..=1e9).contains(&per_second))
            .then_some(Self { burst, per_second })
            .ok_or(InvalidRate)
    }

    /// Messages that may be sent at once.
    pub fn burst(self) -> u32 {
        self.burst
    }

    /// Messages per second after the burst.
    pub fn per_second(self) -> f64 {
        self.per_second
    }
}

impl TryFrom<Unchecked> for Rate {
    type Error = InvalidRate;

    fn try_from(rate: Unchecked) -> Result<Self, InvalidRate> {
        Self::new(rate.burst, rate.per_second)
    }
}

/// In bursts: what other nodes can spend at one moment.
const MAX_DEBT: f64 = 8.0;

/// Remembers what was spent. The rate is an argument, so a change takes effect at once.
#[derive(Debug, Default)]
pub struct Bucket {
    spent: f64,
    /// Spent on other nodes, beyond what the bucket held.
    owed: f64,
    updated: Option<Instant>,
}

impl Bucket {
    /// Whole tokens at hand.
    pub fn available(&mut self, now: Instant, rate: Rate) -> u64 {
        let elapsed = self.updated.map_or(0.0, |updated| (now - updated).as_secs_f64());
        self.updated = self.updated.max(Some(now));
        let burst = f64::from(rate.burst);
        let spent = (self.spent.min(burst) + self.owed - elapsed * rate.per_second).max(0.0);
        (self.spent, self.owed) = (spent.min(burst), (spent - burst).clamp(0.0, MAX_DEBT * burst));
        (burst - self.spent) as u64
    }

    /// Counts tokens that were spent elsewhere.
    pub fn charge(&mut self, now: Instant, rate: Rate, tokens: u64) {
        self.available(now, rate);
        self.owed += tokens as f64;
    }

    /// Spends up to `wanted` tokens, and returns how many.
    pub fn take(&mut self, now: Instant, rate: Rate, wanted: u64) -> u64 {
        let taken = self.available(now, rate).min(wanted);
        self.spent += taken as f64;
        taken
    }

    /// When an empty bucket next holds a token.
    pub fn refilled(&self, now: Instant, rate: Rate) -> Instant {
        let missing = (self.spent + self.owed + 1.0 - f64::from(rate.burst)).max(0.0);
        now + Duration::from_secs_f64(missing / rate.per_second) + Duration::from_micros(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_steady_rate_and_idleness_saves_only_one_burst() {
        let start = Instant::now();
        let mut bucket = Bucket::default();
        assert_eq!(bucket.take(start, Rate::AGENT, 25), 10);
        assert_eq!(bucket.available(start, Rate::AGENT), 0);
        let next = bucket.refilled(start, Rate::AGENT);
        assert_eq!((next - start).as_millis(), 500);
        assert_eq!(bucket.available(next, Rate::AGENT), 1);
        assert_eq!(bucket.available(start + Duration::from_secs(3600), Rate::AGENT), 10);
    }

    #[test]
    fn rates_that_would_never_refill_are_refused() {
        for (burst, per_second) in [(0, 1.0), (1, 0.0), (1, -1.0), (1, f64::NAN), (1, f64::INFINITY)] {
            assert_eq!(Rate::new(burst, per_second), Err(InvalidRate));
        }
    }
}
