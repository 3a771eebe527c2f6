//! The client library, on inputs that the comparison does not have.

use std::time::{Duration, Instant};

use anyhow::Result;
use bytesize::ByteSize;
use tokio::task::JoinSet;
use waypost::bench::Length;
use waypost_client::{Client, Credentials, Load, Options};

use super::Figures;
use crate::{
    node::Node,
    rig::Rig,
    scale::backlog,
    traffic::{self, Shape},
};

pub(super) async fn rows(rig: &Rig, span: Duration) -> Result<()> {
    for shape in [Shape::Mixed, Shape::Plain(1 << 20), Shape::Keyed] {
        flow(rig, 1, shape, span).await?.print("Library", shape);
    }
    for shape in [Shape::Plain(128), Shape::Mixed] {
        flow(rig, 100, shape, span).await?.print("Library, 100 senders", shape);
    }
    Ok(())
}

/// From so many senders, each with a name and a connection, to one recipient.
pub(super) async fn flow(rig: &Rig, senders: usize, shape: Shape, span: Duration) -> Result<Figures> {
    let node = Node::start(rig).await?;
    let (recipient, mut clients) = (node.service("recipient").await?, Vec::new());
    // Together they get one client's window, or the row would be spent on emptying a hundred.
    let whole = Options::default().peer_window;
    let peer_window = Load::new(whole.count / senders as u64, whole.bytes / senders as u64);
    for name in node.add_many("sender", senders).await? {
        let options = Options { acting_as: Some(name), peer_window, ..Options::default() };
        clients.push(Client::connect_with(Credentials::load(node.home())?, options).await?);
    }
    let (mut receiver, mut sending, start) = (recipient.receive().await?, JoinSet::new(), Instant::now());
    for (client, index) in clients.into_iter().zip(0..) {
        let to = recipient.name().clone();
        sending.spawn(async move { traffic::send(&client, index, &to, shape, Length::Time(span)).await });
    }
    let sent = async {
        while let Some(joined) = sending.join_next().await {
            joined??;
        }
        Ok(())
    };
    let ((), load) = tokio::try_join!(sent, traffic::receive(&mut receiver, senders, shape))?;
    recipient.confirm_acks().await?;
    Ok(Figures::moved(load, start.elapsed()))
}

pub(super) async fn cold(rig: &Rig, span: Duration) -> Result<()> {
    for (shape, each_second) in [(Shape::Plain(128), 1e6), (Shape::Mixed, 3e4)] {
        let count = (each_second * span.as_secs_f64()) as u64;
        let (_, cycle) = backlog::cycle(rig, shape, count).await?;
        let note = format!("{} drained after a restart", ByteSize(cycle.load.bytes));
        Figures { note, ..Figures::moved(cycle.load, cycle.drained_in) }
            .print("Library, cold backlog", shape);
    }
    Ok(())
}
