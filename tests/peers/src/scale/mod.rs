//! Time and memory at the usual size and at ten times it.

pub(crate) mod backlog;
mod connections;
mod outboxes;

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use bytesize::ByteSize;

use crate::{chosen, rig::Rig};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// Idle outboxes that hold one message each, and how long `status`, `tree`, `top` and `why` take
    Outboxes,
    /// Connected receivers
    Connections,
    /// One backlog: stored, recovered after kill -9, and drained from the disk
    Backlog,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these parts
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
    /// How many outboxes, for each row
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "100000,1000000")]
    outboxes: Vec<NonZeroUsize>,
    /// How many connections, for each row
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1000,10000")]
    connections: Vec<NonZeroUsize>,
    /// The backlog's size, for each row
    #[arg(long, value_name = "SIZE", value_delimiter = ',', default_value = "2GB,20GB")]
    backlog: Vec<ByteSize>,
    /// The size of its messages
    #[arg(long, value_name = "SIZE", default_value = "512B")]
    message: ByteSize,
}

pub(crate) async fn run(rig: &Rig, args: &Args) -> Result<()> {
    for part in chosen(&args.only) {
        let measured = match part {
            Part::Outboxes => outboxes::table(rig, &args.outboxes).await,
            Part::Connections => connections::table(rig, &args.connections).await,
            Part::Backlog => backlog::table(rig, &args.backlog, args.message).await,
        };
        measured.with_context(|| format!("{part:?} failed"))?;
    }
    Ok(())
}

/// Growth from `before` to `after`, shared among `count`.
fn each(before: ByteSize, after: ByteSize, count: usize) -> String {
    format!("{:.2} KB", after.0.saturating_sub(before.0) as f64 / 1e3 / count as f64)
}
