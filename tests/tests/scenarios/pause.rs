//! An operator's pause, and the control lane that passes it.

use waypost_actors::Settings;
use waypost_client::{
    Client, Deferral, Denial, Error, Flow, Lane, Load, Message, Name, Options, Outcome, PeerEdit, Profile,
    Refusal, Role, Throttle,
};
use waypost_tests::{
    Oracle, Raw, Relay, body, deferred, held, in_the_end, ready, small_settings, store, stored, until,
};
use waypost_transport::frame::{Incarnation, RelayFrame};

fn flow(flow: Flow) -> PeerEdit {
    PeerEdit { flow: Some(flow), ..PeerEdit::default() }
}

async fn steer(from: &Client, to: &Name) -> Outcome {
    in_the_end("a control message", async {
        from.send(to, Message::new("stop").lane(Lane::Control)).await.await
    })
    .await
}

#[tokio::test]
async fn a_paused_relay_stores_without_delivering_across_a_restart_and_resume_wakes_its_receivers() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let mut receiver = bob.receive().await.unwrap();
    relay.admin.set_flow(Flow::Held).await.unwrap();
    store(&alice, bob.name(), 0..100, 100).await;
    assert!(receiver.next_ready().await.unwrap().is_none());
    relay.stop().await;
    relay.restart().await.unwrap();
    assert!(in_the_end("word that there is nothing", receiver.next_ready()).await.unwrap().is_none());

    relay.admin.set_flow(Flow::Open).await.unwrap();
    in_the_end("the resume", Oracle::default().take_all(&mut receiver, 100)).await;
}

#[tokio::test]
async fn a_paused_peer_holds_up_no_other_and_outlasts_the_relays_resume() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let mut receiver = bob.receive().await.unwrap();
    relay.admin.edit_peer(bob.name(), flow(Flow::Held)).await.unwrap();
    store(&alice, bob.name(), 0..100, 100).await;
    store(&bob, alice.name(), 0..100, 100).await;
    Oracle::default().take_all(&mut alice.receive().await.unwrap(), 100).await;
    relay.admin.set_flow(Flow::Held).await.unwrap();
    relay.admin.set_flow(Flow::Open).await.unwrap();
    assert!(receiver.next_ready().await.unwrap().is_none());

    relay.admin.edit_peer(bob.name(), flow(Flow::Open)).await.unwrap();
    in_the_end("the resume", Oracle::default().take_all(&mut receiver, 100)).await;
}

#[tokio::test]
async fn a_refusing_pause_holds_sends_in_their_clients_and_still_takes_acknowledgements() {
    for whole_relay in [true, false] {
        let relay = Relay::start().await;
        let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
        let set = async |to| match whole_relay {
            true => relay.admin.set_flow(to).await.unwrap(),
            false => relay.admin.edit_peer(bob.name(), flow(to)).await.unwrap(),
        };
        let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
        store(&alice, bob.name(), 0..1, 100).await;
        let first = receiver.next().await.unwrap();
        oracle.check(&first);

        set(Flow::Refusing).await;
        let pending = held(&alice, bob.name(), 1..100, 100, Refusal::Paused).await;
        first.ack();
        bob.confirm_acks().await.unwrap();
        assert_eq!(relay.stored_for("bob").await, Load::ZERO);

        set(Flow::Held).await;
        stored(pending).await;
        assert!(receiver.next_ready().await.unwrap().is_none());
        set(Flow::Open).await;
        in_the_end("the resume", oracle.take_all(&mut receiver, 99)).await;
    }
}

#[tokio::test]
async fn a_control_message_passes_a_pause_a_full_outbox_and_full_windows_on_both_sides() {
    let relay = Relay::start().await;
    let credentials = relay.add("operator", Profile::Service, Role::Operator).await;
    let options = Options { peer_window: Load::new(20, u64::MAX), ..Options::default() };
    let operator = Client::connect_with(credentials, options).await.unwrap();
    let device = relay.member("device", Profile::Device).await;
    store(&operator, device.name(), 0..20, 100).await;
    let mut receiver = device.receive().await.unwrap();
    ready(&mut receiver).await;
    let cap = PeerEdit { max_messages: Some(20), ..PeerEdit::default() };
    relay.admin.edit_peer(device.name(), cap).await.unwrap();
    let _waiting = held(&operator, device.name(), 20..40, 100, Refusal::OutboxFull).await;

    for pause in [Flow::Open, Flow::Held, Flow::Refusing] {
        relay.admin.set_flow(pause).await.unwrap();
        let id = steer(&operator, device.name()).await.into_result().unwrap();
        let delivery = in_the_end("the control message", receiver.next()).await.unwrap();
        assert_eq!((delivery.id(), delivery.lane()), (id, Lane::Control));
    }
}

#[tokio::test]
async fn a_control_message_passes_a_large_message_in_flight_and_does_not_tear_it() {
    let relay = Relay::start().await;
    let bob = relay.add("bob", Profile::Device, Role::Member).await;
    store(&relay.admin, &bob.name, 7..8, 8 << 20).await;
    let mut reader = Raw::receiver(&relay, &bob, Incarnation::random()).await;
    until("the large message to leave", || relay.node().usage().unacknowledged.count == 1).await;

    steer(&relay.admin, &bob.name).await.into_result().unwrap();
    let control = reader.read(Lane::Control).await;
    assert!(matches!(control.head, RelayFrame::Deliver(..)) && control.payload.ends_with(b"stop"));
    assert!(relay.node().usage().outbound.bytes > 8 << 20);
    assert!(reader.read(Lane::Normal).await.payload.ends_with(&body(7, 8 << 20)));
}

#[tokio::test]
async fn the_control_lane_has_a_cap_of_its_own() {
    let relay = Relay::start_with(Settings { control_messages: 2, ..small_settings() }).await;
    let bob = relay.peer("bob").await;
    let mut events = relay.admin.events();
    let mut pending = Vec::new();
    for number in 0..10 {
        pending.push(relay.admin.send(bob.name(), Message::new(&body(number, 8)).lane(Lane::Control)).await);
    }
    let full = Deferral::Refused(Refusal::OutboxFull);
    deferred(&mut events, bob.name(), full).await;
    assert_eq!(pending[2].outcome(), None);

    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    tokio::join!(stored(pending), oracle.take_all(&mut receiver, 10));
}

#[tokio::test]
async fn only_operators_steer_pause_throttle_kick_and_purge() {
    let relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    for role in [Role::Member, Role::Viewer] {
        let peer = relay.connect(&relay.add(&role.to_string(), Profile::Service, role).await).await;
        assert_eq!(steer(&peer, bob.name()).await, Outcome::Refused(Refusal::Forbidden));
        let attempts = [
            peer.set_flow(Flow::Held).await,
            peer.edit_peer(bob.name(), flow(Flow::Held)).await,
            peer.edit_peer(peer.name(), PeerEdit { role: Some(Role::Operator), ..PeerEdit::default() }).await,
            peer.set_throttle(Profile::Agent, Throttle::Unlimited).await,
            peer.kick(bob.name()).await.map(drop),
            peer.purge(bob.name()).await.map(drop),
        ];
        assert!(
            attempts.iter().all(|attempt| *attempt == Err(Error::Denied(Denial::Forbidden))),
            "{attempts:?}"
        );
    }
    let details = bob.peer(bob.name()).await.unwrap().details.unwrap();
    assert_eq!((details.flow, details.backlog), (Flow::Open, Load::ZERO));
}
