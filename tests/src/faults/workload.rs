//! The clients of a fault run. Senders give up soon, so that sends end in every way. Recipients come
//! and go, and leave some messages unacknowledged.

use std::time::Duration;

use rand::{Rng, SeedableRng, rngs::StdRng, seq::SliceRandom};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};
use waypost_client::{Client, Credentials, Name, Options, Profile, Role, enrol};

use super::{Entry, History, Message};
use crate::{body, name, number};

/// `keyed` sends again whatever ended as unknown.
const SENDERS: [&str; 3] = ["alice", "amir", "keyed"];
/// `late` reads only at the end, so its backlog outlasts every fault.
const RECIPIENTS: [&str; 5] = ["bob", "bea", "carol", "dave", "late"];

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Working,
    /// Senders finish.
    Stopping,
    /// Recipients take all that is left.
    Emptying,
}

pub(super) struct Workload {
    phase: watch::Sender<Phase>,
    senders: JoinSet<()>,
    recipients: JoinSet<()>,
}

struct Worker {
    credentials: Credentials,
    options: Options,
    random: StdRng,
    history: History,
    phase: watch::Receiver<Phase>,
}

impl Workload {
    pub(super) async fn start(admin: &Client, options: &Options, seed: u64, history: &History) -> Self {
        let mut workload = Self {
            phase: watch::Sender::new(Phase::Working),
            senders: JoinSet::new(),
            recipients: JoinSet::new(),
        };
        let names: Vec<_> = RECIPIENTS.into_iter().chain(SENDERS).map(name).collect();
        admin.add_peers(&names, Profile::Service, Role::Member).await.expect("the peers are new");
        for (peer, place) in names.iter().zip(0..) {
            let invite = admin.invite(peer).await.expect("the peer exists");
            let worker = Worker {
                credentials: enrol(&invite, options).await.expect("the invite is good"),
                options: Options { timeout: Some(Duration::from_secs(3)), ..options.clone() },
                random: StdRng::seed_from_u64(seed.wrapping_mul(100).wrapping_add(place)),
                history: history.clone(),
                phase: workload.phase.subscribe(),
            };
            if SENDERS.contains(&peer.as_str()) {
                workload.senders.spawn(worker.send());
            } else {
                workload.recipients.spawn(worker.receive());
            }
        }
        workload
    }

    /// The cluster must be well again.
    pub(super) async fn finish(self) {
        self.phase.send_replace(Phase::Stopping);
        self.senders.join_all().await;
        self.phase.send_replace(Phase::Emptying);
        self.recipients.join_all().await;
    }
}

impl Worker {
    fn connect(&mut self) -> Client {
        self.credentials.relays.shuffle(&mut self.random);
        Client::start(self.credentials.clone(), self.options.clone()).expect("the credentials are sound")
    }

    async fn send(mut self) {
        let (client, recipients) = (self.connect(), RECIPIENTS.map(name));
        let (has_keys, mut next) = (client.name().as_str() == "keyed", [0; RECIPIENTS.len()]);
        while *self.phase.borrow() == Phase::Working {
            let mut sends = Vec::new();
            for _ in 0..self.random.random_range(1..16) {
                let place = self.random.random_range(0..recipients.len());
                let (to, number): (&Name, _) = (&recipients[place], next[place]);
                next[place] += 1;
                let body = body(number, if number % 23 == 0 { 20_000 } else { (number * 37 % 600) as usize });
                let mut message = waypost_client::Message::new(&body);
                if has_keys {
                    message = message.key(format!("k:{number}").parse().expect("a key"));
                }
                sends.push((place, number, client.send(to, message).await));
                if self.random.random_bool(0.3) {
                    sleep(Duration::from_millis(self.random.random_range(0..20))).await;
                }
            }
            for (place, number, pending) in sends {
                let outcome = pending.await;
                if has_keys && outcome.clone().into_result().is_err() {
                    next[place] = next[place].min(number);
                }
                let message = Message { from: client.name().clone(), to: recipients[place].clone(), number };
                self.history.record(Entry::Sent(message, outcome));
            }
            sleep(Duration::from_millis(self.random.random_range(0..120))).await;
        }
    }

    async fn receive(mut self) {
        if self.credentials.name.as_str() == "late" {
            self.phase.wait_for(|phase| *phase == Phase::Emptying).await.expect("the run goes on");
        }
        for receiver in 0.. {
            let is_last = *self.phase.borrow() == Phase::Emptying;
            let client = self.connect();
            let shift =
                Duration::from_millis(if is_last { 20_000 } else { self.random.random_range(500..8000) });
            if timeout_at(Instant::now() + shift, self.work(&client, receiver, is_last)).await == Ok(Some(()))
            {
                return;
            }
        }
    }

    /// Returns `Some` once the last receiver has emptied the outbox.
    async fn work(&mut self, client: &Client, number_of_receiver: u64, is_last: bool) -> Option<()> {
        let (mut receiver, mut unconfirmed) = (client.receive().await.ok()?, Vec::new());
        loop {
            let delivery =
                if is_last { receiver.next_ready().await.ok()? } else { Some(receiver.next().await.ok()?) };
            if let Some(delivery) = &delivery {
                self.history.record(Entry::Delivered {
                    message: Message {
                        from: delivery.from().clone(),
                        to: delivery.to().clone(),
                        number: number(delivery),
                    },
                    id: delivery.id(),
                    receiver: number_of_receiver,
                    redelivered: delivery.redelivered(),
                });
                if is_last || self.random.random_bool(0.95) {
                    delivery.ack();
                    unconfirmed.push(delivery.id());
                }
            } else if unconfirmed.is_empty() {
                return Some(());
            }
            if (delivery.is_none() || self.random.random_bool(0.1)) && client.confirm_acks().await.is_ok() {
                unconfirmed.drain(..).for_each(|id| self.history.record(Entry::Confirmed(id)));
            }
        }
    }
}
