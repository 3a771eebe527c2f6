//! The volume test, sealed.

use tokio::time::{Instant, sleep_until};
use waypost_client::{Outcome, sealed::Note};
use waypost_tests::{Oracle, Party, body, sim::Shape};

use crate::{
    volume::{MESSAGES, PACE, disturb, length},
    world::{World, seconds, within},
};

/// Offers five messages a second. What falls due during a send goes with the next.
async fn send(from: &Party, to: &Party) {
    let start = Instant::now();
    let (due, mut next) = (|number: u64| start + PACE * number as u32, 0);
    while next < MESSAGES {
        sleep_until(due(next)).await;
        let numbers = (next..MESSAGES).take_while(|number| due(*number) <= Instant::now());
        let notes: Vec<_> = numbers.map(|number| Note::new(body(number, length(number)))).collect();
        next += notes.len() as u64;
        let sent = from.sealed.send(&from.client, to.client.name(), notes).await;
        assert!(sent.outcomes.iter().all(|outcome| matches!(outcome, Outcome::Stored(_))), "{sent:?}");
    }
}

async fn receive(party: &Party) {
    let (mut receiver, mut oracle) = (party.sealed.receive(&party.client).await.unwrap(), Oracle::default());
    for number in 0..MESSAGES {
        let delivery = receiver.next().await.unwrap();
        oracle.check(&delivery);
        assert!(delivery.was_sealed() && delivery.body().len() == length(number));
        delivery.ack();
    }
    assert!(receiver.next_ready().await.unwrap().is_none());
    receiver.close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_sealed_messages_open_and_take_one_generation_each() {
    let world = World::start().await;
    let peers =
        [world.patient_device("ann", Shape::BAD).await, world.patient_device("bob", Shape::BAD).await];
    let ann = Party::published(peers[0].client.clone()).await;
    let bob = Party::published(peers[1].client.clone()).await;
    let faults = disturb(&world, peers.each_ref().map(|peer| peer.host.clone()));
    let all =
        async { tokio::join!(send(&ann, &bob), send(&bob, &ann), receive(&ann), receive(&bob), faults) };
    let (_, took) = within(seconds(3200), "the exchange", all).await;
    for (party, other, peer) in [(&ann, &bob, &peers[0]), (&bob, &ann, &peers[1])] {
        let (contact, transmitted) = (party.contact(other).await, peer.client.traffic().sent.count);
        println!("sealed volume: done after {took:.0?}, {transmitted} transmitted\n  {contact:?}");
        assert_eq!((contact.sealed, contact.opened), (MESSAGES, MESSAGES));
        assert_eq!((contact.failed, contact.resealed, contact.lost), (0, 0, 0));
    }
}
