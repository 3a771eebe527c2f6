//! Percentiles of times.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// How long things took, to within 1%. All zero if nothing was timed.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Latency {
    /// The median.
    pub p50: Duration,
    /// The 90th percentile.
    pub p90: Duration,
    /// The 99th.
    pub p99: Duration,
    /// The 99.9th.
    pub p999: Duration,
    /// The longest.
    pub max: Duration,
}

/// For nanoseconds.
pub(super) fn histogram() -> Histogram<u64> {
    Histogram::new(2).expect("two digits is a valid precision")
}

impl From<Histogram<u64>> for Latency {
    fn from(times: Histogram<u64>) -> Self {
        let [p50, p90, p99, p999, max] = [0.5, 0.9, 0.99, 0.999, 1.0]
            .map(|quantile| Duration::from_nanos(times.value_at_quantile(quantile)));
        Self { p50, p90, p99, p999, max }
    }
}

impl FromIterator<Duration> for Latency {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut all = histogram();
        times.into_iter().for_each(|time| all += time.as_nanos() as u64);
        all.into()
    }
}
