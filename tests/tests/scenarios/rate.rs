//! Profiles: whom a peer may send to, and how fast.

use std::time::{Duration, Instant};

use waypost_client::{
    Client, Denial, Error, Outcome, PeerEdit, Profile, Rate, Refusal, Role, Status, Throttle,
};
use waypost_tests::{Oracle, Relay, held, store, stored};

/// A burst, and then nothing for as long as a test lasts.
fn only(burst: u32) -> Throttle {
    Throttle::Limited(Rate::new(burst, 0.001).unwrap())
}

async fn throttle(relay: &Relay, peer: &Client, throttle: Throttle) {
    let edit = PeerEdit { throttle: Some(throttle), ..PeerEdit::default() };
    relay.admin.edit_peer(peer.name(), edit).await.unwrap();
}

#[tokio::test]
async fn each_profile_sends_only_to_the_profiles_that_it_may() {
    use Profile::{Agent, Device, Service};
    let relay = Relay::start().await;
    let mut peers = Vec::new();
    for profile in [Service, Agent, Device] {
        peers.push((profile, relay.member(&profile.to_string(), profile).await));
    }
    let forbidden = [(Agent, Device), (Device, Agent), (Device, Device)];
    let operator = relay.connect(&relay.add("operator", Device, Role::Operator).await).await;
    for (to, recipient) in &peers {
        for (from, sender) in &peers {
            match sender.send(recipient.name(), "hello").await.await {
                Outcome::Stored(_) if !forbidden.contains(&(*from, *to)) => {}
                Outcome::Refused(Refusal::Forbidden) if forbidden.contains(&(*from, *to)) => {}
                outcome => panic!("{from} to {to}: {outcome:?}"),
            }
        }
        store(&operator, recipient.name(), 0..1, 8).await;
    }
}

#[tokio::test]
async fn an_agent_gets_its_burst_and_then_no_more_than_its_rate() {
    let relay = Relay::start().await;
    let (agent, bob) = (relay.member("agent", Profile::Agent).await, relay.peer("bob").await);
    let start = Instant::now();
    store(&agent, bob.name(), 0..12, 100).await;
    assert!(start.elapsed() >= Duration::from_secs(1), "two messages past the burst, at two a second");
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 12).await;
}

#[tokio::test]
async fn a_new_rate_frees_a_sender_that_is_already_waiting() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    relay.admin.set_throttle(Profile::Service, only(5)).await.unwrap();
    store(&alice, bob.name(), 0..5, 100).await;
    let pending = held(&alice, bob.name(), 5..50, 100, Refusal::RateLimited).await;
    assert_eq!(relay.stored_for("bob").await.count, 5);
    // A peer's own rate beats its profile's.
    throttle(&relay, &alice, Throttle::Limited(Rate::new(5, 1000.0).unwrap())).await;
    stored(pending).await;

    throttle(&relay, &alice, Throttle::Default).await;
    let pending = held(&alice, bob.name(), 50..100, 100, Refusal::RateLimited).await;
    relay.admin.set_throttle(Profile::Service, Throttle::Unlimited).await.unwrap();
    stored(pending).await;
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 100).await;
}

#[tokio::test]
async fn a_bucket_is_shared_by_all_recipients_and_no_new_connection_refills_it() {
    let mut relay = Relay::start().await;
    let credentials = relay.add("alice", Profile::Service, Role::Member).await;
    let (alice, bob, carol) =
        (relay.connect(&credentials).await, relay.peer("bob").await, relay.peer("carol").await);
    throttle(&relay, &alice, only(5)).await;
    store(&alice, bob.name(), 0..5, 100).await;
    relay.bounce(&alice).await;
    let first = held(&alice, carol.name(), 0..1, 100, Refusal::RateLimited).await;
    let again = relay.connect(&credentials).await;
    let second = held(&again, bob.name(), 5..6, 100, Refusal::RateLimited).await;

    // A restart forgets what was spent, and keeps the rate.
    relay.stop().await;
    relay.restart().await.unwrap();
    stored(first).await;
    stored(second).await;
    held(&alice, bob.name(), 6..12, 100, Refusal::RateLimited).await;
}

#[tokio::test]
async fn statuses_and_sends_spend_separate_buckets_and_rate_changes_only_the_second() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    throttle(&relay, &alice, only(2)).await;
    store(&alice, bob.name(), 0..1, 100).await;
    let statuses_until_refused = async || {
        for accepted in 0..1000 {
            if let Err(error) = alice.set_status(Status::default()).await {
                assert_eq!(error, Error::Denied(Denial::RateLimited));
                return accepted;
            }
        }
        panic!("statuses have no limit");
    };
    assert!(statuses_until_refused().await >= 30);
    store(&alice, bob.name(), 1..2, 100).await;

    throttle(&relay, &alice, Throttle::Unlimited).await;
    assert!(statuses_until_refused().await < 30);
}
