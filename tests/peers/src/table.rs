//! The results as a Markdown table.

use std::time::Duration;

use crate::{
    case::Case,
    system::{Mode, Run},
};

/// Every round of one workload on one system.
pub(crate) struct Row {
    pub(crate) case: Case,
    pub(crate) mode: Mode,
    pub(crate) runs: Vec<Run>,
}

impl Row {
    /// The slowest, median and fastest round. Of two in the middle, the median is the slower.
    fn spread(&self) -> [Run; 3] {
        let mut runs = self.runs.clone();
        runs.sort_by(|a, b| a.measured.rate().total_cmp(&b.measured.rate()));
        [0, (runs.len() - 1) / 2, runs.len() - 1].map(|place| runs[place])
    }

    fn rate(&self) -> f64 {
        self.spread()[1].measured.rate()
    }
}

/// Latency and memory are those of the round with the median rate.
pub(crate) fn markdown(rows: &[Row]) -> String {
    let mut table = String::from(
        "| Workload | System | Messages/s | Slowest to fastest | p50 | p99 | Peak memory | To the faster peer |\n\
         |---|---|--:|--:|--:|--:|--:|--:|\n",
    );
    for row in rows {
        let peers = rows.iter().filter(|other| other.case == row.case && other.mode != Mode::Waypost);
        let baseline = peers.map(Row::rate).reduce(f64::max);
        let [slowest, median, fastest] = row.spread();
        let rate = |run: Run| thousands(run.measured.rate().round() as u64);
        let cells = [
            row.case.to_string(),
            row.mode.to_string(),
            rate(median),
            format!("{} to {}", rate(slowest), rate(fastest)),
            millis(median.measured.p50),
            millis(median.measured.p99),
            format!("{:.0} MiB", median.peak_memory.as_mib()),
            baseline.map(|baseline| format!("{:.2}×", row.rate() / baseline)).unwrap_or_default(),
        ];
        table += &format!("| {} |\n", cells.join(" | "));
    }
    table
}

fn thousands(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", thousands(number / 1000), number % 1000)
    }
}

fn millis(time: Duration) -> String {
    let millis = time.as_secs_f64() * 1e3;
    format!("{millis:.*} ms", if millis < 10.0 { 2 } else { 0 })
}

#[cfg(test)]
mod tests {
    use bytesize::ByteSize;
    use waypost::bench::Measurement;

    use super::*;
    use crate::{
        nats::Publishing,
        valkey::{Adding, Log},
    };

    fn row(case: Case, mode: Mode, rates: &[u64]) -> Row {
        let run = |&messages| {
            let (elapsed, p50, p99) =
                (Duration::from_secs(1), Duration::from_micros(250), Duration::from_millis(40));
            let measured = Measurement { messages, storing: elapsed, elapsed, p50, p99 };
            Run { measured, peak_memory: ByteSize::mib(7) }
        };
        Row { case, mode, runs: rates.iter().map(run).collect() }
    }

    #[test]
    fn the_ratio_is_of_medians_and_to_the_faster_peer_on_the_same_workload() {
        let table = markdown(&[
            row(Case::Small, Mode::Waypost, &[9_000_000, 1_005_000, 20]),
            row(Case::Small, Mode::Nats(Publishing::Fast), &[900_000, 1, 2]),
            row(Case::Small, Mode::Valkey(Adding::Pipelined, Log::Growing), &[100_500]),
            row(Case::Large, Mode::Valkey(Adding::Pipelined, Log::Growing), &[500_000]),
        ]);
        assert_eq!(
            table.lines().nth(2).unwrap(),
            "| 128 B | Waypost | 1,005,000 | 20 to 9,000,000 | 0.25 ms | 40 ms | 7 MiB | 10.00× |"
        );
    }
}
