//! What a recipient makes of a message, and how often one may fail.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How an attempt at a message ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// It is done, and leaves the outbox.
    Complete,
    /// It costs an attempt. After the last, the message is a dead letter.
    Fail {
        /// For the dead letter.
        why: String,
        /// How long until the next attempt, in place of the backoff.
        delay: Option<Duration>,
    },
    /// It was not really tried, as in a shutdown or under a throttle, and costs no attempt.
    HandBack {
        /// How long until anyone gets it again.
        delay: Duration,
    },
    /// No attempt can succeed: it is a dead letter at once.
    Reject {
        /// For the dead letter.
        why: String,
    },
}

impl Verdict {
    /// The bytes of a `why` that are kept.
    pub const MAX_WHY: usize = 256;

    /// A failure that takes the usual backoff.
    pub fn fail(why: impl Into<String>) -> Self {
        Self::Fail { why: why.into(), delay: None }
    }

    /// With its `why` cut to the limit. A failure is never refused for being wordy.
    pub fn abridged(mut self) -> Self {
        if let Self::Fail { why, .. } | Self::Reject { why } = &mut self {
            why.truncate(why.floor_char_boundary(Self::MAX_WHY));
        }
        self
    }
}

/// What has become of a message that its receiver failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub enum Fate {
    /// It is still the receiver's, to be tried again before those behind it.
    Again {
        /// How many have failed.
        attempts: u32,
        /// The backoff.
        after: Duration,
    },
    /// It is a dead letter.
    Dead,
    /// It had been acknowledged or purged.
    Gone,
}

/// How failed attempts are retried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// So many failures make a dead letter.
    pub attempts: u32,
    /// The pause after the first. It doubles with each further one.
    pub backoff: Duration,
}

impl Retry {
    /// Doubling stops here.
    pub const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

    /// The pause after so many failures.
    pub fn pause_after(self, failures: u32) -> Duration {
        self.backoff
            .saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)))
            .min(Self::LONGEST_BACKOFF)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_up_to_an_hour() {
        let retry = Retry { attempts: 5, backoff: Duration::from_secs(1) };
        let pauses = [1, 2, 3, 4, 13, u32::MAX].map(|failures| retry.pause_after(failures).as_secs());
        assert_eq!(pauses, [1, 2, 4, 8, 3600, 3600]);
    }

    #[test]
    fn a_long_reason_is_cut_between_characters() {
        assert_eq!(Verdict::fail("€".repeat(100)).abridged(), Verdict::fail("€".repeat(85)));
    }
}
