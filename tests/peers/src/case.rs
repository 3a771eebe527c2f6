//! The workloads that are compared.

use std::{fmt, num::NonZeroUsize};

use waypost::bench::{Crew, Length, Workload};

const SOME: NonZeroUsize = NonZeroUsize::new(1024).expect("not zero");
const MANY: NonZeroUsize = NonZeroUsize::new(1000).expect("not zero");

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Case {
    #[value(name = "128b")]
    Small,
    #[value(name = "1kib")]
    Medium,
    #[value(name = "64kib")]
    Large,
    OneAtATime,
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
    pub(crate) fn workload(self, length: Length) -> Workload {
        let small = Workload::new(128, length);
        let crew = |batch| Some(Crew { workers: 100, batch });
        match self {
            Self::Small => small,
            Self::Medium => Workload::new(1 << 10, length),
            Self::Large => Workload::new(64 << 10, length),
            Self::OneAtATime => Workload { in_flight: NonZeroUsize::MIN, ..small },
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
            Self::ManyRecipients => "128 B to 1,000 recipients",
            Self::Channel => "128 B to a channel of 1,000 (copies)",
            Self::Workers => "128 B to 100 workers, up to 100 jobs each",
            Self::WorkersSingly => "128 B to 100 workers, one job each",
            Self::JobLatency => "128 B to waiting workers, one at a time",
        })
    }
}
