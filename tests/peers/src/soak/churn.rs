//! What goes on during a soak. Each activity repeats a round that ends with its messages accounted for.

use std::{collections::BTreeSet, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::{FutureExt, future::try_join_all};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::{Instant, sleep, timeout},
};
use waypost::bench::Length;
use waypost_client::{Client, LeaseOptions, Message, Name, Profile, QueueEdit, Receipt, Verdict};

use crate::{
    PATIENCE,
    mcp::{Host, Transport},
    node::Node,
    traffic::{self, Shape},
    web::Web,
};

const SECOND: Duration = Duration::from_secs(1);
/// How many messages most rounds have.
const FEW: u64 = 10;

/// Returns how many rounds of each activity there were.
pub(super) async fn until(node: &Node, end: Instant) -> Result<Vec<String>> {
    let clock = Clock { end };
    try_join_all([
        stream(node, clock).boxed_local(),
        visitors(node, clock).boxed_local(),
        killed_receivers(node, clock).boxed_local(),
        queue(node, clock).boxed_local(),
        channels(node, clock).boxed_local(),
        requests(node, clock).boxed_local(),
        expiry(node, clock).boxed_local(),
        polls(node, clock).boxed_local(),
        sessions(node, clock).boxed_local(),
    ])
    .await
}

#[derive(Clone, Copy)]
struct Clock {
    end: Instant,
}

impl Clock {
    /// Runs numbered rounds until the end, `pause` apart on average.
    async fn repeat(
        self,
        what: &str,
        pause: Duration,
        mut round: impl AsyncFnMut(u64) -> Result<()>,
    ) -> Result<String> {
        let mut number = 0;
        while Instant::now() < self.end {
            let done = timeout(PATIENCE, round(number)).await.context("it hangs").flatten();
            done.with_context(|| format!("round {number} of {what} failed"))?;
            number += 1;
            sleep(pause.mul_f64(rand::random_range(0.5..1.5))).await;
        }
        Ok(format!("{number} of {what}"))
    }
}

/// Two connections that last. About 1.6 MB a second go through them, which is a segment every 20 s.
async fn stream(node: &Node, clock: Clock) -> Result<String> {
    let (from, to) = (node.service("source").await?, node.service("sink").await?);
    let mut receiver = to.receive().await?;
    let round = async |_| {
        traffic::send(&from, 0, to.name(), Shape::Mixed, Length::Count(100)).await?;
        traffic::receive(&mut receiver, 1, Shape::Mixed).await?;
        Ok(to.confirm_acks().await?)
    };
    clock.repeat("a stream", SECOND / 2, round).await
}

/// A new peer gets messages with keys, reads them every other time, and is removed.
async fn visitors(node: &Node, clock: Clock) -> Result<String> {
    let round = async |number| {
        let visitor = node.service(&format!("visitor-{number}")).await?;
        let name = visitor.name().clone();
        traffic::send(&node.admin, 0, &name, Shape::Keyed, Length::Count(FEW)).await?;
        if number % 2 == 0 {
            traffic::receive(&mut visitor.receive().await?, 1, Shape::Keyed).await?;
            visitor.close().await?;
        }
        Ok(node.admin.remove_peer(&name).await?)
    };
    clock.repeat("peers added and removed", SECOND, round).await
}

async fn send_numbers(from: &Client, to: &Name, round: u64) -> Result<BTreeSet<u64>> {
    let numbers = round * FEW..(round + 1) * FEW;
    let mut unconfirmed = Vec::new();
    for number in numbers.clone() {
        unconfirmed.push(from.send(to, &number.to_string()).await);
    }
    try_join_all(unconfirmed.into_iter().map(async |pending| pending.await.into_result())).await?;
    Ok(numbers.collect())
}

/// `recv` gets SIGKILL with messages unacknowledged, which must all come again to the next receiver.
async fn killed_receivers(node: &Node, clock: Clock) -> Result<String> {
    #[derive(Deserialize)]
    struct Printed {
        body: String,
    }
    let name = node.add("victim", Profile::Service).await?;
    let round = async |number| {
        let numbers = send_numbers(&node.admin, &name, number).await?;
        let mut recv = node.command(&format!("recv --as {name} --takeover --no-ack --json"));
        let mut recv = recv.stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(recv.stdout.take().expect("it is piped")).lines();
        for due in &numbers {
            let Printed { body } =
                serde_json::from_str(&lines.next_line().await?.context("recv has ended")?)?;
            ensure!(body == due.to_string(), "{due} was due, and {body} came");
        }
        recv.kill().await?;

        let heir = node.connect(&name).await?;
        let mut receiver = heir.receive().await?;
        for due in numbers {
            let delivery = receiver.next().await?;
            ensure!(
                delivery.body() == due.to_string().as_bytes() && delivery.redelivered(),
                "{delivery:?} is not {due} again"
            );
            delivery.ack();
        }
        Ok(heir.close().await?)
    };
    clock.repeat("killed receivers", 3 * SECOND, round).await
}

/// A new worker connects, fails some jobs once, and completes each.
async fn queue(node: &Node, clock: Clock) -> Result<String> {
    let (queue, name) = ("queue:jobs".parse()?, node.add("worker", Profile::Service).await?);
    node.admin.add_queue(&queue, QueueEdit::default()).await?;
    let round = async |number| {
        let (mut undone, worker) =
            (send_numbers(&node.admin, &queue, number).await?, node.connect(&name).await?);
        while !undone.is_empty() {
            for job in worker.lease(&queue, LeaseOptions { max: 4, ..LeaseOptions::default() }).await? {
                let number = str::from_utf8(job.body())?.parse()?;
                ensure!(undone.contains(&number), "job {number} came again");
                if number % 4 == 0 && job.attempt() == 1 {
                    job.settle(Verdict::Fail { why: "on purpose".into(), delay: Some(SECOND / 10) }).await?;
                } else {
                    job.complete().await?;
                    undone.remove(&number);
                }
            }
        }
        Ok(worker.close().await?)
    };
    clock.repeat("queue workers", 2 * SECOND, round).await
}

/// A channel is added, used and removed. Its members stay.
async fn channels(node: &Node, clock: Clock) -> Result<String> {
    let (names, mut members) = (node.add_many("member", 3).await?, Vec::new());
    for name in &names {
        let member = node.connect(name).await?;
        members.push((member.receive().await?, member));
    }
    let round = async |number| {
        let channel = format!("channel:room-{number}").parse()?;
        node.admin.add_channel(&channel, "").await?;
        node.admin.add_members(&channel, &names).await?;
        traffic::send(&node.admin, 0, &channel, Shape::Plain(128), Length::Count(FEW)).await?;
        for (receiver, member) in &mut members {
            traffic::receive(receiver, 1, Shape::Plain(128)).await?;
            member.confirm_acks().await?;
        }
        Ok(node.admin.remove_channel(&channel).await?)
    };
    clock.repeat("channels", 3 * SECOND, round).await
}

/// Each asker has a new connection, and so a new reply outbox. Every other one leaves without closing it.
async fn requests(node: &Node, clock: Clock) -> Result<String> {
    let (name, oracle) = (node.add("asker", Profile::Service).await?, node.service("oracle").await?);
    let mut receiver = oracle.receive().await?;
    let round = async |number: u64| {
        let (asker, question) = (node.connect(&name).await?, number.to_string());
        let ask = async { Ok(asker.request(oracle.name(), &question, 30 * SECOND).await?) };
        let answer = async {
            let request = receiver.next().await?;
            oracle
                .reply(&request.reply_to().context("it is no request")?, request.body())
                .await
                .await
                .into_result()?;
            request.ack();
            anyhow::Ok(oracle.confirm_acks().await?)
        };
        let (reply, ()) = tokio::try_join!(ask, answer)?;
        ensure!(reply.body() == question.as_bytes(), "the reply is to another request");
        if number.is_multiple_of(2) {
            asker.close().await?;
        }
        Ok(())
    };
    clock.repeat("requests", 2 * SECOND, round).await
}

/// A message to a peer that is away becomes a dead letter, and is purged.
async fn expiry(node: &Node, clock: Clock) -> Result<String> {
    let (admin, name) = (&node.admin, node.add("absent", Profile::Service).await?);
    let round = async |_| {
        let id = admin.send(&name, Message::new("stale").ttl(SECOND / 2)).await.await.into_result()?;
        let (receipt, dead) = (admin.receipt(&id).await?, admin.purge_dead(&name, 0..u64::MAX).await?);
        ensure!(
            receipt == Receipt::Expired && dead == 1,
            "it ended as {receipt:?}, with {dead} dead letters"
        );
        Ok(())
    };
    clock.repeat("expiry", 2 * SECOND, round).await
}

/// On new connections, one parked poll is abandoned and another gets a message.
async fn polls(node: &Node, clock: Clock) -> Result<String> {
    let (peer, idler) =
        (Web::add(node, "poller", Profile::Service).await?, Web::add(node, "idler", Profile::Service).await?);
    let round = async |number: u64| {
        let parked = idler.anew()?.request(Method::GET, "/v1/messages?wait=60s").send();
        ensure!(timeout(SECOND / 10, parked).await.is_err(), "a poll was answered with nothing to say");
        let (mut web, body) = (peer.anew()?, number.to_string());
        web.post("/v1/messages", &json!({ "to": web.name, "body": body })).await?;
        web.poll_for(&body).await?;
        web.ack().await
    };
    clock.repeat("HTTP polls", 2 * SECOND, round).await
}

/// An MCP session on each transport in turn sends, reads, and is dropped.
async fn sessions(node: &Node, clock: Clock) -> Result<String> {
    let agent = Web::add(node, "agent", Profile::Agent).await?;
    let round = async |number: u64| {
        let mut host =
            Host::open(node, &agent, Transport::ALL[number as usize % Transport::ALL.len()]).await?;
        host.send(&agent.name, number, 128).await?;
        host.read(&mut (number..number + 1)).await?;
        host.finish().await
    };
    clock.repeat("MCP sessions", 2 * SECOND, round).await
}
