//! Measures real Waypost nodes with default settings, by themselves and against NATS JetStream and
//! Valkey streams. `tests/peers/run` builds and starts it.

mod cluster;
mod compare;
mod crowd;
mod interfaces;
mod mcp;
mod node;
mod process;
mod rig;
mod scale;
mod server;
mod soak;
mod table;
mod traffic;
mod web;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use clap::{Parser, Subcommand, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::rig::Rig;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Whatever takes longer than this is waiting for something that will not come.
const PATIENCE: Duration = Duration::from_secs(120);

/// Measure Waypost. Tables go to stdout, progress to stderr
///
/// Without a command, it is compared with synced NATS JetStream and synced Valkey streams, whose
/// servers are taken from PATH.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    comparison: compare::Comparison,
    /// The waypost binary [default: the one beside this program]
    #[arg(long, global = true, value_name = "PATH")]
    waypost: Option<PathBuf>,
    /// Where the servers keep their data, on the disk to measure [default: this program's folder]
    #[arg(long, global = true)]
    dir: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Draw what comparisons have recorded
    Plot(compare::plot::Args),
    /// Every way in and out, on small and large inputs
    Interfaces(interfaces::Args),
    /// Time and memory with many outboxes, many connections and a large backlog
    Scale(scale::Args),
    /// Churn for a long time, and fail if anything is lost or the node grows
    Soak(soak::Args),
    /// A healthy pair's rate, alone and beside stopped readers and a flooded offline peer
    Crowd(crowd::Args),
    /// A cluster's idle cost, failover, elections under load, and what a message costs each role
    Cluster(cluster::Args),
    #[command(hide = true)]
    Readers { home: PathBuf, count: usize },
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    // For thousands of connections. The servers inherit it.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Leaving through here ends the children and removes their data.
    tokio::select! {
        done = Box::pin(run(args)) => done,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn run(args: Args) -> Result<()> {
    let rig = || Rig::new(args.waypost, args.dir);
    match args.command {
        None => compare::run(&rig()?, &args.comparison).await,
        Some(Command::Plot(args)) => compare::plot::run(&args),
        Some(Command::Interfaces(args)) => interfaces::run(&rig()?, &args).await,
        Some(Command::Scale(args)) => scale::run(&rig()?, &args).await,
        Some(Command::Soak(args)) => soak::run(&rig()?, &args).await,
        Some(Command::Crowd(args)) => crowd::run(&rig()?, &args).await,
        Some(Command::Cluster(args)) => cluster::run(&rig()?, &args).await,
        Some(Command::Readers { home, count }) => crowd::be_readers(&home, count).await,
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// Those that were named, or else all.
fn chosen<T: ValueEnum + PartialEq + Copy>(named: &[T]) -> impl Iterator<Item = T> {
    T::value_variants().iter().copied().filter(move |value| named.is_empty() || named.contains(value))
}
