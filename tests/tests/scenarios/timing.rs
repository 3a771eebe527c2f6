//! Delays, and times to live.

use std::time::Duration;

use tokio::time::sleep;
use waypost_actors::Settings;
use waypost_client::{Load, Message, Reason, Receipt, Timestamp};
use waypost_tests::{
    Relay, body, dead_letters, in_the_end, number, numbers, ready, small_settings, store, store_one, stored,
};

const HOUR: Duration = Duration::from_secs(3600);
const MOMENT: Duration = Duration::from_millis(200);

fn with_window(messages: u64) -> Settings {
    let mut settings = small_settings();
    settings.service.window_messages = messages;
    settings
}

#[tokio::test]
async fn delayed_messages_take_no_slot_and_come_in_their_time_under_their_own_ids() {
    let relay = Relay::start_with(with_window(2)).await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let mut ids = Vec::new();
    for (number, delay) in [(0, HOUR), (1, HOUR), (2, MOMENT)] {
        ids.push(store_one(&alice, bob.name(), Message::new(&body(number, 8)).delay(delay)).await);
    }
    let mut receiver = bob.receive().await.unwrap();
    let late = in_the_end("the short delay", receiver.next()).await.unwrap();
    assert_eq!((late.id(), late.redelivered()), (ids[2].clone(), false));
    assert!(Timestamp::now() >= late.sent_at().plus(MOMENT));

    store(&alice, bob.name(), 3..5, 8).await;
    assert_eq!(numbers(&ready(&mut receiver).await), [3]);
    late.ack();
    assert_eq!(numbers(&ready(&mut receiver).await), [4]);
}

#[tokio::test]
async fn a_message_that_was_passed_comes_once_across_reconnects_and_frees_its_own_slot() {
    let relay = Relay::start_with(with_window(3)).await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let mut receiver = bob.receive().await.unwrap();
    let late = alice.send(bob.name(), Message::new(&body(0, 8)).delay(5 * MOMENT)).await;
    store(&alice, bob.name(), 1..3, 8).await;
    let late = stored(vec![late]).await.remove(0);
    let mut got = vec![receiver.next().await.unwrap()];
    relay.bounce(&bob).await;
    while got.len() < 3 {
        got.push(in_the_end("the others", receiver.next()).await.unwrap());
    }
    got.sort_by_key(number);
    assert_eq!((numbers(&got), got[0].id()), (vec![0, 1, 2], late));

    store(&alice, bob.name(), 3..5, 8).await;
    got[0].ack();
    assert_eq!(numbers(&ready(&mut receiver).await), [3]);
    relay.bounce(&bob).await;
    assert!(ready(&mut receiver).await.is_empty());
}

#[tokio::test]
async fn a_delay_outlasts_a_power_cut() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    store_one(&alice, bob.name(), Message::new(&body(0, 8)).delay(HOUR)).await;
    store_one(&alice, bob.name(), Message::new(&body(1, 8)).delay(MOMENT)).await;
    relay.cut_power(1).await;
    relay.restart().await.unwrap();
    let mut receiver = bob.receive().await.unwrap();
    assert_eq!(number(&in_the_end("the short delay", receiver.next()).await.unwrap()), 1);
    assert!(ready(&mut receiver).await.is_empty());
}

#[tokio::test]
async fn expiry_in_flight_frees_the_window_and_the_late_acknowledgement_is_harmless() {
    let relay = Relay::start_with(with_window(1)).await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let mut receiver = bob.receive().await.unwrap();
    // On a busy machine a short one may expire before it is delivered.
    let mut ttl = MOMENT;
    let doomed = loop {
        let id = store_one(&alice, bob.name(), Message::new("doomed").ttl(ttl)).await;
        tokio::select! {
            biased;
            delivery = receiver.next() => break delivery.unwrap(),
            _ = alice.receipt(&id) => ttl *= 2,
        }
    };
    store(&alice, bob.name(), 0..2, 8).await;
    let next = in_the_end("the slot", receiver.next()).await.unwrap();
    assert_eq!(number(&next), 0);

    doomed.ack();
    bob.confirm_acks().await.unwrap();
    assert!(ready(&mut receiver).await.is_empty());
    assert_eq!(alice.receipt(&doomed.id()).await, Ok(Receipt::Expired));
    let dead = dead_letters(&bob, bob.name()).await.pop().unwrap();
    assert_eq!((dead.id, dead.death.reason), (doomed.id(), Reason::Expired));
    assert_eq!(dead.body.unwrap(), "doomed");
}

#[tokio::test]
async fn what_leaves_the_outbox_while_it_waits_in_the_client_is_not_yielded() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let ids = store(&alice, bob.name(), 0..4, 8).await;
    let mut receiver = bob.receive().await.unwrap();
    let doomed = store_one(&alice, bob.name(), Message::new(&body(4, 8)).ttl(MOMENT)).await;
    store(&alice, bob.name(), 5..6, 8).await;
    assert_eq!(alice.cancel(&ids[1]).await, Ok(true));
    assert_eq!(alice.receipt(&doomed).await, Ok(Receipt::Expired));
    // The reply follows the word of both.
    bob.blocks(bob.name()).await.unwrap();
    assert_eq!(numbers(&ready(&mut receiver).await), [0, 2, 3, 5]);
}

#[tokio::test]
async fn a_long_backlog_expires_after_a_restart_though_its_outbox_never_runs() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    relay.admin.set_flow(waypost_client::Flow::Held).await.unwrap();
    // Each differs from the one before, so each is a run, and they fill several pages.
    let mut pending = Vec::new();
    for number in 0..300 {
        let ttl = if number % 3 == 0 { HOUR } else { MOMENT + Duration::from_millis(300 - number) };
        pending.push(alice.send(bob.name(), Message::new(&body(number, 100)).ttl(ttl)).await);
    }
    stored(pending).await;
    relay.stop().await;
    relay.restart().await.unwrap();
    in_the_end("expiry", async {
        while relay.stored_for("bob").await.count > 100 {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
    assert_eq!(relay.stored_for("bob").await, Load::new(100, 100 * 104));
    assert!(relay.node().actors().iter().all(|actor| actor.path() != "outbox/bob"));

    let bodies: Vec<_> =
        dead_letters(&bob, bob.name()).await.into_iter().map(|dead| dead.body.unwrap()).collect();
    assert_eq!(
        bodies,
        (0..300).filter(|number| number % 3 != 0).map(|number| body(number, 100)).collect::<Vec<_>>()
    );
    relay.admin.set_flow(waypost_client::Flow::Open).await.unwrap();
    let left = ready(&mut bob.receive().await.unwrap()).await;
    assert_eq!(numbers(&left), (0..300).step_by(3).collect::<Vec<_>>());
}
