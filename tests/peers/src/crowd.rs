//! A healthy pair's rate, alone and beside stopped readers and a flooded offline peer.

use std::{num::NonZeroUsize, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use futures_util::future::try_join_all;
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    task::JoinSet,
};
use waypost::bench::{Length, Workload};
use waypost_client::{Client, Deferral, Event, Flow, PeerEdit, Profile, Refusal};

use crate::{
    node::{Node, connect, numbered},
    process::Process,
    rig::Rig,
    seconds,
    table::{self, mib, whole},
    traffic::{self, Shape},
};

const READERS: &str = "stopped";
const READER_MESSAGE: usize = 16 << 10;
const FLOOD_MESSAGE: usize = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The sizes of the healthy pair's messages
    #[arg(long, value_delimiter = ',', default_value = "128B,16KiB")]
    sizes: Vec<ByteSize>,
    /// How long the pair sends; it must finish within the stall bound of 15 s
    #[arg(long, default_value = "8", value_parser = seconds)]
    seconds: Duration,
    /// How often the pair runs alone and in the crowd; medians are reported
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// How many readers are stopped
    #[arg(long, default_value = "100")]
    readers: usize,
    /// What waits for each of them
    #[arg(long, default_value = "4MiB")]
    reader_backlog: ByteSize,
    /// The cap on the flooded outbox, which is full before the pair starts
    #[arg(long, default_value = "256MiB")]
    flood_cap: ByteSize,
}

/// The pair's messages per second, and the node's peak memory.
type Run = (f64, ByteSize);

pub(crate) async fn run(rig: &Rig, args: &Args) -> Result<()> {
    table::head(1, "Message | Alone, per second | In the crowd | Kept | Peak memory alone | In the crowd");
    for size in &args.sizes {
        let workload = Workload::new(size.0 as usize, Length::Time(args.seconds));
        let mut runs = [Vec::new(), Vec::new()];
        // They take turns, so that a machine whose speed drifts treats them alike.
        for round in 1..=args.rounds.get() {
            let alone = run_pair(&Node::start(rig).await?, workload).await?;
            let crowded = run_in_crowd(rig, args, workload).await?;
            eprintln!(
                "crowd, {size}, round {round}: {:.0}/s alone, {:.0}/s in the crowd",
                alone.0, crowded.0
            );
            runs[0].push(alone);
            runs[1].push(crowded);
        }
        let [(alone, alone_memory), (crowded, memory)] = runs.map(summary);
        let kept = format!("{:.0}%", 100.0 * crowded / alone);
        table::row(&[size.to_string(), whole(alone), whole(crowded), kept, mib(alone_memory), mib(memory)]);
    }
    Ok(())
}

/// The median rate and the highest peak.
fn summary(mut runs: Vec<Run>) -> Run {
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    (runs[runs.len() / 2].0, runs.iter().map(|run| run.1).max().unwrap_or_default())
}

async fn run_pair(node: &Node, workload: Workload) -> Result<Run> {
    Ok((node.measure(workload).await?.rate(), node.server.process()?.peak_memory()?))
}

async fn run_in_crowd(rig: &Rig, args: &Args, workload: Workload) -> Result<Run> {
    let node = Node::start(rig).await?;
    let (admin, readers) = (&node.admin, node.add_many(READERS, args.readers).await?);
    let count = Length::Count(args.reader_backlog.0.div_ceil(READER_MESSAGE as u64));
    for reader in &readers {
        traffic::send(admin, 0, reader, Shape::Plain(READER_MESSAGE), count).await?;
    }
    let _flooding = flood(&node, args.flood_cap).await?;

    // Under a pause, so that all their stall clocks start together with the pair.
    admin.set_flow(Flow::Held).await?;
    let _stopped = stopped_readers(args, &node.home()).await?;
    admin.set_flow(Flow::Open).await?;
    let run = run_pair(&node, workload).await?;

    let online =
        admin.peers().await?.iter().filter(|peer| peer.online && readers.contains(&peer.name)).count();
    ensure!(
        online == readers.len(),
        "only {online} stopped readers outlasted the run: either the pair was held up, or --seconds is too long"
    );
    Ok(run)
}

/// Returns once the flood is being refused. It goes on until the set is dropped.
async fn flood(node: &Node, cap: ByteSize) -> Result<JoinSet<()>> {
    let (client, offline) = (node.service("flooder").await?, node.add("offline", Profile::Service).await?);
    node.admin.edit_peer(&offline, PeerEdit { max_bytes: Some(cap.0), ..PeerEdit::default() }).await?;
    let (mut events, mut flooding) = (client.events(), JoinSet::new());
    ensure!(cap.0 > 2 * FLOOD_MESSAGE as u64, "--flood-cap must be over 2MiB");
    flooding.spawn(async move {
        let body = vec![0x55; FLOOD_MESSAGE];
        while client.is_connected() {
            drop(client.send(&offline, &body).await);
        }
    });
    loop {
        if let Event::Deferred {
            reason: Deferral::Refused(Refusal::OutboxFull | Refusal::RelayFull), ..
        } = events.recv().await.context("the flood was not refused")?
        {
            return Ok(flooding);
        }
    }
}

/// This program again, with a hold on each reader's outbox, and stopped. Dropping it kills it.
async fn stopped_readers(args: &Args, home: &Path) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("readers").arg(home).arg(args.readers.to_string());
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let output = child.stdout.take().expect("it is piped");
    BufReader::new(output).lines().next_line().await?.context("the readers did not connect")?;
    Process::of(child.id())?.signal(Signal::STOP)?;
    Ok(child)
}

pub(crate) async fn be_readers(home: &Path, count: usize) -> Result<()> {
    // A stopped process would never notice by itself that it is an orphan.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut clients = Vec::new();
    for name in numbered(READERS, count)? {
        clients.push(connect(home, Some(name)).await?);
    }
    let _receivers = try_join_all(clients.iter().map(Client::receive)).await?;
    println!("ready");
    std::future::pending().await
}
