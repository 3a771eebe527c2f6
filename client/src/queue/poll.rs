//! The rules of polling, for a worker that should not hold a request open for long.

use std::time::Duration;

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Without it, a worker that never waits would spin.
const LEAST_INTERVAL_WITHOUT_WAIT: Duration = Duration::from_secs(1);

/// How long a poll waits for a job, and how long the worker rests after one that brought none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Poll {
    wait: Duration,
    interval: Duration,
}

/// A poll setting that breaks its rule.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{key} is {value:?}, and {rule}")]
pub struct InvalidPoll {
    /// Which setting.
    pub key: &'static str,
    value: String,
    rule: &'static str,
}

impl Default for Poll {
    fn default() -> Self {
        Self { wait: Duration::from_secs(30), interval: Duration::ZERO }
    }
}

fn invalid(key: &'static str, value: &str, rule: &'static str) -> InvalidPoll {
    InvalidPoll { key, value: value.chars().take(64).collect(), rule }
}

fn duration(key: &'static str, text: &str) -> Result<Duration, InvalidPoll> {
    let rule = match humantime::parse_duration(text) {
        _ if text.trim_start().starts_with('-') => "must not be negative",
        // The parser lets a bare zero pass.
        _ if !text.contains(char::is_alphabetic) => "needs a unit, as in 30s",
        Ok(duration) => return Ok(duration),
        Err(_) => "must be a duration, as in 30s",
    };
    Err(invalid(key, text, rule))
}

fn wait(key: &'static str, text: &str) -> Result<Duration, InvalidPoll> {
    let wait = Some(duration(key, text)?).filter(|wait| wait.subsec_nanos() == 0 && *wait <= LONGEST_WAIT);
    wait.ok_or_else(|| invalid(key, text, "must be whole seconds from 0s to 60s"))
}

impl Poll {
    /// Reads the settings `poll.wait` and `poll.interval`. One that is not given has its default.
    pub fn parse(wait_text: Option<&str>, interval_text: Option<&str>) -> Result<Self, InvalidPoll> {
        let default = Self::default();
        let wait = wait_text.map_or(Ok(default.wait), |text| wait("poll.wait", text))?;
        let interval = interval_text.map_or(Ok(default.interval), |text| duration("poll.interval", text))?;
        if wait.is_zero() && interval < LEAST_INTERVAL_WITHOUT_WAIT {
            let rule = "must be at least 1s when poll.wait is 0s";
            return Err(invalid("poll.interval", interval_text.unwrap_or("0s"), rule));
        }
        Ok(Self { wait, interval })
    }

    /// Reads the `wait` of a single poll.
    pub fn parse_wait(text: &str) -> Result<Duration, InvalidPoll> {
        wait("wait", text)
    }

    /// How long a poll waits for a job.
    pub fn wait(self) -> Duration {
        self.wait
    }

    /// How long to rest after a poll that brought so many jobs.
    pub fn rest_after(self, jobs: usize) -> Duration {
        if jobs == 0 { self.interval } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rules() {
        const RANGE: &str = "must be whole seconds from 0s to 60s";
        const UNIT: &str = "needs a unit, as in 30s";
        const SPIN: &str = "must be at least 1s when poll.wait is 0s";
        // The wait and the interval as typed, then both in milliseconds or the key and the rule.
        let table = [
            (None, None, Ok((30_000, 0))),
            (Some("1s"), None, Ok((1000, 0))),
            (Some("60s"), Some("0s"), Ok((60_000, 0))),
            (Some("1m"), Some("250ms"), Ok((60_000, 250))),
            (Some("2000ms"), Some("2h"), Ok((2000, 7_200_000))),
            (Some("0s"), Some("1s"), Ok((0, 1000))),
            (Some("61s"), None, Err(("poll.wait", RANGE))),
            (Some("500ms"), None, Err(("poll.wait", RANGE))),
            (Some("1500ms"), None, Err(("poll.wait", RANGE))),
            (Some("-1s"), None, Err(("poll.wait", "must not be negative"))),
            (None, Some("-1s"), Err(("poll.interval", "must not be negative"))),
            (Some("0s"), None, Err(("poll.interval", SPIN))),
            (Some("0s"), Some("999ms"), Err(("poll.interval", SPIN))),
            (Some("30"), None, Err(("poll.wait", UNIT))),
            (Some("0"), Some("1s"), Err(("poll.wait", UNIT))),
            (None, Some("0"), Err(("poll.interval", UNIT))),
            (None, Some(""), Err(("poll.interval", UNIT))),
            (Some("soon"), None, Err(("poll.wait", "must be a duration, as in 30s"))),
        ];
        for (wait, interval, expected) in table {
            let found = Poll::parse(wait, interval)
                .map(|poll| (poll.wait().as_millis(), poll.rest_after(0).as_millis()));
            assert_eq!(found.map_err(|error| (error.key, error.rule)), expected, "{wait:?}, {interval:?}");
        }
    }

    #[test]
    fn only_an_empty_poll_is_followed_by_a_rest() {
        let poll = Poll::parse(Some("0s"), Some("5s")).unwrap();
        assert_eq!([0, 1, 9].map(|jobs| poll.rest_after(jobs).as_secs()), [5, 0, 0]);
    }
}
