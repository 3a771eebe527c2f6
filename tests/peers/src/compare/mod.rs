//! Runs the same workloads against Waypost, NATS JetStream and Valkey streams, each syncing to
//! disk before it confirms, and prints how they compare.

mod acks;
mod case;
mod nats;
pub(crate) mod plot;
mod replicated;
mod row;
mod system;
mod valkey;

use std::{
    fs::File,
    io::Write,
    num::NonZeroUsize,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use waypost::bench::{Length, Pace, Workload};

use self::{
    case::Case,
    row::Row,
    system::{Run, Setup, System},
};
use crate::{chosen, rig::Rig, seconds, table};

/// How long each of a peer's modes is tried for.
const TRIAL: Duration = Duration::from_secs(1);
/// A peer that drains for this much longer than it was sent to is stopped. The limits on messages
/// in flight are the same for all, and a slow mode takes minutes to work them off.
const GRACE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Comparison {
    /// How long each run sends for
    #[arg(long, default_value = "30", value_parser = seconds)]
    seconds: Duration,
    /// How many times each workload runs on each system; the median is reported
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// Run only these workloads
    #[arg(long, value_name = "WORKLOAD", value_delimiter = ',', ignore_case = true)]
    only: Vec<Case>,
    /// Run only these systems
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    system: Vec<System>,
    /// Run three nodes of Waypost and three of NATS. Valkey has no synced replicas, and is left out
    #[arg(long)]
    three_nodes: bool,
    /// Lower every workload's limit on unconfirmed messages to this
    #[arg(long, value_name = "N")]
    in_flight: Option<NonZeroUsize>,
    /// Append each row to this file as a line of JSON, for `plot`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
}

pub(crate) async fn run(rig: &Rig, args: &Comparison) -> Result<()> {
    let open = |path| File::options().create(true).append(true).open(path);
    let mut record = args.record.as_ref().map(open).transpose().context("cannot open --record")?;
    table::head(2, row::TITLES);
    for case in chosen(&args.only) {
        let rows = Contest { rig, args, case }.rows().await?;
        for row in &rows {
            table::row(&row.cells(&rows));
            if let Some(record) = &mut record {
                writeln!(record, "{}", serde_json::to_string(row)?)?;
            }
        }
    }
    Ok(())
}

/// One workload on every system.
struct Contest<'a> {
    rig: &'a Rig,
    args: &'a Comparison,
    case: Case,
}

impl Contest<'_> {
    async fn rows(&self) -> Result<Vec<Row>> {
        let Self { args, case, .. } = *self;
        let mut entrants = Vec::new();
        for system in chosen(&args.system).filter(|&system| !args.three_nodes || system != System::Valkey) {
            entrants.push((self.best_setup(system).await?, Vec::new()));
        }
        // The systems take turns, so that a machine whose speed drifts treats them alike.
        for round in 1..=args.rounds.get() {
            for (setup, runs) in &mut entrants {
                runs.push(self.run(*setup, args.seconds, &format!("round {round}")).await?);
            }
        }
        Ok(entrants.into_iter().map(|(setup, runs)| Row::of(case, args.three_nodes, setup, runs)).collect())
    }

    async fn best_setup(&self, system: System) -> Result<Setup> {
        let setups = system.setups(self.case);
        let mut best = (f64::MIN, setups[0]);
        for &setup in setups.iter().filter(|_| setups.len() > 1) {
            let merit =
                self.case.merit(&self.run(setup, self.args.seconds.min(TRIAL), "trial").await?.measured);
            if merit > best.0 {
                best = (merit, setup);
            }
        }
        Ok(best.1)
    }

    async fn run(&self, setup: Setup, time: Duration, stage: &str) -> Result<Run> {
        let Self { rig, args, case } = *self;
        let (usual, start) = (case.workload(Length::Time(time)), Instant::now());
        let workload = Workload {
            in_flight: usual.in_flight.min(args.in_flight.unwrap_or(NonZeroUsize::MAX)),
            pace: usual.pace.map(|pace| Pace { gathers: setup.gathers, ..pace }),
            cutoff: (setup.mode.system() != System::Waypost).then_some(2 * time + GRACE),
            ..usual
        };
        let run = setup.run(rig, workload, args.three_nodes).await;
        let run = run.with_context(|| format!("{case}, {setup}"))?;
        let Run { measured, .. } = run;
        let tail =
            if measured.is_cut { "cut short".into() } else { format!("p99 {:.2?}", measured.latency.p99) };
        eprintln!("{stage}: {case}, {setup}: {:.0}/s, {tail}; took {:.1?}", measured.rate(), start.elapsed());
        if case.is_paced() && !measured.is_cut {
            eprintln!(
                "  of which the harness was late by p50 {:.0?}, p99 {:.0?}",
                measured.lag.p50, measured.lag.p99
            );
        }
        Ok(run)
    }
}
