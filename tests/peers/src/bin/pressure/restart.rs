//! The time from a start after `kill -9` to the first delivery.

use std::time::Instant;

use anyhow::{Result, ensure};
use waypost_client::Name;

use crate::{
    Args,
    node::{Node, connect, fill},
};

const MESSAGE: usize = 128;

pub(crate) async fn table(args: &Args) -> Result<Vec<String>> {
    let (queued, recipient): (u64, Name) = (args.queued.get() as u64, "recipient".parse()?);
    eprintln!("restart, {queued} queued");
    let node = Node::start(args).await?;
    fill(&node.add(std::slice::from_ref(&recipient)).await?, &recipient, queued, MESSAGE).await?;
    let data = node.kill().await?;

    let start = Instant::now();
    let node = Node::start_in(args, data).await?;
    let ready = start.elapsed();
    let client = connect(&node.home(), Some(recipient.clone())).await?;
    let first = client.receive().await?.next().await?;
    let delivered = start.elapsed();

    let found = client.peer(&recipient).await?.details.map(|details| details.backlog.count);
    ensure!(
        found == Some(queued) && first.seq() == 1,
        "found {found:?} of {queued} messages, from {first:?} on"
    );
    Ok(vec![
        "| Queued at kill -9 | Ready after | First delivery after | Peak memory |".into(),
        "|---|---:|---:|---:|".into(),
        format!(
            "| {queued} of {MESSAGE} B | {ready:.0?} | {delivered:.0?} | {} |",
            node.server.peak_memory()?
        ),
    ])
}
