//! `waypost demo`: numbered messages through a real node that is killed midway.

use std::{
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use waypost_client::{Client, Credentials, Name, Options, Outcome, Profile, ReceiveOptions, Role};

use crate::{context::Context, recv::Inbox, signals::Signals, terminal::note};

const MESSAGES: usize = 200_000;

pub(crate) async fn run(context: &Context) -> Result<()> {
    context.refuse_client_options("demo")?;
    let mut signals = Signals::catch()?;
    let home = tempfile::Builder::new().prefix("waypost-demo-").tempdir().context("cannot make a home")?;
    let mut node = NodeProcess { home: home.path(), address: "127.0.0.1:0".into(), child: None };
    let began = Instant::now();
    let tally = signals.unless_stopped(perform(&mut node)).await;
    node.kill().await?;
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

async fn perform(node: &mut NodeProcess<'_>) -> Result<Tally> {
    node.start().await?;
    note(format_args!("started a node on {}, in {}", node.address, node.home.display()));
    let admin = Client::connect(Credentials::load(node.home)?).await?;
    let (alice, bob) = (enrol(&admin, "alice").await?, enrol(&admin, "bob").await?);
    admin.close().await?;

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

async fn enrol(admin: &Client, name: &str) -> Result<Client> {
    let name: Name = name.parse()?;
    admin.add_peers(std::slice::from_ref(&name), Profile::Service, Role::Member).await?;
    let credentials = waypost_client::enrol(&admin.invite(&name).await?, &Options::default()).await?;
    Ok(Client::connect(credentials).await?)
}

/// Returns how many messages the relay said it had stored.
async fn send(alice: &Client, to: &Name, node: &mut NodeProcess<'_>) -> Result<usize> {
    let mut queued = Vec::with_capacity(MESSAGES);
    for number in 0..MESSAGES {
        queued.push(alice.send(to, &number.to_string()).await);
        if number == MESSAGES / 2 {
            node.kill().await?;
            let unconfirmed = queued.iter().filter(|pending| pending.outcome().is_none()).count();
            note(format_args!("killed the node with SIGKILL, with {unconfirmed} sends unconfirmed"));
            node.start().await?;
            note("started it again");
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

/// This program as a node, on the same address at every start.
struct NodeProcess<'a> {
    home: &'a Path,
    address: String,
    child: Option<Child>,
}

impl NodeProcess<'_> {
    async fn start(&mut self) -> Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", "--tethered", "--listen", &self.address, "--home"]).arg(self.home);
        // The user's own settings are for another node.
        command.env_clear().env("WAYPOST_LOG", "error").stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = self.child.insert(command.spawn().context("cannot start a node")?);
        let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let ready = lines.next_line().await?.unwrap_or_default();
        self.address = ready.strip_prefix("ready ").context("the node did not start")?.into();
        Ok(())
    }

    async fn kill(&mut self) -> Result<()> {
        if let Some(child) = &mut self.child {
            child.kill().await.context("cannot kill the node")?;
        }
        self.child = None;
        Ok(())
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
