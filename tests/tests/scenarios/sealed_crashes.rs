//! One story of sealed messages, told again with a power cut at each write of either side.

use std::collections::BTreeMap;

use waypost_client::{
    Seq,
    sealed::{Note, SealedError},
};
use waypost_storage::disk::Disk;
use waypost_tests::{Party, Relay, body, number};

struct Story {
    /// The sender and the recipient.
    parties: [Party; 2],
    /// Who loses power, and at which change to its disk.
    victim: usize,
    at: u64,
    crashed: bool,
    received: BTreeMap<Seq, u64>,
}

impl Story {
    /// Does `step`, and once more after a restart if the power goes.
    async fn run<T>(&mut self, step: impl AsyncFn(&Party, &Party) -> Result<T, SealedError>) -> T {
        let [ann, bob] = &self.parties;
        let done = step(ann, bob).await;
        let victim = &mut self.parties[self.victim];
        if self.crashed || victim.disk.changes() <= self.at {
            return done.unwrap();
        }
        self.crashed = true;
        victim.restart_on(victim.disk.cut_power(self.at)).await;
        let [ann, bob] = &self.parties;
        step(ann, bob).await.unwrap()
    }

    async fn send(&mut self, numbers: [u64; 2]) {
        let note = |number| Note { key: format!("n:{number}").parse().ok(), ..Note::new(body(number, 8)) };
        self.run(async |ann, bob| {
            let sent = ann.sealed.send(&ann.client, bob.client.name(), numbers.map(note).into()).await;
            assert!(
                sent.fault.is_some()
                    || sent.outcomes.into_iter().all(|outcome| outcome.into_result().is_ok())
            );
            sent.fault.map_or(Ok(()), Err)
        })
        .await;
    }

    /// Only what is read after the last restart counts, so a crash after opening must lose nothing.
    async fn receive(&mut self) {
        let deliveries = self.run(async |_, bob| bob.receive(false).await).await;
        self.received.extend(deliveries.iter().map(|delivery| (delivery.seq(), number(delivery))));
        deliveries.iter().for_each(|delivery| delivery.ack());
        assert!(self.run(async |_, bob| bob.receive(true).await).await.is_empty());
    }

    async fn tell(&mut self) {
        self.run(async |_, bob| bob.sealed.publish(&bob.client).await).await;
        self.send([0, 1]).await;
        self.receive().await;
        self.send([2, 3]).await;
        self.receive().await;
        let [ann, bob] = &self.parties;
        assert_eq!((ann.contact(bob).await.sealed, bob.contact(ann).await.failed), (4, 0), "at {}", self.at);

        self.send([4, 5]).await;
        self.run(async |ann, bob| {
            bob.disk.remove(&format!("peer+{}+inbound", ann.client.name())).ok();
            Ok(())
        })
        .await;
        self.receive().await;
        self.send([6, 7]).await;
        self.receive().await;
        assert_eq!(Vec::from_iter(self.received.values().copied()), Vec::from_iter(0..8), "at {}", self.at);
    }
}

async fn crash_at_every_write(victim: usize) {
    let relay = Relay::start().await;
    for write in 0.. {
        let party = async |name| Party::new(relay.peer(&format!("{name}{write}")).await).await;
        let parties: [Party; 2] = tokio::join!(party("ann"), party("bob")).into();
        let at = parties[victim].disk.changes() + write;
        parties[victim].disk.fail_from(at);
        let mut story = Story { parties, victim, at, crashed: false, received: BTreeMap::new() };
        story.tell().await;
        if !story.crashed {
            return assert!(write > 50, "the story has only {write} writes");
        }
    }
}

#[tokio::test]
async fn a_sender_that_loses_power_at_any_write_repeats_no_generation_and_loses_nothing() {
    crash_at_every_write(0).await;
}

#[tokio::test]
async fn a_recipient_that_loses_power_at_any_write_loses_nothing() {
    crash_at_every_write(1).await;
}
