//! Many recipients that are away, each with one message waiting.

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::each;
use crate::{
    node::Node,
    rig::Rig,
    table::{self, mib, thousands, time},
    traffic,
};

const INSPECTIONS: [&str; 5] = ["status", "tree", "top --count 1", "top --count 1 --sort rate", "why peer-0"];

pub(super) async fn table(rig: &Rig, counts: &[NonZeroUsize]) -> Result<()> {
    table::head(
        0,
        "Outboxes | Peers added in | Stored in | Peak memory | Idle memory | Growth for each | Disk \
         | Slowest inspection | Ready after kill -9 | Memory then",
    );
    for count in counts {
        table::row(&row(rig, count.get()).await?);
    }
    Ok(())
}

async fn row(rig: &Rig, count: usize) -> Result<Vec<String>> {
    let node = Node::start(rig).await?;
    let (process, [actors]) = (node.server.process()?, node.metrics(["actors"]).await?);
    let (empty, start) = (process.memory()?, Instant::now());
    let names = node.add_many("peer", count).await?;
    let added = start.elapsed();
    traffic::greet(&node.admin, &names).await?;
    let stored = start.elapsed();
    node.await_metric("actors", actors).await?;
    node.await_quiet().await?;
    let (peak, idle, mut slowest) = (process.peak_memory()?, process.memory()?, (Duration::ZERO, ""));
    for words in INSPECTIONS {
        slowest = slowest.max((node.time(words).await?, words));
    }

    let (disk, node) = (node.disk_use(), node.restart_cold().await?);
    let [outboxes, messages] = node.metrics(["pending_outboxes", "pending_messages"]).await?;
    ensure!([outboxes, messages] == [count as u64; 2], "{outboxes} outboxes hold {messages} messages");
    let last = node.connect(&names[count - 1]).await?;
    traffic::greeted(&mut last.receive().await?).await?;
    Ok(vec![
        thousands(count as u64),
        time(added),
        time(stored - added),
        mib(peak),
        mib(idle),
        each(empty, idle, count),
        mib(disk),
        format!("`{}`, {}", slowest.1, time(slowest.0)),
        time(node.started_in),
        mib(node.server.process()?.memory()?),
    ])
}
