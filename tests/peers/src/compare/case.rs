//! The workloads that are compared.

use std::{fmt, num::NonZeroUsize, time::Duration};

use serde::{Deserialize, Serialize};
use waypost::bench::{Crew, Length, Measurement, Pace, Workload};

const SOME: NonZeroUsize = NonZeroUsize::new(1024).expect("not zero");
const MANY: NonZeroUsize = NonZeroUsize::new(1000).expect("not zero");
const STEADY: Pace = Pace { interval: Duration::from_micros(100), gathers: false };

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize)]
pub(crate) enum Case {
    #[value(name = "128b")]
    Small,
    #[value(name = "1kib")]
    Medium,
    #[value(name = "64kib")]
    Large,
    OneAtATime,
    FixedLoad,
    #[value(name = "1000-recipients")]
    ManyRecipients,
    Channel,
    #[value(name = "100-workers")]
    Workers,
    #[value(name = "100-workers-singly")]
    WorkersSingly,
    JobLatency,
}

impl Case {
    /// Whether the rate is given, so that latency is what counts.
    pub(crate) fn is_paced(self) -> bool {
        self == Self::FixedLoad
    }

    /// Whether one thread is plenty for the clients.
    pub(crate) fn is_light(self) -> bool {
        matches!(self, Self::OneAtATime | Self::FixedLoad | Self::JobLatency)
    }

    /// Higher is better.
    pub(crate) fn merit(self, measured: &Measurement) -> f64 {
        match (self.is_paced(), measured.is_cut) {
            (false, _) => measured.rate(),
            (true, false) => -measured.latency.p99.as_secs_f64(),
            (true, true) => f64::MIN,
        }
    }

    pub(crate) fn workload(self, length: Length) -> Workload {
        let small = Workload::new(128, length);
        let crew = |batch| Some(Crew { workers: 100, batch });
        match self {
            Self::Small => small,
            Self::Medium => Workload::new(1 << 10, length),
            Self::Large => Workload::new(64 << 10, length),
            Self::OneAtATime => Workload { in_flight: NonZeroUsize::MIN, ..small },
            Self::FixedLoad => Workload { pace: Some(STEADY), ..small },
            Self::ManyRecipients => Workload { recipients: MANY, ..small },
            // A million copies in flight.
            Self::Channel => Workload { recipients: MANY, in_flight: MANY, channel: true, ..small },
            Self::Workers => Workload { crew: crew(100), ..small },
            Self::WorkersSingly => Workload { crew: crew(1), in_flight: SOME, ..small },
            Self::JobLatency => Workload { crew: crew(1), in_flight: NonZeroUsize::MIN, ..small },
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Small => "128 B",
            Self::Medium => "1 KiB",
            Self::Large => "64 KiB",
            Self::OneAtATime => "128 B, one at a time",
            Self::FixedLoad => "128 B at 10,000 a second",
            Self::ManyRecipients => "128 B to 1,000 recipients",
            Self::Channel => "128 B to a channel of 1,000 (copies)",
            Self::Workers => "128 B to 100 workers, up to 100 jobs each",
            Self::WorkersSingly => "128 B to 100 workers, one job each",
            Self::JobLatency => "128 B to waiting workers, one at a time",
        })
    }
}
