//! One table of every way in and out of a node. Each row fails unless all arrived once and in order.

mod actors;
mod agents;
mod commands;
mod http;
mod library;
mod sealed;

use std::{fmt::Display, time::Duration};

use anyhow::{Context, Result};
use tokio::time::timeout;
use waypost::bench::Latency;
use waypost_client::Load;

use crate::{
    PATIENCE, chosen,
    node::Node,
    rig::Rig,
    seconds,
    table::{self, time, whole},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// Mixed sizes, many senders, keys and headers
    Library,
    /// A backlog that is read from the disk after a restart
    Cold,
    /// `send --lines` into `recv`, beside the library
    Pipes,
    /// One `send`, from start to exit
    Command,
    /// `send --spool --lines` through `forward` into `recv`
    Spool,
    /// Lists and polls
    Http,
    /// `send` and `inbox` on each transport
    Mcp,
    /// Interrupts to two agents that answer each other for ever
    Interrupts,
    /// Remote casts and calls
    Actors,
    /// Sealed messages beside OpenMLS alone, which uses one core: pin both with taskset
    Sealed,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long each row sends for
    #[arg(long, default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// Run only these parts
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
}

pub(crate) async fn run(rig: &Rig, args: &Args) -> Result<()> {
    table::head(3, "Interface | Input | Note | Messages/s | MB/s | p50 | p99");
    for part in chosen(&args.only) {
        let measured = timeout(PATIENCE + 20 * args.seconds, rows(rig, part, args.seconds)).await;
        measured.context("it hangs").flatten().with_context(|| format!("{part:?} failed"))?;
    }
    Ok(())
}

async fn rows(rig: &Rig, part: Part, span: Duration) -> Result<()> {
    match part {
        Part::Library => library::rows(rig, span).await,
        Part::Cold => library::cold(rig, span).await,
        Part::Pipes => commands::pipes(rig, span).await,
        Part::Command => commands::single(&Node::start(rig).await?, span).await,
        Part::Spool => commands::spool(rig, span).await,
        Part::Http => http::rows(&Node::start(rig).await?, span).await,
        Part::Mcp => agents::rows(&Node::start(rig).await?, span).await,
        Part::Interrupts => agents::interrupts(&Node::start(rig).await?, span).await,
        Part::Actors => actors::rows(&Node::start(rig).await?, span).await,
        Part::Sealed => sealed::rows(rig, span).await,
    }
}

/// The figures of a row. Those that are zero do not apply.
#[derive(Default)]
struct Figures {
    /// Per second, as is the next.
    messages: f64,
    bytes: f64,
    latency: Latency,
    note: String,
}

impl Figures {
    fn moved(load: Load, time: Duration) -> Self {
        let [messages, bytes] = [load.count, load.bytes].map(|total| total as f64 / time.as_secs_f64());
        Self { messages, bytes, ..Self::default() }
    }

    /// For bodies of one size.
    fn counted(count: u64, size: usize, time: Duration) -> Self {
        Self::moved(Load::new(count, count * size as u64), time)
    }

    fn timed(self, times: impl IntoIterator<Item = Duration>) -> Self {
        Self { latency: times.into_iter().collect(), ..self }
    }

    /// With its rate as a share of another's.
    fn beside(self, other: &Self, name: &str) -> Self {
        Self {
            note: format!("{:.2} of {name}, {}/s", self.messages / other.messages, whole(other.messages)),
            ..self
        }
    }

    fn print(self, interface: impl Display, input: impl Display) {
        let Self { messages, bytes, latency, note } = self;
        let [messages, bytes] = match messages {
            0.0 => Default::default(),
            _ => [whole(messages), format!("{:.1}", bytes / 1e6)],
        };
        table::row(&[
            interface.to_string(),
            input.to_string(),
            note,
            messages,
            bytes,
            time(latency.p50),
            time(latency.p99),
        ]);
    }
}
