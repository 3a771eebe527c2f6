//! Past a window a send waits, says why, and keeps its place.

use std::time::Duration;

use futures_util::FutureExt;
use waypost_actors::Settings;
use waypost_client::{Deferral, Flow, Load, Options, Outcome, PeerEdit, Profile, Refusal};
use waypost_tests::{
    Oracle, Relay, body, deferred, held, in_the_end, queue, ready, small_settings, store, stored,
};

fn refusing() -> PeerEdit {
    PeerEdit { flow: Some(Flow::Refusing), ..PeerEdit::default() }
}

#[tokio::test]
async fn sends_past_either_window_of_the_client_are_deferred_with_the_reason_and_keep_their_order() {
    let relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    let cases = [
        ("count", Load::new(8, u64::MAX), Load::UNLIMITED, Deferral::PeerWindow),
        ("bytes", Load::new(u64::MAX, 1000), Load::UNLIMITED, Deferral::PeerWindow),
        ("all-count", Load::UNLIMITED, Load::new(8, u64::MAX), Deferral::AckCapacity),
        ("all-bytes", Load::UNLIMITED, Load::new(u64::MAX, 1000), Deferral::AckCapacity),
    ];
    for (sender, peer_window, ack_capacity, reason) in cases {
        let sender =
            relay.peer_with(sender, Options { peer_window, ack_capacity, ..Options::default() }).await;
        let mut events = sender.events();
        tokio::join!(deferred(&mut events, bob.name(), reason), store(&sender, bob.name(), 0..100, 100));
        // Larger than the byte windows.
        store(&sender, bob.name(), 100..102, 5000).await;
        oracle.take_all(&mut receiver, 102).await;
    }
}

#[tokio::test]
async fn sends_made_while_the_relay_is_down_are_deferred_as_offline_and_go_when_it_is_back() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let mut events = alice.events();
    relay.stop().await;
    let pending = queue(&alice, bob.name(), 0..100, 100).await;
    deferred(&mut events, bob.name(), Deferral::Offline).await;

    relay.restart().await.unwrap();
    stored(pending).await;
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 100).await;
}

#[tokio::test]
async fn a_stuck_destination_takes_a_bounded_part_of_the_client_and_holds_up_no_other() {
    let relay = Relay::start().await;
    let options = Options { ack_capacity: Load::new(64, 1 << 20), timeout: None, ..Options::default() };
    let alice = relay.peer_with("alice", options).await;
    let (stuck, bob) = (relay.peer("stuck").await, relay.peer("bob").await);
    relay.admin.edit_peer(stuck.name(), refusing()).await.unwrap();
    let mut pending = held(&alice, stuck.name(), 0..1, 100, Refusal::Paused).await;
    while let Some(queued) = alice.send(stuck.name(), &body(pending.len() as u64, 100)).now_or_never() {
        pending.push(queued);
        assert!(pending.len() <= 32, "one destination has more than half of the client");
    }

    in_the_end("the other destination", store(&alice, bob.name(), 0..500, 100)).await;
    assert!(pending.iter().all(|pending| pending.outcome().is_none()));

    relay.admin.edit_peer(stuck.name(), PeerEdit { flow: Some(Flow::Open), ..refusing() }).await.unwrap();
    let count = stored(pending).await.len() as u64;
    Oracle::default().take_all(&mut stuck.receive().await.unwrap(), count).await;
}

#[tokio::test]
async fn a_send_that_is_held_past_its_timeout_is_refused_with_the_relays_reason_and_not_kept() {
    let relay = Relay::start().await;
    let options = Options { timeout: Some(Duration::from_secs(2)), ..Options::default() };
    let (alice, bob) = (relay.peer_with("alice", options).await, relay.peer("bob").await);
    relay.admin.edit_peer(bob.name(), refusing()).await.unwrap();
    for pending in queue(&alice, bob.name(), 50..60, 100).await {
        assert_eq!(pending.await, Outcome::Refused(Refusal::Paused));
    }

    relay.admin.edit_peer(bob.name(), PeerEdit { flow: Some(Flow::Open), ..refusing() }).await.unwrap();
    store(&alice, bob.name(), 0..10, 100).await;
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 10).await;
}

#[tokio::test]
async fn an_ack_window_is_full_by_count_or_by_bytes_and_each_acknowledgement_lets_one_more_in() {
    let mut settings = small_settings();
    settings.service.window_bytes.0 = 10_500;
    let relay = Relay::start_with(settings).await;
    let alice = relay.peer("alice").await;
    let cases = [
        ("count", Profile::Device, 100, 16),
        ("bytes", Profile::Service, 1000, 10),
        ("one-large", Profile::Service, 20_000, 1),
    ];
    for (peer, profile, len, window) in cases {
        let peer = relay.member(peer, profile).await;
        store(&alice, peer.name(), 0..30, len).await;
        let (mut oracle, mut receiver) = (Oracle::default(), peer.receive().await.unwrap());
        let unacknowledged = ready(&mut receiver).await;
        unacknowledged.iter().for_each(|delivery| oracle.check(delivery));
        assert_eq!(unacknowledged.len(), window, "{peer:?}");

        unacknowledged.last().unwrap().ack();
        oracle.check(&receiver.next().await.unwrap());
        assert!(receiver.next_ready().await.unwrap().is_none());
    }
}

#[tokio::test]
async fn receivers_that_never_acknowledge_stay_under_the_ceiling_and_leave_room_for_one_that_does() {
    const CEILING: u64 = 1000;
    let relay = Relay::start_with(Settings { unacknowledged_messages: CEILING, ..small_settings() }).await;
    let alice = relay.peer("alice").await;
    let mut hoarders = Vec::new();
    for index in 0..30 {
        let hoarder = relay.peer(&format!("hoarder-{index}")).await;
        store(&alice, hoarder.name(), 0..CEILING, 8).await;
        let mut receiver = hoarder.receive().await.unwrap();
        ready(&mut receiver).await;
        hoarders.push(receiver);
    }
    assert!((CEILING / 2..=CEILING).contains(&relay.node().usage().unacknowledged.count));

    let bob = relay.peer("bob").await;
    store(&alice, bob.name(), 0..100, 8).await;
    let mut receiver = bob.receive().await.unwrap();
    in_the_end("a healthy receiver", Oracle::default().take_all(&mut receiver, 100)).await;
}
