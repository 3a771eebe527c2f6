//! A fast sender meets a slow actor, with the node embedded in the same process:
//! `cargo run -p waypost-actors --example slow_actor`.
//!
//! The backlog waits in the actor's outbox, and at that outbox's cap the sender waits. It fails
//! unless every page arrives in order and the memory of the whole process stays flat.

use std::{collections::VecDeque, error::Error, time::Duration};

use bytesize::{ByteSize, MIB};
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use serde::{Deserialize, Serialize};
use waypost_actors::{Node, NodeOptions};
use waypost_client::{
    Client, Deferral, Event, Load, Options, PeerEdit, Pending, Profile, Refusal, Role, actor::Remote,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PAGES: u64 = 660;
const PAGE_BYTES: usize = 256 << 10;
const OUTBOX_CAP: u64 = 24 * MIB;
/// 110 MiB pass after the first reading.
const MOST_GROWTH: u64 = 48 * MIB;

#[derive(Serialize, Deserialize)]
enum Job {
    Print { number: u64, text: String },
    Printed(#[serde(with = "waypost_client::actor::port")] RpcReplyPort<u64>),
}

struct Printer;

impl Actor for Printer {
    type Msg = Job;
    /// How many pages it has printed in order.
    type State = u64;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Job>, (): ()) -> std::result::Result<u64, ActorProcessingErr> {
        Ok(0)
    }

    async fn handle(
        &self,
        _: ActorRef<Job>,
        job: Job,
        printed: &mut u64,
    ) -> std::result::Result<(), ActorProcessingErr> {
        match job {
            Job::Print { number, text } => {
                tokio::time::sleep(Duration::from_millis(1)).await;
                *printed += u64::from(number == *printed && text.len() == PAGE_BYTES);
            }
            Job::Printed(port) => port.send(*printed)?,
        }
        Ok(())
    }
}

/// The most memory that the process has had.
fn peak_memory() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.ok_or("the kernel does not tell")?.trim().parse::<u64>()? << 10)
}

/// Casts as fast as it can, and returns the peak memory after each third.
async fn flood(printer: &Remote<Job>) -> Result<Vec<u64>> {
    let (mut unconfirmed, mut peaks) = (VecDeque::<Pending>::new(), Vec::new());
    for number in 0..PAGES {
        unconfirmed.push_back(printer.queue(&Job::Print { number, text: "x".repeat(PAGE_BYTES) }).await?);
        while let Some(outcome) = unconfirmed.front().and_then(Pending::outcome) {
            outcome.into_result()?;
            unconfirmed.pop_front();
        }
        if (number + 1) % (PAGES / 3) == 0 {
            let (sent, peak) = (ByteSize((number + 1) * PAGE_BYTES as u64), peak_memory()?);
            println!("{sent} cast, peak memory {}", ByteSize(peak));
            peaks.push(peak);
        }
    }
    Ok(peaks)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let home = tempfile::tempdir()?;
    let node =
        Node::start(NodeOptions { listen: "127.0.0.1:0".parse()?, ..NodeOptions::new(home.path()) }).await?;
    let names = ["printer".parse()?];
    let options = Options { peer_window: Load::new(1024, 4 * MIB), ..Options::default() };
    let sender = Client::connect_with(node.admin().clone(), options).await?;
    sender.add_peers(&names, Profile::Service, Role::Member).await?;
    let [name] = names;
    sender.edit_peer(&name, PeerEdit { max_bytes: Some(OUTBOX_CAP), ..PeerEdit::default() }).await?;

    // The program that holds the node needs no credentials for its actors.
    let options = Options { acting_as: Some(name.clone()), ..Options::default() };
    let host = Client::connect_with(node.admin().clone(), options).await?;
    let mut events = sender.events();
    let start_late = async {
        let full = Event::Deferred { to: name.clone(), reason: Deferral::Refused(Refusal::OutboxFull) };
        while events.recv().await.as_ref() != Ok(&full) {}
        println!("the outbox is at its cap and the sender waits; starting the actor");
        Ok(host.bind(Printer, ()).await?)
    };
    let printer = sender.remote(name.clone());
    let (peaks, bound) = tokio::try_join!(flood(&printer), start_late)?;

    let printed = printer.call(Job::Printed, Duration::from_secs(120)).await?;
    // The kernel counts roughly, so even a peak can fall.
    let growth = peak_memory()?.saturating_sub(peaks[0]);
    println!(
        "{printed} of {PAGES} pages printed in order; memory grew by {} after the first third",
        ByteSize(growth)
    );
    bound.stop().await?;
    host.close().await?;
    sender.close().await?;
    node.shutdown().await?;
    if printed != PAGES || growth > MOST_GROWTH { Err("that is not as promised".into()) } else { Ok(()) }
}
