//! Many connected receivers.

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tokio::time::sleep;
use waypost_client::{Client, Credentials, Network, Options};

use super::each;
use crate::{
    node::Node,
    rig::Rig,
    table::{self, mib, thousands, time},
    traffic,
};

const CONNECTING_AT_ONCE: usize = 64;
/// Each UDP socket costs this program a descriptor and megabytes of buffers.
const CLIENTS_PER_SOCKET: usize = 50;
/// Several heartbeats.
const IDLE: Duration = Duration::from_secs(3);

pub(super) async fn table(rig: &Rig, counts: &[NonZeroUsize]) -> Result<()> {
    table::head(
        0,
        "Connections | Connected in | The node's CPU for that | Idle, of a core | A message to each in | Memory | Growth for each",
    );
    for count in counts {
        table::row(&row(rig, count.get()).await?);
    }
    Ok(())
}

async fn row(rig: &Rig, count: usize) -> Result<Vec<String>> {
    let node = Node::start(rig).await?;
    let (names, credentials) = (node.add_many("peer", count).await?, Credentials::load(node.home())?);
    let (process, networks) = (node.server.process()?, std::iter::repeat_with(Network::default));
    let networks = networks.flat_map(|network| std::iter::repeat_n(network, CLIENTS_PER_SOCKET));
    let (empty, at_first, start) = (process.memory()?, process.cpu()?, Instant::now());
    let mut peers: Vec<_> = stream::iter(names.iter().zip(networks))
        .map(async |(name, network)| {
            let options = Options { acting_as: Some(name.clone()), network, ..Options::default() };
            let client = Client::connect_with(credentials.clone(), options).await?;
            anyhow::Ok((client.receive().await?, client))
        })
        .buffer_unordered(CONNECTING_AT_ONCE)
        .try_collect()
        .await?;
    let (connected_in, before) = (start.elapsed(), process.cpu()?);
    sleep(IDLE).await;
    let idle = (process.cpu()? - before).div_duration_f64(IDLE);

    let start = Instant::now();
    let received = try_join_all(peers.iter_mut().map(async |(receiver, client)| {
        traffic::greeted(receiver).await?;
        Ok(client.confirm_acks().await?)
    }));
    tokio::try_join!(traffic::greet(&node.admin, &names), received)?;
    let (reached_in, memory, [open]) =
        (start.elapsed(), process.memory()?, node.metrics(["connections"]).await?);
    ensure!(open == count as u64 + 1, "the node has {open} connections, not {count} and the sender's");
    Ok(vec![
        thousands(count as u64),
        time(connected_in),
        time(before - at_first),
        format!("{:.0}%", 100.0 * idle),
        time(reached_in),
        mib(memory),
        each(empty, memory, count),
    ])
}
