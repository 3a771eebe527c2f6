//! A healthy pair's rate, alone and beside stopped readers and a flooded offline peer.

use std::{path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use futures_util::future::try_join_all;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    task::JoinSet,
};
use waypost::bench::{Length, Workload};
use waypost_client::{Client, Deferral, Event, Flow, Name, PeerEdit, Refusal};

use crate::{
    Args,
    node::{Node, connect, fill},
};

const READER_MESSAGE: usize = 16 << 10;
const FLOOD_MESSAGE: usize = 1 << 20;

/// The pair's messages per second, and the node's peak memory.
type Run = (f64, ByteSize);

pub(crate) async fn table(args: &Args) -> Result<Vec<String>> {
    let mut table = vec![
        format!(
            "| Message | Alone, per second | Beside {} stopped readers and a flood | Kept | Peak memory alone | In the crowd |",
            args.readers
        ),
        "|---|---:|---:|---:|---:|---:|".into(),
    ];
    for size in &args.pair_sizes {
        let workload = Workload::new(size.0 as usize, Length::Time(Duration::from_secs(args.seconds)));
        let mut runs = [Vec::new(), Vec::new()];
        // They take turns, so that a machine whose speed drifts treats them alike.
        for round in 1..=args.rounds.get() {
            let alone = run(&Node::start(args).await?, workload).await?;
            let crowded = run_in_crowd(args, workload).await?;
            eprintln!(
                "crowd, {size}, round {round}: {:.0}/s alone, {:.0}/s in the crowd",
                alone.0, crowded.0
            );
            runs[0].push(alone);
            runs[1].push(crowded);
        }
        let [(alone, alone_memory), (crowded, memory)] = runs.map(summary);
        let kept = 100.0 * crowded / alone;
        table
            .push(format!("| {size} | {alone:.0} | {crowded:.0} | {kept:.0}% | {alone_memory} | {memory} |"));
    }
    Ok(table)
}

/// The median rate and the highest peak.
fn summary(mut runs: Vec<Run>) -> Run {
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    (runs[runs.len() / 2].0, runs.iter().map(|run| run.1).max().unwrap_or_default())
}

async fn run(node: &Node, workload: Workload) -> Result<Run> {
    Ok((node.measure(workload).await?.rate(), node.server.peak_memory()?))
}

async fn run_in_crowd(args: &Args, workload: Workload) -> Result<Run> {
    let (node, readers) = (Node::start(args).await?, reader_names(args.readers)?);
    let admin = node.add(&readers).await?;
    for reader in &readers {
        fill(&admin, reader, args.reader_backlog.0.div_ceil(READER_MESSAGE as u64), READER_MESSAGE).await?;
    }
    let _flooding = flood(&node, args.flood_cap).await?;

    // Under a pause, so that all their stall clocks start together with the pair.
    admin.set_flow(Flow::Held).await?;
    let _stopped = stopped_readers(args, &node.home()).await?;
    admin.set_flow(Flow::Open).await?;
    let run = run(&node, workload).await?;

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
    let (flooder, offline): (Name, Name) = ("flooder".parse()?, "offline".parse()?);
    let admin = node.add(&[flooder.clone(), offline.clone()]).await?;
    admin.edit_peer(&offline, PeerEdit { max_bytes: Some(cap.0), ..PeerEdit::default() }).await?;
    let client = connect(&node.home(), Some(flooder)).await?;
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
    command.arg(&args.waypost).arg(format!("--readers={}", args.readers)).arg("--read-at").arg(home);
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let output = child.stdout.take().expect("it is piped");
    BufReader::new(output).lines().next_line().await?.context("the readers did not connect")?;
    let id = child.id().and_then(|id| Pid::from_raw(id as i32)).context("the readers have exited")?;
    kill_process(id, Signal::STOP)?;
    Ok(child)
}

pub(crate) async fn be_readers(home: &Path, count: usize) -> Result<()> {
    // A stopped process would never notice by itself that it is an orphan.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut clients = Vec::new();
    for name in reader_names(count)? {
        clients.push(connect(home, Some(name)).await?);
    }
    let _receivers = try_join_all(clients.iter().map(Client::receive)).await?;
    println!("ready");
    std::future::pending().await
}

fn reader_names(count: usize) -> Result<Vec<Name>> {
    (0..count).map(|index| Ok(format!("stopped-{index}").parse()?)).collect()
}
