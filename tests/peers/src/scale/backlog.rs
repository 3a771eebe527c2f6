//! A backlog that is stored, outlives a crash, and is drained from the disk.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use waypost::bench::Length;
use waypost_client::{Load, PeerEdit, Profile};

use crate::{
    node::Node,
    rig::Rig,
    table::{self, mib, time},
    traffic::{self, Shape},
};

pub(crate) struct Cycle {
    pub(crate) load: Load,
    stored_in: Duration,
    pub(crate) drained_in: Duration,
    storing_memory: ByteSize,
    disk: ByteSize,
}

/// Returns the node too, as it is after the drain.
pub(crate) async fn cycle(rig: &Rig, shape: Shape, count: u64) -> Result<(Node, Cycle)> {
    let node = Node::start(rig).await?;
    let to = node.add("recipient", Profile::Service).await?;
    // By default an outbox holds 4 GiB and ten million messages.
    let cap = PeerEdit { max_messages: Some(1 << 40), max_bytes: Some(1 << 50), ..PeerEdit::default() };
    node.admin.edit_peer(&to, cap).await?;
    let start = Instant::now();
    traffic::send(&node.admin, 0, &to, shape, Length::Count(count)).await?;
    let (stored_in, storing_memory, disk) =
        (start.elapsed(), node.server.process()?.peak_memory()?, node.disk_use());

    let node = node.restart_cold().await?;
    let (recipient, start) = (node.connect(&to).await?, Instant::now());
    let load = traffic::receive(&mut recipient.receive().await?, 1, shape).await?;
    recipient.close().await?;
    let (drained_in, [left]) = (start.elapsed(), node.metrics(["pending_messages"]).await?);
    ensure!(left == 0, "{left} messages are left after the drain");
    Ok((node, Cycle { load, stored_in, drained_in, storing_memory, disk }))
}

pub(super) async fn table(rig: &Rig, sizes: &[ByteSize], message: ByteSize) -> Result<()> {
    table::head(
        1,
        "Backlog | Stored in | Peak memory | Disk | Ready after kill -9 | Drained cold in | Peak memory | Disk afterwards",
    );
    for size in sizes {
        let shape = Shape::Plain(message.0 as usize);
        let (node, cycle) = cycle(rig, shape, size.0.div_ceil(shape.size(0) as u64)).await?;
        node.await_quiet().await?;
        table::row(&[
            format!("{} in {shape}", size.display().si()),
            time(cycle.stored_in),
            mib(cycle.storing_memory),
            mib(cycle.disk),
            time(node.started_in),
            time(cycle.drained_in),
            mib(node.server.process()?.peak_memory()?),
            mib(node.disk_use()),
        ]);
    }
    Ok(())
}
