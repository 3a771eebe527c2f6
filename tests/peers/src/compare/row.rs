//! What one system did with one workload.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use waypost::bench::Latency;

use super::{
    case::Case,
    system::{Run, Setup, System},
};
use crate::table::{mib, time, whole};

pub(super) const TITLES: &str =
    "Workload | System | Messages/s | Slowest to fastest | p50 | p99 | Peak memory | To the better peer";

/// All but the range of rates is from the median round. Of two in the middle, that is the worse.
#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) case: Case,
    pub(super) three_nodes: bool,
    pub(super) system: System,
    setup: String,
    pub(super) rate: f64,
    rates: [f64; 2],
    pub(super) latency: Latency,
    peak_memory: ByteSize,
    pub(super) is_cut: bool,
}

impl Row {
    pub(super) fn of(case: Case, three_nodes: bool, setup: Setup, mut runs: Vec<Run>) -> Self {
        runs.sort_by(|a, b| case.merit(&a.measured).total_cmp(&case.merit(&b.measured)));
        let Run { measured, peak_memory } = runs[(runs.len() - 1) / 2];
        let rates = runs.iter().map(|run| run.measured.rate());
        Self {
            case,
            three_nodes,
            system: setup.mode.system(),
            setup: setup.to_string(),
            rate: measured.rate(),
            rates: [rates.clone().fold(f64::MAX, f64::min), rates.fold(0.0, f64::max)],
            latency: measured.latency,
            peak_memory,
            is_cut: measured.is_cut,
        }
    }

    /// `rivals` are the rows of the same workload.
    pub(super) fn cells(&self, rivals: &[Self]) -> [String; 8] {
        let peers = rivals.iter().filter(|row| row.system != System::Waypost);
        let ratio = if self.case.is_paced() {
            let best =
                peers.filter(|row| !row.is_cut).map(|row| row.latency.p99).min().filter(|_| !self.is_cut);
            best.map(|best| format!("{:.2} of its p99", self.latency.p99.div_duration_f64(best)))
        } else {
            peers.map(|row| row.rate).reduce(f64::max).map(|best| format!("{:.2}×", self.rate / best))
        };
        [
            self.case.to_string(),
            format!("{}{}", self.setup, if self.is_cut { ", cut short" } else { "" }),
            whole(self.rate),
            self.rates.map(whole).join(" to "),
            time(self.latency.p50),
            time(self.latency.p99),
            mib(self.peak_memory),
            ratio.unwrap_or_default(),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use waypost::bench::Measurement;

    use super::*;

    /// Each round is a rate and a p99 in milliseconds. With a p99 of 0 it was cut short.
    fn row(case: Case, system: System, rounds: &[(u64, u64)]) -> Row {
        let run = |&(messages, p99)| {
            let (elapsed, p50) = (Duration::from_secs(1), Duration::from_micros(250));
            let latency = Latency { p50, p99: Duration::from_millis(p99), ..Latency::default() };
            let measured =
                Measurement { messages, elapsed, latency, is_cut: p99 == 0, ..Measurement::default() };
            Run { measured, peak_memory: ByteSize::mib(7) }
        };
        Row::of(case, false, system.setups(Case::Small)[0], rounds.iter().map(run).collect())
    }

    #[test]
    fn the_ratio_is_of_medians_and_to_the_faster_peer() {
        let rows = [
            row(Case::Small, System::Waypost, &[(9_000_000, 1), (1_005_000, 40), (20, 1)]),
            row(Case::Small, System::Nats, &[(900_000, 1), (1, 1), (2, 1)]),
            row(Case::Small, System::Valkey, &[(100_500, 1)]),
        ];
        assert_eq!(
            rows[0].cells(&rows).join(" | "),
            "128 B | Waypost | 1,005,000 | 20 to 9,000,000 | 0.25 ms | 40 ms | 7 MiB | 10.00×"
        );
    }

    #[test]
    fn at_a_fixed_load_it_is_of_median_p99s_and_to_the_best_peer_that_kept_up() {
        let rows = [
            row(Case::FixedLoad, System::Waypost, &[(2, 1), (3, 2), (1, 30)]),
            row(Case::FixedLoad, System::Nats, &[(1, 0)]),
            row(Case::FixedLoad, System::Valkey, &[(1, 0), (1, 8), (1, 3)]),
        ];
        assert_eq!(rows[0].cells(&rows)[7], "0.25 of its p99");
    }
}
