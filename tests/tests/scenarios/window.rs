//! The ack window: never past its limit, and freed by exactly what settles a message.

use std::time::Duration;

use waypost_actors::{Settings, Size};
use waypost_client::{Delivery, Lane, Load, Profile, Role};
use waypost_tests::{Oracle, Raw, Relay, frame, numbers, ready, small_settings, store, until};
use waypost_transport::{
    frame::{ClientFrame, Incarnation, RelayFrame},
    message::record_size,
};

fn with_window(messages: u64, bytes: u64) -> Settings {
    let mut settings = small_settings();
    (settings.service.window_messages, settings.service.window_bytes) = (messages, Size(bytes));
    settings
}

async fn holds(relay: &Relay, count: u64, len: usize) {
    let load = Load::new(count, count * record_size(0, len) as u64);
    until("the windows to hold what is unacknowledged", || relay.node().usage().unacknowledged == load).await;
}

#[tokio::test]
async fn acknowledgements_withheld_through_several_timeouts_stop_delivery_at_the_limit_and_then_it_drains() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let mut settings = with_window(8, 5000);
    let service = &mut settings.service;
    (service.stall, service.silence, service.heartbeat) = (TIMEOUT, TIMEOUT, TIMEOUT / 10);
    let relay = Relay::start_with(settings).await;

    // Bounded by count, by bytes, and by one message that is larger than the window.
    let withhold = async |peer, len, fitting: usize| {
        let client = relay.peer(peer).await;
        store(&relay.admin, client.name(), 0..50, len).await;
        let (mut oracle, mut receiver) = (Oracle::default(), client.receive().await.unwrap());
        let mut held = ready(&mut receiver).await;
        assert_eq!(held.len(), fitting, "{peer}");
        let more = tokio::time::timeout(3 * TIMEOUT, receiver.next()).await;
        assert!(more.is_err(), "{more:?} is past the window");

        // Each acknowledgement lets exactly one more in.
        for left in (0..50).rev() {
            let oldest = held.remove(0);
            oracle.check(&oldest);
            oldest.ack();
            held.extend(ready(&mut receiver).await);
            assert_eq!(held.len(), fitting.min(left), "{peer}");
        }
    };
    tokio::join!(withhold("small", 8, 8), withhold("medium", 1500, 3), withhold("large", 20_000, 1));
    holds(&relay, 0, 0).await;
}

#[tokio::test]
async fn an_old_acknowledgement_replayed_after_a_reconnect_settles_only_its_own_message() {
    let relay = Relay::start_with(with_window(2, 5000)).await;
    let credentials = relay.add("bob", Profile::Service, Role::Member).await;
    let bob = relay.connect(&credentials).await;
    store(&relay.admin, bob.name(), 0..5, 8).await;
    let mut receiver = bob.receive().await.unwrap();
    let old = ready(&mut receiver).await.remove(0);
    old.ack();
    assert_eq!(numbers(&ready(&mut receiver).await), [2]);

    relay.admin.kick(bob.name()).await.unwrap();
    assert!(ready(&mut receiver).await.is_empty());
    old.ack();
    bob.confirm_acks().await.unwrap();
    let mut other = Raw::session(&relay, &credentials, Incarnation::random()).await;
    other.write(Lane::Control, &frame(&ClientFrame::Ack((old.seq()..old.seq() + 1).into()), &[])).await;
    assert_eq!(other.hear().await, RelayFrame::Acked);

    assert!(ready(&mut receiver).await.is_empty(), "it freed a slot of another message");
    drop(receiver);
    assert_eq!(numbers(&ready(&mut bob.receive().await.unwrap()).await), [1, 2]);
}

#[tokio::test]
async fn a_purge_frees_the_window_and_the_late_acknowledgements_are_harmless() {
    let relay = Relay::start_with(with_window(3, 5000)).await;
    let bob = relay.peer("bob").await;
    store(&relay.admin, bob.name(), 0..5, 8).await;
    let mut receiver = bob.receive().await.unwrap();
    let in_flight = ready(&mut receiver).await;
    holds(&relay, 3, 8).await;
    assert_eq!(relay.admin.purge(bob.name()).await.unwrap(), 5);
    holds(&relay, 0, 8).await;

    store(&relay.admin, bob.name(), 5..10, 8).await;
    assert_eq!(numbers(&ready(&mut receiver).await), [5, 6, 7]);
    in_flight.iter().for_each(Delivery::ack);
    bob.confirm_acks().await.unwrap();
    assert!(ready(&mut receiver).await.is_empty());
    assert_eq!(bob.peer(bob.name()).await.unwrap().details.unwrap().backlog.count, 5);
}

#[tokio::test]
async fn an_acknowledgement_from_another_program_frees_the_window_and_one_ahead_of_time_settles_nothing() {
    let relay = Relay::start_with(with_window(2, 5000)).await;
    let bob = relay.peer("bob").await;
    let other = relay.connect(&relay.enrol("bob").await).await;
    other.ack(1..100);
    other.confirm_acks().await.unwrap();

    store(&relay.admin, bob.name(), 0..4, 8).await;
    let mut receiver = bob.receive().await.unwrap();
    let held = ready(&mut receiver).await;
    assert_eq!(numbers(&held), [0, 1]);
    other.ack(held[1].seq()..held[1].seq() + 1);
    other.confirm_acks().await.unwrap();
    assert_eq!(numbers(&ready(&mut receiver).await), [2]);
}
