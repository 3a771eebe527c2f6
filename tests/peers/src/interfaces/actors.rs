//! `cast` and `call` to a remote actor.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use waypost_client::{
    PeerEdit, Pending,
    actor::{
        Remote,
        ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort},
    },
};

use super::Figures;
use crate::{PATIENCE, node::Node, traffic::Shape};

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

async fn ask(counter: &Remote<Count>, text: &str) -> Result<u64> {
    Ok(counter.call(|port| Count::Ask(text.into(), port), PATIENCE).await?)
}

/// Sends until `end`. Returns how many, and how long each took unless they were pipelined.
async fn drive(counter: &Remote<Count>, way: Way, text: &str, end: Instant) -> Result<(u64, Vec<Duration>)> {
    let (mut sent, mut took, mut unconfirmed) = (0, Vec::new(), VecDeque::<Pending>::new());
    while let began = Instant::now()
        && began < end
    {
        sent += 1;
        match way {
            Way::Queue => unconfirmed.push_back(counter.queue(&Count::Add(text.into())).await?),
            Way::Cast => drop(counter.cast(&Count::Add(text.into())).await?),
            Way::Call => drop(ask(counter, text).await?),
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
async fn row(
    counter: &Remote<Count>,
    way: Way,
    senders: usize,
    size: usize,
    span: Duration,
) -> Result<Figures> {
    let (text, before, began) = ("x".repeat(size), ask(counter, "").await?, Instant::now());
    let driven = try_join_all((0..senders).map(|_| drive(counter, way, &text, began + span))).await?;
    let (handled, sent) =
        (ask(counter, "").await? - before - 1, driven.iter().map(|(sent, _)| sent).sum::<u64>());
    ensure!(handled == sent, "{sent} messages were sent and {handled} handled");
    Ok(Figures::counted(handled, size, began.elapsed()).timed(driven.into_iter().flat_map(|(_, took)| took)))
}

pub(super) async fn rows(node: &Node, span: Duration) -> Result<()> {
    let host = node.service("counter").await?;
    // Keeps a backlog from growing, which the run would then have to wait for.
    let cap = PeerEdit { max_messages: Some(200_000), max_bytes: Some(256 << 20), ..PeerEdit::default() };
    node.admin.edit_peer(host.name(), cap).await?;
    let (bound, counter) = (host.bind(Counter, ()).await?, node.admin.remote(host.name().clone()));
    for (title, way, senders, size) in [
        ("Actor `cast`, pipelined", Way::Queue, 1, 128),
        ("Actor `cast`, pipelined", Way::Queue, 1, 16 << 10),
        ("Actor `cast`, one at a time", Way::Cast, 1, 128),
        ("Actor `call`, one at a time", Way::Call, 1, 128),
        ("Actor `call`, 1,000 at a time", Way::Call, 1000, 128),
    ] {
        row(&counter, way, senders, size, span).await?.print(title, Shape::Plain(size));
    }
    Ok(bound.stop().await?)
}
