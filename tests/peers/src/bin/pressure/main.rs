//! Measures a real node with default settings under pressure: beside stopped readers, with a large
//! backlog, and after a crash.

mod backlog;
mod crowd;
mod inspection;
mod node;
mod restart;
mod sealed;
#[expect(dead_code, reason = "only the peer benchmark needs a free TCP port")]
#[path = "../../server.rs"]
mod server;

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use clap::{Parser, ValueEnum};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// A healthy pair's rate, alone and beside stopped readers and a flooded offline peer
    Crowd,
    /// Memory and disk while a backlog is stored and drained
    Backlog,
    /// The time from a start after kill -9 to the first delivery
    Restart,
    /// The rate of sealed messages, beside OpenMLS alone. Pin it to one core with taskset
    Sealed,
    /// How long `status`, `tree`, `top` and `why` take beside many outboxes that hold messages
    Inspection,
}

/// Measure a Waypost node under pressure. Tables go to stdout, progress to stderr
#[derive(Parser)]
struct Args {
    /// The waypost binary
    waypost: PathBuf,
    /// Run only these parts
    #[arg(long, value_delimiter = ',', default_value = "crowd,backlog,restart,inspection")]
    only: Vec<Part>,
    /// Where nodes keep their data, on the disk to measure [default: the binary's folder]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// crowd: the sizes of the healthy pair's messages
    #[arg(long, value_delimiter = ',', default_value = "128B,16KiB")]
    pair_sizes: Vec<ByteSize>,
    /// crowd: how long the pair sends; it must finish within the stall bound of 15 s
    #[arg(long, default_value = "8")]
    seconds: u64,
    /// crowd: how often the pair runs alone and in the crowd; medians are reported
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// crowd: how many readers are stopped
    #[arg(long, default_value = "100")]
    readers: usize,
    /// crowd: what waits for each of them
    #[arg(long, default_value = "4MiB")]
    reader_backlog: ByteSize,
    /// crowd: the cap on the flooded outbox, which is full before the pair starts
    #[arg(long, default_value = "256MiB")]
    flood_cap: ByteSize,
    /// backlog: its size
    #[arg(long, default_value = "2GB")]
    backlog: ByteSize,
    /// backlog: the sizes of its messages
    #[arg(long, value_delimiter = ',', default_value = "512B,1MiB")]
    backlog_sizes: Vec<ByteSize>,
    /// restart: how many messages of 128 B are queued
    #[arg(long, default_value = "5000000")]
    queued: NonZeroUsize,
    /// sealed: how many messages of each size
    #[arg(long, default_value = "50000")]
    sealed_messages: NonZeroUsize,
    /// sealed: their sizes
    #[arg(long, value_delimiter = ',', default_value = "128B,4KiB")]
    sealed_sizes: Vec<ByteSize>,
    /// inspection: how many outboxes hold a message
    #[arg(long, default_value = "100000")]
    outboxes: NonZeroUsize,
    /// Be the readers of the node at this home
    #[arg(long, hide = true)]
    read_at: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = Args::parse();
    if let Some(home) = &args.read_at {
        return crowd::be_readers(home, args.readers).await;
    }
    args.waypost =
        args.waypost.canonicalize().with_context(|| format!("cannot find {}", args.waypost.display()))?;
    // Leaving through here ends the children and removes their data.
    tokio::select! {
        measured = measure(&args) => measured,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

async fn measure(args: &Args) -> Result<()> {
    for part in &args.only {
        let table = match part {
            Part::Crowd => crowd::table(args).await,
            Part::Backlog => backlog::table(args).await,
            Part::Sealed => sealed::table(args).await,
            Part::Restart => restart::table(args).await,
            Part::Inspection => inspection::table(args).await,
        };
        println!("{}\n", table.with_context(|| format!("{part:?} failed"))?.join("\n"));
    }
    Ok(())
}
