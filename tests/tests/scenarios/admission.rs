//! A full outbox or node refuses whoever fills it, evicts nothing, and says when it has room.

use futures_util::{StreamExt, future::join_all, stream};
use waypost_actors::{Settings, Size};
use waypost_client::{Client, Event, Options, Outcome, PeerEdit, Profile, Refusal, Role};
use waypost_tests::{Oracle, Relay, held, in_the_end, name, small_settings, store, stored};

#[tokio::test]
async fn sends_past_an_outbox_cap_are_held_and_resume_by_themselves_as_the_recipient_reads() {
    let relay = Relay::start().await;
    let alice = relay.peer("alice").await;
    let caps = [
        ("count", PeerEdit { max_messages: Some(100), ..PeerEdit::default() }),
        ("bytes", PeerEdit { max_bytes: Some(100_000), ..PeerEdit::default() }),
    ];
    for (peer, cap) in caps {
        let recipient = relay.peer(peer).await;
        relay.admin.edit_peer(recipient.name(), cap).await.unwrap();
        let pending = held(&alice, recipient.name(), 0..1000, 1000, Refusal::OutboxFull).await;
        assert!(relay.stored_for(peer).await.count <= 100);
        assert_eq!(pending[100].outcome(), None);

        let (mut oracle, mut receiver) = (Oracle::default(), recipient.receive().await.unwrap());
        tokio::join!(stored(pending), oracle.take_all(&mut receiver, 1000));
    }
}

#[tokio::test]
async fn held_sends_resume_when_the_cap_is_raised_or_the_outbox_purged_even_after_a_reconnect() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let cap = |count| PeerEdit { max_messages: Some(count), ..PeerEdit::default() };
    relay.admin.edit_peer(bob.name(), cap(10)).await.unwrap();
    let pending = held(&alice, bob.name(), 0..60, 100, Refusal::OutboxFull).await;
    relay.bounce(&alice).await;
    relay.admin.edit_peer(bob.name(), cap(100)).await.unwrap();
    stored(pending).await;

    let pending = held(&alice, bob.name(), 60..100, 100, Refusal::OutboxFull).await;
    let purged = relay.admin.purge(bob.name()).await.unwrap();
    stored(pending).await;
    assert_eq!(purged + relay.stored_for("bob").await.count, 100);
}

#[tokio::test]
async fn a_message_that_its_outbox_could_never_hold_is_refused_for_good() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    relay
        .admin
        .edit_peer(bob.name(), PeerEdit { max_bytes: Some(1000), ..PeerEdit::default() })
        .await
        .unwrap();
    assert_eq!(alice.send(bob.name(), &[0; 2000]).await.await, Outcome::Refused(Refusal::TooLarge));
    store(&alice, bob.name(), 0..1, 500).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn flooding_an_offline_peer_with_large_messages_refuses_only_sends_to_it_and_evicts_nothing() {
    const BUDGET: u64 = 16 << 20;
    let relay = Relay::start_with(Settings { node_bytes: Some(Size(BUDGET)), ..small_settings() }).await;
    let (alice, bob, early) = (relay.peer("alice").await, relay.peer("bob").await, relay.peer("early").await);
    let offline = relay.add("offline", Profile::Service, Role::Member).await;
    store(&alice, early.name(), 0..100, 1000).await;
    let flood = held(&alice, &offline.name, 0..24, 1 << 20, Refusal::RelayFull).await;

    // The flooder's other messages too, and more of them than the node could hold at once.
    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    let mut events = alice.events();
    for round in 0..40 {
        store(&alice, bob.name(), round * 8..round * 8 + 8, 64 << 10).await;
        oracle.take(&mut receiver, 8).await;
        bob.confirm_acks().await.unwrap();
    }
    while let Ok(event) = events.try_recv() {
        assert!(!matches!(&event, Event::Deferred { to, .. } if to == bob.name()), "{event:?}");
    }
    assert!((BUDGET / 2..BUDGET).contains(&relay.stored_for("offline").await.bytes));
    assert_eq!(flood.last().unwrap().outcome(), None);

    Oracle::default().take_all(&mut early.receive().await.unwrap(), 100).await;
    let (mut oracle, mut receiver) =
        (Oracle::default(), relay.connect(&offline).await.receive().await.unwrap());
    tokio::join!(stored(flood), oracle.take_all(&mut receiver, 24));
}

#[tokio::test]
async fn a_send_held_by_the_node_budget_resumes_when_another_outbox_shrinks() {
    let relay = Relay::start_with(Settings { node_bytes: Some(Size(4 << 20)), ..small_settings() }).await;
    let (alice, bob, carol) = (relay.peer("alice").await, relay.peer("bob").await, relay.peer("carol").await);
    store(&alice, bob.name(), 0..40, 64 << 10).await;
    let pending = held(&alice, carol.name(), 0..40, 64 << 10, Refusal::RelayFull).await;

    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 40).await;
    stored(pending).await;
    Oracle::default().take_all(&mut carol.receive().await.unwrap(), 40).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn when_one_of_500_devices_floods_their_backend_only_it_is_refused() {
    // What the 499 send fits the fifth of it that is kept for light senders.
    const CAP: u64 = 20_000;
    let relay = Relay::start_with(Settings { outbox_messages: CAP, ..small_settings() }).await;
    let backend = relay.peer("backend").await;
    let names: Vec<_> = (0..500).map(|index| name(&format!("device-{index}"))).collect();
    relay.admin.add_peers(&names, Profile::Device, Role::Member).await.unwrap();
    let connect = |device| {
        let options = Options { acting_as: Some(device), timeout: None, ..relay.options.clone() };
        Client::connect_with(relay.node().admin().clone(), options)
    };
    let devices: Vec<_> = stream::iter(names).map(connect).buffered(16).map(Result::unwrap).collect().await;
    let (flooder, others) = devices.split_first().unwrap();
    let flood = held(flooder, backend.name(), 0..CAP, 50, Refusal::OutboxFull).await;

    join_all(others.iter().map(async |device| {
        let mut events = device.events();
        store(device, backend.name(), 0..5, 50).await;
        while let Ok(event) = events.try_recv() {
            assert!(!matches!(event, Event::Deferred { .. }), "{device:?} was told {event:?}");
        }
    }))
    .await;
    assert!(relay.stored_for("backend").await.count <= CAP);

    let (mut oracle, mut receiver) = (Oracle::default(), backend.receive().await.unwrap());
    let all = in_the_end("every message", oracle.take_all(&mut receiver, CAP + 499 * 5));
    tokio::join!(stored(flood), all);
}
