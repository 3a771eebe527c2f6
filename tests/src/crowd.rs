//! Steady load for a test to disturb: several senders, each writing to several recipients.

use std::time::Duration;

use tokio::{sync::watch, task::JoinSet};
use waypost_client::{Client, Name, Outcome, Receiver};

use crate::{Oracle, Relay, body, in_the_end};

/// What a sender queues for each recipient before it waits for the outcomes.
const BURST: u64 = 40;

/// `alice` and `amir` send to `bob` and `bea`, who keep up, and to `away`, who reads at the end.
pub struct Crowd {
    stop: watch::Sender<bool>,
    /// Each ends with how many messages it sent to each recipient.
    senders: JoinSet<u64>,
    readers: JoinSet<()>,
    /// How many messages each reader has had.
    counts: Vec<watch::Receiver<u64>>,
    total: watch::Sender<Option<u64>>,
    away: Client,
}

impl Crowd {
    /// Adds the peers and sets them going.
    pub async fn gather(relay: &Relay) -> Self {
        Self::of(async |name| relay.peer(name).await, Duration::ZERO).await
    }

    /// As [`Crowd::gather`], with a way to add a peer and connect as it, and a rest between bursts.
    pub async fn of(peer: impl AsyncFn(&str) -> Client, rest: Duration) -> Self {
        let mut crowd = Self {
            stop: watch::Sender::new(false),
            senders: JoinSet::new(),
            readers: JoinSet::new(),
            counts: Vec::new(),
            total: watch::Sender::new(None),
            away: peer("away").await,
        };
        let mut recipients = vec![crowd.away.name().clone()];
        for reader in ["bob", "bea"] {
            let (client, (count, counted)) = (peer(reader).await, watch::channel(0));
            recipients.push(client.name().clone());
            crowd.counts.push(counted);
            crowd.readers.spawn(read(client, count, crowd.total.subscribe()));
        }
        for sender in ["alice", "amir"] {
            crowd.senders.spawn(write(peer(sender).await, recipients.clone(), rest, crowd.stop.subscribe()));
        }
        crowd
    }

    /// Waits until each reader has had a few more bursts.
    pub async fn progress(&mut self) {
        let advanced = async {
            for count in &mut self.counts {
                let goal = *count.borrow() + 5 * BURST;
                count.wait_for(|count| *count >= goal).await.expect("the reader finds nothing wrong");
            }
        };
        tokio::select! {
            () = in_the_end("the crowd's messages", advanced) => {}
            Some(ended) = self.senders.join_next() => panic!("a sender failed: {ended:?}"),
        }
    }

    /// Stops sending, and checks that every message has arrived once and in order.
    pub async fn disperse(self) {
        let check = async {
            self.stop.send_replace(true);
            let total = self.senders.join_all().await.into_iter().sum();
            self.total.send_replace(Some(total));
            self.readers.join_all().await;
            read(self.away, watch::Sender::new(0), self.total.subscribe()).await;
        };
        in_the_end("the crowd's last messages", check).await
    }
}

async fn write(client: Client, recipients: Vec<Name>, rest: Duration, stop: watch::Receiver<bool>) -> u64 {
    let mut sent = 0;
    while !*stop.borrow() {
        let mut outcomes = Vec::new();
        for number in sent..sent + BURST {
            for to in &recipients {
                outcomes.push(client.send(to, &body(number, (number * 37 % 600) as usize)).await);
            }
            // Leaves several batches in flight.
            tokio::task::yield_now().await;
        }
        for outcome in outcomes {
            let outcome = outcome.await;
            assert!(matches!(outcome, Outcome::Stored(_)), "{outcome:?}");
        }
        sent += BURST;
        if !rest.is_zero() {
            tokio::time::sleep(rest).await;
        }
    }
    sent
}

async fn read(client: Client, count: watch::Sender<u64>, mut total: watch::Receiver<Option<u64>>) {
    let mut receiver: Receiver = client.receive().await.expect("nobody else receives");
    let mut oracle = Oracle::default();
    let total = loop {
        tokio::select! {
            total = total.wait_for(Option::is_some) => break total.ok().and_then(|total| *total),
            () = oracle.take(&mut receiver, 1) => count.send_modify(|count| *count += 1),
        }
    };
    let rest = total.expect("the crowd disperses") - *count.borrow();
    oracle.take_all(&mut receiver, rest).await;
    client.confirm_acks().await.expect("the relay is up");
    let details = client.peer(client.name()).await.expect("the peer exists").details;
    assert_eq!(details.expect("a peer sees its own").backlog.count, 0);
}
