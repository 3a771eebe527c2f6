//! Backoff and a budget for restarts.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
/// The backoff once the budget is spent.
pub(crate) const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
const BUDGET: usize = 10;
const PERIOD: Duration = Duration::from_secs(60);

/// Ten restarts a minute, each waiting twice as long as the one before.
#[derive(Default)]
pub(crate) struct Restarts(VecDeque<Instant>);

impl Restarts {
    /// Notes a failure, and returns how long to wait unless the budget is spent.
    pub(crate) fn failed(&mut self, now: Instant) -> Option<Duration> {
        self.0.retain(|failure| now - *failure < PERIOD);
        let recent = self.0.len();
        (recent < BUDGET).then(|| {
            self.0.push_back(now);
            FIRST_BACKOFF * (1 << recent)
        })
    }

    /// Whether it remembers nothing that still counts.
    pub(crate) fn is_spotless(&self, now: Instant) -> bool {
        self.0.back().is_none_or(|last| now - *last >= PERIOD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_until_the_budget_is_spent_and_a_quiet_minute_restores_it() {
        let (start, mut restarts) = (Instant::now(), Restarts::default());
        let waits: Vec<_> =
            std::iter::from_fn(|| restarts.failed(start)).map(|wait| wait.as_millis()).collect();
        assert_eq!(waits, [5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560]);
        assert_eq!(restarts.failed(start + PERIOD), Some(FIRST_BACKOFF));
    }
}
