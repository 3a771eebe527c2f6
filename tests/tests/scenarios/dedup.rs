//! Each message is stored once and in order, and its sender is told the truth.

use std::{ops::Range, time::Duration};

use waypost_client::{
    Client, Credentials, Lane, Message, Name, Options, Outcome, PeerEdit, Profile, Refusal, Role,
};
use waypost_tests::{Freezer, Oracle, Raw, Relay, body, name, numbers, ready, store};
use waypost_transport::frame::{Attempt, Batch, Incarnation, Kept, Rest};

fn batch(numbers: Range<u64>, attempt: Attempt) -> Batch {
    let (first, count) = (numbers.start, numbers.count() as u32);
    Batch {
        to: name("bob"),
        lane: Lane::Normal,
        first,
        count,
        oldest: 0,
        attempt,
        keys: Vec::new(),
        timing: Default::default(),
    }
}

async fn send_keyed(client: &Client, to: &Name, number: u64) -> Outcome {
    let key = format!("job:{number}").parse().unwrap();
    client.send(to, Message::new(&body(number, 8)).key(key)).await.await
}

fn impatient() -> Options {
    Options { timeout: Some(Duration::from_millis(300)), ..Options::default() }
}

async fn alice_and_bob(relay: &Relay) -> (Credentials, Client) {
    (relay.add("alice", Profile::Service, Role::Member).await, relay.peer("bob").await)
}

#[tokio::test]
async fn a_batch_resent_after_a_reconnect_and_a_power_cut_is_stored_once_and_told_the_same_places() {
    let mut relay = Relay::start().await;
    let ((alice, bob), run) = (alice_and_bob(&relay).await, Incarnation::random());
    let first = Raw::session(&relay, &alice, run).await.send(batch(0..3, Attempt::Fresh)).await;
    assert_eq!(first.kept, [Kept { count: 3, seq: 1, duplicate: false }]);
    assert_eq!(Raw::session(&relay, &alice, run).await.send(batch(0..3, Attempt::Unanswered)).await, first);

    relay.cut_power(0).await;
    relay.restart().await.unwrap();
    let overlapping = Raw::session(&relay, &alice, run).await.send(batch(1..5, Attempt::Unanswered)).await;
    assert_eq!((overlapping.kept[0], overlapping.rest), (Kept { count: 2, seq: 2, duplicate: false }, None));
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 5).await;
}

#[tokio::test]
async fn a_batch_is_not_stored_while_one_before_it_is_missing() {
    let relay = Relay::start().await;
    let (alice, bob) = alice_and_bob(&relay).await;
    let mut raw = Raw::session(&relay, &alice, Incarnation::random()).await;
    for (early, missing) in [(2..4, 0..2), (5..6, 4..5)] {
        let answer = raw.send(batch(early.clone(), Attempt::Fresh)).await;
        assert_eq!((answer.kept, answer.rest), (Vec::new(), Some(Rest::Gap)));
        for numbers in [missing, early] {
            assert_eq!(raw.send(batch(numbers, Attempt::Fresh)).await.rest, None);
        }
    }
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 6).await;
}

#[tokio::test]
async fn a_resend_that_the_relay_may_have_forgotten_is_neither_stored_nor_refused() {
    let relay = Relay::start().await;
    let (alice, bob) = alice_and_bob(&relay).await;
    let mut raw = Raw::session(&relay, &alice, Incarnation::random()).await;
    assert_eq!(raw.send(batch(0..1, Attempt::Stale)).await.rest, Some(Rest::Forgotten));
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 0).await;
}

#[tokio::test]
async fn a_send_without_an_answer_is_unknown_and_its_key_makes_the_retry_safe() {
    let freezer = Freezer::default();
    let relay = freezer.run(Relay::start()).await;
    let (alice, bob) = alice_and_bob(&relay).await;
    let hasty = Client::connect_with(alice.clone(), impatient()).await.unwrap();
    let mut receiver = bob.receive().await.unwrap();

    let frozen = freezer.freeze().await;
    assert_eq!(send_keyed(&hasty, bob.name(), 0).await, Outcome::Unknown);
    drop(frozen);
    let kept = receiver.next().await.unwrap();
    assert_eq!(send_keyed(&relay.connect(&alice).await, bob.name(), 0).await, Outcome::Duplicate(kept.id()));
    assert!(ready(&mut receiver).await.is_empty());
}

#[tokio::test]
async fn a_key_whose_first_send_was_refused_or_never_committed_is_stored_once_on_retry() {
    let mut relay = Relay::start().await;
    let credentials = relay.add("alice", Profile::Service, Role::Member).await;
    let (alice, to) = (relay.connect(&credentials).await, name("bob"));
    assert_eq!(send_keyed(&alice, &to, 0).await, Outcome::Refused(Refusal::UnknownRecipient));
    let bob = relay.peer("bob").await;

    // It reaches the relay, whose disk takes nothing more.
    let hasty = Client::connect_with(credentials.clone(), impatient()).await.unwrap();
    relay.disk.fail_from(0);
    assert_eq!(send_keyed(&hasty, &to, 1).await, Outcome::Unknown);
    relay.cut_power(0).await;

    let offline = Client::start(credentials, impatient()).unwrap();
    assert_eq!(send_keyed(&offline, &to, 2).await, Outcome::Refused(Refusal::Unavailable));
    relay.restart().await.unwrap();

    for number in 0..3 {
        let Outcome::Stored(id) = send_keyed(&alice, &to, number).await else { panic!("{number} is new") };
        assert_eq!(send_keyed(&alice, &to, number).await, Outcome::Duplicate(id));
    }
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 3).await;
}

#[tokio::test]
async fn a_full_outbox_still_knows_its_keys_and_does_not_remember_one_that_it_refused() {
    let relay = Relay::start().await;
    let (credentials, bob) = alice_and_bob(&relay).await;
    let cap = PeerEdit { max_messages: Some(1), ..PeerEdit::default() };
    relay.admin.edit_peer(bob.name(), cap).await.unwrap();
    let alice = relay.connect(&credentials).await;
    let id = send_keyed(&alice, bob.name(), 0).await.into_result().unwrap();

    let mut raw = Raw::session(&relay, &credentials, Incarnation::random()).await;
    let refused =
        raw.send(Batch { keys: vec!["job:1".parse().unwrap()], ..batch(0..1, Attempt::Fresh) }).await;
    assert_eq!(refused.rest, Some(Rest::Refused(Refusal::OutboxFull)));
    assert_eq!(send_keyed(&alice, bob.name(), 0).await, Outcome::Duplicate(id));

    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    oracle.take_all(&mut receiver, 1).await;
    assert!(matches!(send_keyed(&alice, bob.name(), 1).await, Outcome::Stored(_)));
    oracle.take_all(&mut receiver, 1).await;
}

#[tokio::test]
async fn a_key_belongs_to_one_sender_and_recipient_and_outlasts_its_message() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let id = send_keyed(&alice, bob.name(), 0).await.into_result().unwrap();
    assert!(matches!(send_keyed(&bob, bob.name(), 0).await, Outcome::Stored(_)));
    assert!(matches!(send_keyed(&alice, alice.name(), 0).await, Outcome::Stored(_)));
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 2).await;
    bob.confirm_acks().await.unwrap();

    relay.cut_power(0).await;
    relay.restart().await.unwrap();
    assert_eq!(send_keyed(&alice, bob.name(), 0).await, Outcome::Duplicate(id));
}

#[tokio::test]
async fn a_device_that_is_wiped_and_enrolled_again_is_not_taken_for_its_former_self() {
    let relay = Relay::start().await;
    let (before, bob) = (relay.add("meter", Profile::Device, Role::Member).await, relay.peer("bob").await);
    for credentials in [before, relay.enrol("meter").await] {
        store(&relay.connect(&credentials).await, bob.name(), 0..3, 8).await;
    }
    assert_eq!(numbers(&ready(&mut bob.receive().await.unwrap()).await), [0, 1, 2, 0, 1, 2]);
}
