//! How long the commands that look inside a node take, from start to exit, beside many outboxes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use serde_json::Value;
use tokio::process::Command;
use waypost_client::Name;

use crate::{Args, node::Node};

const ROUNDS: usize = 5;
const SENT_TOGETHER: usize = 2000;

async fn run(args: &Args, node: &Node, line: &str) -> Result<(Duration, Vec<u8>)> {
    let mut command = Command::new(&args.waypost);
    command.env_clear().env("WAYPOST_HOME", node.home()).args(line.split(' '));
    let start = Instant::now();
    let output = command.output().await?;
    ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    Ok((start.elapsed(), output.stdout))
}

pub(crate) async fn table(args: &Args) -> Result<Vec<String>> {
    let outboxes = args.outboxes.get();
    eprintln!("inspection, {outboxes} outboxes");
    let names =
        (0..outboxes).map(|number| format!("peer-{number}").parse()).collect::<Result<Vec<Name>, _>>()?;
    let node = Node::start(args).await?;
    let admin = node.add(&names).await?;
    for names in names.chunks(SENT_TOGETHER) {
        for outcome in join_all(names.iter().map(async |name| admin.send(name, "hello").await.await)).await {
            outcome.into_result()?;
        }
    }

    let mut rows = vec![
        format!("| With {outboxes} outboxes | Median of {ROUNDS} | Slowest |"),
        "|---|---:|---:|".into(),
    ];
    for line in ["status", "tree", "top --count 1", "top --count 1 --sort rate", "why peer-0"] {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            times.push(run(args, &node, line).await?.0);
        }
        times.sort();
        rows.push(format!("| `{line}` | {:.0?} | {:.0?} |", times[ROUNDS / 2], times[ROUNDS - 1]));
    }
    let status: Value = serde_json::from_slice(&run(args, &node, "status --json").await?.1)?;
    ensure!(status["backlogged_outboxes"] == outboxes, "the answer is wrong: {status}");
    Ok(rows)
}
