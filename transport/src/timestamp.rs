//! Wall-clock time, for what is stored or shown. Deadlines use the monotonic clock.

use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Longer spans count as this, so that any time can be shown as a date.
const CENTURY: Duration = Duration::from_secs(36_525 * 24 * 3600);
/// The wall clock can be set without an event, so no wait for it is longer.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Milliseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The system's time.
    pub fn now() -> Self {
        Self(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
    }

    /// This time, `span` later.
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.min(CENTURY).as_millis() as u64))
    }

    /// When to look whether this time has come, on the monotonic clock.
    pub fn as_deadline(self, now: Instant) -> Instant {
        now + self.since(Self::now()).min(LONGEST_WAIT)
    }

    /// How long after `earlier` this is; zero if the clock went backwards.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// As RFC 3339, in UTC and to the millisecond.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis((*self).into()).fmt(f)
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.0)
    }
}
