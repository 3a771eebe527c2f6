//! On a full disk sends are refused, everything else works, and the relay recovers unaided.

use waypost_actors::{Settings, Size};
use waypost_client::{Client, Deferral, Pending, Receipt, Refusal, Status};
use waypost_storage::disk::Disk;
use waypost_tests::{
    Oracle, Relay, assert_stayed_connected, body, deferred, held, in_the_end, small_settings, store, stored,
    until,
};

const MIB: u64 = 1 << 20;
const LEN: usize = 16 << 10;

/// With a node budget that never binds, so that the free-space floor is what refuses.
async fn relay(segment: u64) -> Relay {
    let (segment, checkpoint, min_free) = (Size(segment), Size(4 * segment), Size(4 * segment));
    let node_bytes = Some(Size(1 << 40));
    Relay::start_with(Settings { segment, checkpoint, min_free, node_bytes, ..small_settings() }).await
}

/// Sends from `next` on until one is held, since the relay looks at the disk only now and then.
/// Returns that one and how many messages there are with it.
async fn send_until_held(from: &Client, to: &Client, next: u64) -> (Pending, u64) {
    let mut events = from.events();
    for number in next.. {
        let mut pending = from.send(to.name(), &body(number, 8)).await;
        tokio::select! {
            outcome = &mut pending => drop(outcome.into_result().unwrap()),
            () = deferred(&mut events, to.name(), Deferral::Refused(Refusal::RelayFull)) => {
                return (pending, number + 1);
            }
        }
        // Or these sends alone would use up the reserve that the test is about.
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    unreachable!("there are numbers enough")
}

/// A burst can use up segments this small faster than the relay replaces them.
async fn reserve_is_made(relay: &Relay) {
    let spares = || relay.disk.list().unwrap().iter().filter(|name| name.starts_with("spare-")).count();
    until("three spare segments", || spares() >= 3).await;
}

async fn requests_work(relay: &Relay, peer: &Client) {
    peer.set_status(Status { line: "the disk is full".into(), ..Status::default() }).await.unwrap();
    assert_eq!(relay.admin.peer(peer.name()).await.unwrap().status.line, "the disk is full");
    assert_eq!(relay.admin.purge(relay.admin.name()).await, Ok(0));
}

async fn space_comes_back(relay: &Relay) {
    until("the log to shrink", || relay.disk.used() < 6 * MIB).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_that_fills_its_disk_keeps_the_floor_and_takes_the_rest_as_it_is_read() {
    let relay = relay(MIB).await;
    relay.disk.set_capacity(16 * MIB);
    // The relay trusts a look at the disk for 100 ms, in which a quick machine sends more than fits.
    tokio::time::sleep(std::time::Duration::from_millis(150)).await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let events = bob.events();
    let flood = held(&alice, bob.name(), 0..1500, LEN, Refusal::RelayFull).await;
    requests_work(&relay, &alice).await;
    assert!(relay.stored_for("bob").await.bytes <= 12 * MIB);
    assert_eq!(flood.last().unwrap().outcome(), None);

    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    tokio::join!(stored(flood), oracle.take_all(&mut receiver, 1500));
    bob.confirm_acks().await.unwrap();
    space_comes_back(&relay).await;
    assert_stayed_connected(events);
}

#[tokio::test(flavor = "multi_thread")]
async fn when_others_fill_the_disk_reading_frees_enough_for_sends_to_resume() {
    let relay = relay(MIB).await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let ids = store(&alice, bob.name(), 0..1000, LEN).await;
    let events = bob.events();
    reserve_is_made(&relay).await;
    relay.disk.set_capacity(relay.disk.used());
    let (pending, count) = send_until_held(&alice, &bob, 1000).await;
    requests_work(&relay, &alice).await;

    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    in_the_end("every message", oracle.take_all(&mut receiver, count)).await;
    bob.confirm_acks().await.unwrap();
    assert_eq!(alice.receipt(&ids[999]).await, Ok(Receipt::Acknowledged));
    stored(vec![pending]).await;
    space_comes_back(&relay).await;
    assert_stayed_connected(events);
}

#[tokio::test(flavor = "multi_thread")]
async fn acknowledgements_that_write_more_than_the_reserve_are_confirmed_on_a_full_disk() {
    let relay = relay(4 * MIB).await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    store(&alice, bob.name(), 0..5000, 8).await;
    let events = bob.events();
    reserve_is_made(&relay).await;
    relay.disk.set_capacity(relay.disk.used());

    // Each takes a block of the log, and frees next to nothing.
    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    for _ in 0..5000 {
        oracle.take(&mut receiver, 1).await;
        bob.confirm_acks().await.unwrap();
    }
    assert_stayed_connected(events);
}

#[tokio::test(flavor = "multi_thread")]
async fn while_others_take_every_byte_that_is_freed_reading_works_and_sends_resume_once_they_stop() {
    let relay = relay(MIB).await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    store(&alice, bob.name(), 0..500, LEN).await;
    let events = bob.events();
    reserve_is_made(&relay).await;
    relay.disk.set_capacity(0);
    let (pending, count) = send_until_held(&alice, &bob, 500).await;

    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    oracle.take_all(&mut receiver, count - 1).await;
    bob.confirm_acks().await.unwrap();
    requests_work(&relay, &alice).await;
    assert_eq!(pending.outcome(), None);

    relay.disk.set_capacity(64 * MIB);
    stored(vec![pending]).await;
    oracle.take_all(&mut receiver, 1).await;
    space_comes_back(&relay).await;
    assert_stayed_connected(events);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_starts_on_a_full_disk_after_a_power_cut_and_delivers() {
    let mut relay = relay(MIB).await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    store(&alice, bob.name(), 0..500, LEN).await;
    reserve_is_made(&relay).await;
    relay.cut_power(1).await;
    relay.disk.set_capacity(relay.disk.used());
    relay.restart().await.unwrap();

    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 500).await;
    bob.confirm_acks().await.unwrap();
    store(&alice, bob.name(), 500..510, LEN).await;
}
