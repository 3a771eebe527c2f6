//! Measures `cast` and `call` to a remote actor, through a real node with default settings.

#[expect(dead_code, reason = "only the peer benchmark needs a free TCP port")]
#[path = "../server.rs"]
mod server;

use std::{
    collections::VecDeque,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use server::Server;
use tokio::process::Command;
use waypost_client::{
    Client, Credentials, Options, Pending, Profile, Role,
    actor::{
        Remote,
        ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort},
    },
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PATIENCE: Duration = Duration::from_secs(120);
/// Keeps a backlog from growing, which the run would then have to wait for.
const MAX_BACKLOG: u64 = 200_000;

/// Measure remote casts and calls. The table goes to stdout
#[derive(Parser)]
struct Args {
    /// The waypost binary. The node keeps its data beside it
    waypost: PathBuf,
    /// How long each row sends
    #[arg(long, default_value = "10")]
    seconds: u64,
}

#[derive(Serialize, Deserialize)]
enum Count {
    Add(String),
    Ask(String, #[serde(with = "waypost_client::actor::port")] RpcReplyPort<u64>),
}

/// Counts the messages that it has handled.
struct Counter;

impl Actor for Counter {
    type Msg = Count;
    type State = u64;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Count>, (): ()) -> Result<u64, ActorProcessingErr> {
        Ok(0)
    }

    async fn handle(
        &self,
        _: ActorRef<Count>,
        message: Count,
        count: &mut u64,
    ) -> Result<(), ActorProcessingErr> {
        *count += 1;
        if let Count::Ask(_, port) = message {
            port.send(*count)?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Way {
    Queue,
    Cast,
    Call,
}

fn text() -> String {
    "x".repeat(128)
}

async fn ask(counter: &Remote<Count>) -> Result<u64> {
    Ok(counter.call(|port| Count::Ask(text(), port), PATIENCE).await?)
}

/// Sends until `end`. Returns how many, and how long each took unless they were pipelined.
async fn drive(counter: &Remote<Count>, way: Way, end: Instant) -> Result<(u64, Vec<Duration>)> {
    let (mut sent, mut took, mut unconfirmed) = (0, Vec::new(), VecDeque::<Pending>::new());
    while let began = Instant::now()
        && began < end
    {
        sent += 1;
        match way {
            Way::Queue => unconfirmed.push_back(counter.queue(&Count::Add(text())).await?),
            Way::Cast => drop(counter.cast(&Count::Add(text())).await?),
            Way::Call => drop(ask(counter).await?),
        }
        took.extend((!matches!(way, Way::Queue)).then(|| began.elapsed()));
        while let Some(outcome) = unconfirmed.front().and_then(Pending::outcome) {
            outcome.into_result()?;
            unconfirmed.pop_front();
        }
    }
    Ok((sent, took))
}

/// A row ends when the actor has handled every message, and fails unless it handled each once.
async fn row(counter: &Remote<Count>, way: Way, senders: usize, span: Duration) -> Result<String> {
    let (before, began) = (ask(counter).await?, Instant::now());
    let driven = try_join_all((0..senders).map(|_| drive(counter, way, began + span))).await?;
    let handled = ask(counter).await? - before - 1;
    let (rate, sent) =
        (handled as f64 / began.elapsed().as_secs_f64(), driven.iter().map(|(sent, _)| sent).sum::<u64>());
    ensure!(handled == sent, "{sent} messages were sent and {handled} handled");
    let mut took: Vec<_> = driven.into_iter().flat_map(|(_, took)| took).collect();
    took.sort();
    let [median, tail] = [50, 99].map(|percent| {
        took.get(took.len() * percent / 100).map_or(String::new(), |took| format!("{took:.2?}"))
    });
    Ok(format!("{rate:.0} | {median} | {tail}"))
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let waypost =
        args.waypost.canonicalize().with_context(|| format!("cannot find {}", args.waypost.display()))?;
    let data = tempfile::tempdir_in(waypost.parent().context("the binary is in no folder")?)?;
    let mut command = Command::new(&waypost);
    command.env_clear().args(["serve", "--listen", "127.0.0.1:0", "--home", "home"]);
    let server = Server::start(command, data.path(), |line| line.starts_with("ready")).await?;

    let (admin, names) = (Credentials::load(data.path().join("home"))?, ["counter".parse()?]);
    let sender = Client::connect(admin.clone()).await?;
    sender.add_peers(&names, Profile::Service, Role::Member).await?;
    let [name] = names;
    let cap = waypost_client::PeerEdit { max_messages: Some(MAX_BACKLOG), ..Default::default() };
    sender.edit_peer(&name, cap).await?;
    let host =
        Client::connect_with(admin, Options { acting_as: Some(name.clone()), ..Options::default() }).await?;
    let (bound, counter) = (host.bind(Counter, ()).await?, sender.remote(name));

    println!("| 128 B to one actor | per second | median | 99th percentile |\n|---|--:|--:|--:|");
    for (title, way, senders) in [
        ("`cast`, pipelined with `queue`", Way::Queue, 1),
        ("`cast`, one at a time", Way::Cast, 1),
        ("`call`, one at a time", Way::Call, 1),
        ("`call`, 1,000 at a time", Way::Call, 1000),
    ] {
        let measured = row(&counter, way, senders, Duration::from_secs(args.seconds)).await;
        println!("| {title} | {} |", measured.with_context(|| server.last_words())?);
    }
    bound.stop().await?;
    println!("\nThe node's peak memory: {}", server.peak_memory()?);
    server.stop().await
}
