//! Runs the same workloads against Waypost, NATS JetStream and Valkey streams, each syncing to
//! disk before it confirms, and prints how they compare. `tests/peers/run` builds and starts it.

mod acks;
mod case;
mod nats;
mod replicated;
mod server;
mod system;
mod table;
mod valkey;

use std::{io::Write, num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use waypost::bench::{Length, Workload};

use crate::{
    case::Case,
    system::{Mode, System},
    table::Row,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long each of a system's modes is tried for.
const TRIAL: Duration = Duration::from_secs(3);

/// Compare Waypost with synced NATS JetStream and synced Valkey streams
///
/// The waypost binary is taken from this program's folder; nats-server and valkey-server from PATH.
#[derive(Parser)]
struct Args {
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
    /// Where the servers keep their data, on the disk to measure [default: this program's folder]
    #[arg(long)]
    dir: Option<PathBuf>,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    // For a thousand connections. The servers inherit it.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    // Leaving through here stops the server and removes its data.
    let rows = tokio::select! {
        rows = compare(&args) => rows?,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    };
    Ok(write!(std::io::stdout(), "{}", table::markdown(&rows))?)
}

async fn compare(args: &Args) -> Result<Vec<Row>> {
    let dir = args.dir.clone().map_or_else(system::own_folder, Ok)?;
    let run = async |case: Case, mode: Mode, time, stage: &str| {
        let mut workload: Workload = case.workload(Length::Time(time));
        workload.in_flight = workload.in_flight.min(args.in_flight.unwrap_or(NonZeroUsize::MAX));
        let run =
            mode.run(workload, &dir, args.three_nodes).await.with_context(|| format!("{case}, {mode}"))?;
        eprintln!("{stage}: {case}, {mode}: {:.0} messages/s", run.measured.rate());
        anyhow::Ok(run)
    };

    let mut rows = Vec::new();
    for &case in chosen(&args.only) {
        for system in chosen(&args.system).filter(|system| !args.three_nodes || **system != System::Valkey) {
            let mut best = (0.0, system.modes()[0]);
            for &mode in system.modes().iter().filter(|_| system.modes().len() > 1) {
                let rate = run(case, mode, args.seconds.min(TRIAL), "trial").await?.measured.rate();
                if rate > best.0 {
                    best = (rate, mode);
                }
            }
            rows.push(Row { case, mode: best.1, runs: Vec::new() });
        }
    }
    // The systems take turns, so that a machine whose speed drifts treats them alike.
    for round in 1..=args.rounds.get() {
        for row in &mut rows {
            row.runs.push(run(row.case, row.mode, args.seconds, &format!("round {round}")).await?);
        }
    }
    Ok(rows)
}

/// Those that were named, or else all.
fn chosen<T: ValueEnum + PartialEq>(named: &[T]) -> impl Iterator<Item = &T> {
    T::value_variants().iter().filter(move |value| named.is_empty() || named.contains(value))
}
