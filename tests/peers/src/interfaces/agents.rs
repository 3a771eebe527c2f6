//! Agents on MCP.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::json;
use tokio::{sync::mpsc, time::sleep};
use waypost_client::Profile;
use waypost_gateway::Order;

use super::Figures;
use crate::{
    mcp::{Host, Transport},
    node::Node,
    traffic::Shape,
    web::Web,
};

/// Long enough to use up an agent's burst.
const SETTLING: Duration = Duration::from_secs(2);

/// One call at a time, as a host makes them. The peers are services, which have no send rate.
pub(super) async fn rows(node: &Node, span: Duration) -> Result<()> {
    let (ada, bo) =
        (Web::add(node, "ada", Profile::Service).await?, Web::add(node, "bo", Profile::Service).await?);
    for transport in Transport::ALL {
        let (mut sender, mut reader) =
            (Host::open(node, &ada, transport).await?, Host::open(node, &bo, transport).await?);
        for size in [128, 8 << 10] {
            let report = |tool, count, times: Vec<Duration>| {
                Figures {
                    note: "times are of a call".into(),
                    ..Figures::counted(count, size, times.iter().sum())
                }
                .timed(times)
                .print(format!("MCP `{tool}` on {transport}"), Shape::Plain(size));
            };
            let (mut times, start) = (Vec::new(), Instant::now());
            while start.elapsed() < span / 2 {
                times.push(time(sender.send(&bo.name, times.len() as u64, size)).await?);
            }
            let mut due = 0..times.len() as u64;
            report("send", due.end, std::mem::take(&mut times));
            while !due.is_empty() {
                times.push(time(reader.read(&mut due)).await?);
            }
            reader.finish().await?;
            report("inbox", due.end, times);
        }
    }
    Ok(())
}

async fn time(call: impl Future<Output = Result<()>>) -> Result<Duration> {
    let start = Instant::now();
    call.await.map(|()| start.elapsed())
}

/// It reports each interrupt, and carries on.
async fn chatter(
    mut host: Host,
    other: &str,
    stored: &Cell<u32>,
    interrupted: &mpsc::Sender<Instant>,
) -> Result<()> {
    loop {
        for (tool, arguments) in [("send", json!({ "to": other, "body": "and you?" })), ("inbox", json!({}))]
        {
            let result = host.call(tool, arguments).await?;
            if result.starts_with("<operator") {
                interrupted.send(Instant::now()).await?;
            }
            stored.set(stored.get() + u32::from(result.lines().any(|line| line.starts_with("stored"))));
        }
    }
}

/// How long an operator's interrupts take to reach two agents that answer each other for ever.
pub(super) async fn interrupts(node: &Node, span: Duration) -> Result<()> {
    let (ada, bo) =
        (Web::add(node, "ada", Profile::Agent).await?, Web::add(node, "bo", Profile::Agent).await?);
    let (names, stored) = ([&ada.name, &bo.name], Cell::new(0));
    let (ada, bo) = (
        Host::open(node, &ada, Transport::Stdio).await?,
        Host::open(node, &bo, Transport::Streamable).await?,
    );
    let (interrupted, mut reports) = mpsc::channel(1);
    let operator = async {
        sleep(SETTLING).await;
        let before = stored.get();
        sleep(span).await;
        let rate = f64::from(stored.get() - before) / 2.0 / span.as_secs_f64();
        let (mut times, start) = (Vec::new(), Instant::now());
        for name in names.iter().cycle().take_while(|_| start.elapsed() < span) {
            sleep(Duration::from_millis(rand::random_range(20..200))).await;
            let sent = Instant::now();
            node.admin.send(name, Order::Interrupt.message("")).await.await.into_result()?;
            times.push(reports.recv().await.context("the agents have ended")? - sent);
        }
        Figures { note: format!("they send {rate:.1}/s each"), ..Figures::default() }
            .timed(times)
            .print("MCP interrupt, to its tool result", "Two agents answering each other");
        Ok(())
    };
    tokio::select! {
        measured = operator => measured,
        failed = chatter(ada, "bo", &stored, &interrupted) => failed,
        failed = chatter(bo, "ada", &stored, &interrupted) => failed,
    }
}
