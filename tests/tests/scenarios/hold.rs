//! One receiver per name: who gets the outbox, and what the next one is told.

use futures_util::FutureExt;
use waypost_client::{Claim, Client, Delivery, Error, HoldEnd, Profile, ReceiveOptions, Role};
use waypost_tests::{Freezer, Oracle, Relay, in_the_end, name, number, numbers, ready, store};

const SUPERSEDED: Error = Error::HoldEnded(HoldEnd::Superseded);

fn claiming(claim: Claim) -> ReceiveOptions {
    ReceiveOptions { claim, limit: None }
}

fn at_most(limit: u64) -> ReceiveOptions {
    ReceiveOptions { limit: Some(limit), ..ReceiveOptions::default() }
}

fn marks(deliveries: &[Delivery]) -> Vec<(u64, bool)> {
    deliveries.iter().map(|delivery| (number(delivery), delivery.redelivered())).collect()
}

/// Two programs that run as bob.
async fn two_bobs(relay: &Relay) -> (Client, Client) {
    let credentials = relay.add("bob", Profile::Service, Role::Member).await;
    (relay.connect(&credentials).await, relay.connect(&credentials).await)
}

#[tokio::test]
async fn the_newest_receiver_wins_and_gets_what_the_older_left_unacknowledged() {
    let relay = Relay::start().await;
    let (old, new) = two_bobs(&relay).await;
    store(&relay.admin, old.name(), 0..3, 8).await;
    let mut older = old.receive().await.unwrap();
    let first = ready(&mut older).await;
    assert_eq!(marks(&first), [(0, false), (1, false), (2, false)]);
    first[1].ack();
    old.confirm_acks().await.unwrap();

    let mut newer = new.receive().await.unwrap();
    store(&relay.admin, old.name(), 3..4, 8).await;
    assert_eq!(older.next().await.unwrap_err(), SUPERSEDED);
    assert_eq!(marks(&ready(&mut newer).await), [(0, true), (2, true), (3, false)]);
}

#[tokio::test]
async fn a_polite_receiver_is_turned_away_only_while_another_is_connected() {
    let relay = Relay::start().await;
    let (first, second) = two_bobs(&relay).await;
    let mut holder = first.receive().await.unwrap();
    assert_eq!(first.receive().await.unwrap_err(), Error::AlreadyReceiving);
    let refused = second.receive_with(claiming(Claim::IfFree)).await;
    assert_eq!(refused.unwrap_err(), Error::HoldEnded(HoldEnd::Busy));
    store(&relay.admin, first.name(), 0..1, 8).await;
    assert_eq!(numbers(&ready(&mut holder).await), [0]);

    drop(holder);
    // Its reply shows that the relay has read the release, which went first.
    first.blocks(first.name()).await.unwrap();
    let mut successor = second.receive_with(claiming(Claim::IfFree)).await.unwrap();
    assert_eq!(marks(&ready(&mut successor).await), [(0, true)]);
}

#[tokio::test]
async fn a_standby_gets_nothing_until_the_holder_has_gone_and_then_carries_on() {
    let relay = Relay::start().await;
    let (first, second) = two_bobs(&relay).await;
    let mut holder = first.receive().await.unwrap();
    let mut standby = Box::pin(second.receive_with(claiming(Claim::Standby)));
    assert!(standby.as_mut().now_or_never().is_none());
    second.blocks(second.name()).await.unwrap();

    store(&relay.admin, first.name(), 0..2, 8).await;
    let had = ready(&mut holder).await;
    assert_eq!(numbers(&had), [0, 1]);
    assert!(standby.as_mut().now_or_never().is_none());
    had[0].ack();
    first.close().await.unwrap();

    let mut successor = in_the_end("the standby's turn", standby).await.unwrap();
    assert_eq!(marks(&ready(&mut successor).await), [(1, true)]);
}

#[tokio::test]
async fn a_receiver_that_was_superseded_while_away_cannot_resume_even_after_a_restart() {
    let (mut relay, freezer) = (Relay::start().await, Freezer::default());
    let credentials = relay.add("bob", Profile::Service, Role::Member).await;
    let laptop = freezer.run(Client::connect(credentials.clone())).await.unwrap();
    let mut older = laptop.receive().await.unwrap();

    let asleep = freezer.freeze().await;
    relay.admin.kick(laptop.name()).await.unwrap();
    let desktop = relay.connect(&credentials).await;
    desktop.receive().await.unwrap();
    desktop.close().await.unwrap();
    store(&relay.admin, laptop.name(), 0..1, 8).await;
    relay.cut_power(0).await;
    relay.restart().await.unwrap();

    drop(asleep);
    assert_eq!(older.next().await.unwrap_err(), SUPERSEDED);
}

#[tokio::test]
async fn a_receiver_sees_each_message_once_across_a_reconnect() {
    let relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    let mut receiver = bob.receive().await.unwrap();
    for round in 0..3 {
        store(&relay.admin, bob.name(), round..round + 1, 8).await;
        assert_eq!(number(&receiver.next().await.unwrap()), round);
        assert_eq!(relay.admin.kick(bob.name()).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn a_limit_leaves_the_rest_unmarked_for_the_next_receiver() {
    let relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    store(&relay.admin, bob.name(), 0..4, 8).await;
    assert!(ready(&mut bob.receive_with(at_most(0)).await.unwrap()).await.is_empty());
    assert_eq!(numbers(&ready(&mut bob.receive_with(at_most(2)).await.unwrap()).await), [0, 1]);
    let rest = ready(&mut bob.receive().await.unwrap()).await;
    assert_eq!(marks(&rest), [(0, true), (1, true), (2, false), (3, false)]);
}

#[tokio::test]
async fn a_limit_holds_across_a_reconnect() {
    let mut relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive_with(at_most(3)).await.unwrap());
    store(&relay.admin, bob.name(), 0..2, 8).await;
    oracle.take_all(&mut receiver, 2).await;
    relay.stop().await;
    relay.restart().await.unwrap();

    store(&relay.admin, bob.name(), 2..8, 8).await;
    oracle.take_all(&mut receiver, 1).await;
    drop(receiver);
    oracle.take_all(&mut bob.receive().await.unwrap(), 5).await;
}

#[tokio::test]
async fn asking_what_is_ready_misses_nothing_that_was_stored_before() {
    let relay = Relay::start().await;
    let mut receiver = relay.peer("bob").await.receive().await.unwrap();
    for round in 0..20 {
        assert!(ready(&mut receiver).await.is_empty());
        store(&relay.admin, &name("bob"), round..round + 1, 100_000).await;
        assert_eq!(numbers(&ready(&mut receiver).await), [round]);
    }
}

#[tokio::test]
async fn asking_what_is_ready_is_answered_across_a_reconnect() {
    let mut relay = Relay::start().await;
    let mut receiver = relay.peer("bob").await.receive().await.unwrap();
    relay.stop().await;
    let (found, restarted) = tokio::join!(ready(&mut receiver), relay.restart());
    restarted.unwrap();
    assert!(found.is_empty());
}

#[tokio::test]
async fn after_a_crash_a_standby_that_is_back_first_waits_a_while_for_the_holder() {
    let (mut relay, freezer) = (Relay::start().await, Freezer::default());
    let credentials = relay.add("bob", Profile::Service, Role::Member).await;
    let first = freezer.run(Client::connect(credentials.clone())).await.unwrap();
    let mut holder = first.receive().await.unwrap();
    let asleep = freezer.freeze().await;
    relay.cut_power(0).await;
    relay.restart().await.unwrap();

    let second = relay.connect(&credentials).await;
    let mut standby = Box::pin(second.receive_with(claiming(Claim::Standby)));
    assert!(standby.as_mut().now_or_never().is_none());
    store(&second, first.name(), 0..1, 8).await;
    second.blocks(second.name()).await.unwrap();
    assert!(standby.as_mut().now_or_never().is_none());

    let mut successor = in_the_end("the standby's turn", standby).await.unwrap();
    assert_eq!(numbers(&ready(&mut successor).await), [0]);
    drop(asleep);
    assert_eq!(holder.next().await.unwrap_err(), SUPERSEDED);
}
