//! A node under light churn for a long time. It must lose nothing, repeat nothing, and not grow.

mod churn;
mod trend;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use tokio::time::{Instant, sleep_until};

use self::trend::{GAUGES, Sample};
use crate::{
    node::Node,
    rig::Rig,
    seconds,
    table::{self, mib, thousands},
};

const TENTHS: u32 = 10;
const SAMPLES_PER_TENTH: u32 = 41;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long it runs. The node's caches take a few minutes to fill, which a short run sees as growth
    #[arg(long, default_value = "1800", value_parser = seconds)]
    seconds: Duration,
}

pub(crate) async fn run(rig: &Rig, args: &Args) -> Result<()> {
    let (node, start) = (Node::start(rig).await?, Instant::now());
    let (churn, watch) = (churn::until(&node, start + args.seconds), watch(&node, start, args.seconds));
    let (rounds, tenths) = tokio::try_join!(churn, watch).with_context(|| node.server.last_words())?;

    let [failures, stored, written] =
        node.metrics(["actor_failures_total", "messages_stored_total", "log_written_bytes_total"]).await?;
    println!("\nRounds: {}.", rounds.join(", "));
    println!(
        "{} messages were stored, and {} written to the log.",
        thousands(stored),
        mib(ByteSize(written))
    );
    // A reply whose asker just left stays until its outbox expires.
    node.await_metric("pending_messages", 0).await?;
    ensure!(failures == 0, "{failures} actors failed; {}", node.server.last_words());
    match &*trend::growing(&tenths) {
        [] => println!("Nothing was lost or repeated, and nothing grew."),
        growing => bail!("these grew: {}", growing.join(", ")),
    }
    Ok(())
}

/// Prints and returns the medians of each tenth.
async fn watch(node: &Node, start: Instant, length: Duration) -> Result<Vec<Sample>> {
    table::head(0, &format!("Tenth | {} | Of a core", GAUGES.map(|gauge| gauge.name).join(" | ")));
    let (process, mut tenths) = (node.server.process()?, Vec::new());
    for tenth in 0..TENTHS {
        let (mut samples, before) = (Vec::new(), process.cpu()?);
        for step in 1..=SAMPLES_PER_TENTH {
            sleep_until(start + length * (tenth * SAMPLES_PER_TENTH + step) / (TENTHS * SAMPLES_PER_TENTH))
                .await;
            let [tasks, actors] = node.metrics(["tasks", "actors"]).await?;
            let [memory, disk] = [process.memory()?, node.disk_use()].map(|size| size.0 >> 20);
            samples.push([memory, process.descriptors()?, process.threads()?, tasks, actors, disk]);
        }
        let (medians, cpu) =
            (trend::medians(&samples), (process.cpu()? - before).div_duration_f64(length / TENTHS));
        let cells = [(tenth + 1).into()].into_iter().chain(medians).map(thousands);
        table::row(&Vec::from_iter(cells.chain([format!("{:.0}%", 100.0 * cpu)])));
        tenths.push(medians);
    }
    Ok(tenths)
}
