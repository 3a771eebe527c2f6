//! Memory and disk while a backlog is stored and then drained.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{interval, sleep};
use waypost::bench::{Length, Workload};

use crate::{Args, node::Node};

const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// Space comes back with a checkpoint, which a node makes within two seconds of a change.
const SETTLED_AFTER: Duration = Duration::from_secs(5);

pub(crate) async fn table(args: &Args) -> Result<Vec<String>> {
    let mut table = vec![
        "| Backlog | Message | Stored in | Drained in | Peak memory | Peak disk | Disk afterwards |".into(),
        "|---|---|---:|---:|---:|---:|---:|".into(),
    ];
    for size in &args.backlog_sizes {
        eprintln!("backlog, {size}");
        let count = Length::Count(args.backlog.0.div_ceil(size.0.max(1)));
        let node = Node::start(args).await?;
        let workload = Workload { backlog: true, ..Workload::new(size.0 as usize, count) };
        let (mut measuring, mut samples) = (std::pin::pin!(node.measure(workload)), interval(SAMPLE_EVERY));
        let mut peak = node.disk_use();
        let measured = loop {
            tokio::select! {
                measured = &mut measuring => break measured?,
                _ = samples.tick() => peak = peak.max(node.disk_use()),
            }
        };
        let left = loop {
            let before = node.disk_use();
            peak = peak.max(before);
            sleep(SETTLED_AFTER).await;
            if node.disk_use() >= before {
                break node.disk_use();
            }
        };
        let (draining, memory) = (measured.elapsed - measured.storing, node.server.peak_memory()?);
        table.push(format!(
            "| {} | {size} | {:.1?} | {draining:.1?} | {memory} | {peak} | {left} |",
            args.backlog, measured.storing
        ));
    }
    Ok(table)
}
