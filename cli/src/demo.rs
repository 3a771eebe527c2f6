//! `waypost demo`: numbered messages through three real nodes, whose leader is killed midway.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use waypost_client::{Client, Credentials, Name, Options, Outcome, Profile, ReceiveOptions, Role};

use crate::{
    context::Context,
    local::{NodeProcess, Processes},
    recv::Inbox,
    signals::Signals,
    terminal::note,
};

const MESSAGES: usize = 200_000;

pub(crate) async fn run(context: &Context) -> Result<()> {
    context.refuse_client_options("demo")?;
    let mut signals = Signals::catch()?;
    let home = tempfile::Builder::new().prefix("waypost-demo-").tempdir().context("cannot make a home")?;
    let mut cluster = Processes::default();
    let began = Instant::now();
    let tally = signals.unless_stopped(perform(&mut cluster, home.path())).await;
    cluster.kill().await?;
    let tally = tally.context("the demo was interrupted")??;
    note(format_args!("done in {:.1?}", began.elapsed()));

    let Tally { sent, stored, received, lost, repeated, out_of_order } = tally;
    let text = format!(
        "sent {sent}, stored {stored}, received {received}, \
         lost {lost}, repeated {repeated}, out of order {out_of_order}"
    );
    let reported = context.report(serde_json::to_value(&tally)?, text).await;
    ensure!(tally.is_right(), "not every message arrived once and in order");
    reported
}

async fn perform(cluster: &mut Processes, dir: &Path) -> Result<Tally> {
    for name in ["n1", "n2", "n3"] {
        cluster.add(NodeProcess::new(&std::env::current_exe()?, dir, name)).await?;
        note(format_args!("started {name}, in {}", dir.join(name).display()));
    }
    cluster.settled().await?;
    let admin = cluster.admin().await?;
    let (alice, bob) = (enrol(&admin, "alice").await?, enrol(&admin, "bob").await?);
    let leader = admin.leader_of(&bob.name).await?;
    admin.close().await?;
    let leader = cluster.nodes.iter_mut().find(|node| Some(&*node.name) == leader.as_ref().map(Name::as_str));
    let node = leader.context("bob's outbox has no leader")?;
    let connect = |peer| Client::connect(Credentials { relays: vec![node.address.clone()], ..peer });
    let (alice, bob) = (connect(alice).await?, connect(bob).await?);
    note(format_args!("alice and bob are connected to {}, which leads bob's outbox", node.name));

    note(format_args!("alice sends {MESSAGES} numbered messages to bob"));
    let mut inbox = Inbox::open(&bob, ReceiveOptions::default(), None).await?.context("bob has no inbox")?;
    let mut numbers = Vec::new();
    let stored = tokio::select! {
        stored = send(&alice, bob.name(), node) => stored?,
        failed = receive(&mut inbox, None, &mut numbers) => return failed.map(|()| Tally::of(0, &numbers)),
    };
    receive(&mut inbox, Some(Duration::ZERO), &mut numbers).await?;
    Ok(Tally::of(stored, &numbers))
}

async fn enrol(admin: &Client, name: &str) -> Result<Credentials> {
    let name: Name = name.parse()?;
    admin.add_peers(std::slice::from_ref(&name), Profile::Service, Role::Member).await?;
    Ok(waypost_client::enrol(&admin.invite(&name).await?, &Options::default()).await?)
}

/// Returns how many messages the relay said it had stored.
async fn send(alice: &Client, to: &Name, node: &mut NodeProcess) -> Result<usize> {
    let mut queued = Vec::with_capacity(MESSAGES);
    for number in 0..MESSAGES {
        queued.push(alice.send(to, &number.to_string()).await);
        if number == MESSAGES / 2 {
            node.kill().await?;
            let unconfirmed = queued.iter().filter(|pending| pending.outcome().is_none()).count();
            note(format_args!("killed {} with SIGKILL, with {unconfirmed} sends unconfirmed", node.name));
        }
    }
    let mut stored = 0;
    for pending in queued {
        stored += usize::from(matches!(pending.await, Outcome::Stored(_)));
    }
    Ok(stored)
}

async fn receive(inbox: &mut Inbox<'_>, wait: Option<Duration>, numbers: &mut Vec<usize>) -> Result<()> {
    while let Some(delivery) = inbox.next(wait).await? {
        numbers.push(str::from_utf8(delivery.body())?.parse().context("a message was garbled")?);
        delivery.ack();
    }
    Ok(())
}

#[derive(Debug, PartialEq, Serialize)]
struct Tally {
    sent: usize,
    stored: usize,
    received: usize,
    lost: usize,
    repeated: usize,
    out_of_order: usize,
}

impl Tally {
    fn of(stored: usize, numbers: &[usize]) -> Self {
        let mut distinct = numbers.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        Self {
            sent: MESSAGES,
            stored,
            received: numbers.len(),
            lost: MESSAGES - distinct.partition_point(|&number| number < MESSAGES),
            repeated: numbers.len() - distinct.len(),
            out_of_order: numbers.windows(2).filter(|pair| pair[1] < pair[0]).count(),
        }
    }

    fn is_right(&self) -> bool {
        [self.stored, self.received] == [self.sent; 2]
            && [self.lost, self.repeated, self.out_of_order] == [0; 3]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_fault_is_counted() {
        let mut numbers: Vec<_> = (0..MESSAGES).collect();
        assert!(Tally::of(MESSAGES, &numbers).is_right());
        assert!(!Tally::of(MESSAGES - 1, &numbers).is_right());
        numbers.swap(3, 4);
        numbers[8] = 7;
        let tally = Tally::of(MESSAGES, &numbers);
        assert_eq!((tally.lost, tally.repeated, tally.out_of_order, tally.is_right()), (1, 1, 1, false));
    }
}
