//! Every connection is authenticated, and a peer has only its own name and rights.

use waypost_client::{
    Client, Credentials, Denial, Error, Flow, Invite, Lane, Message, Name, Options, Outcome, PeerEdit,
    Profile, Refusal, Role, Throttle, enrol,
};
use waypost_tests::{Crowd, Raw, Relay, frame, name, numbers, ready, store};
use waypost_transport::{
    ending::{Ending, Hangup},
    frame::{Hello, Incarnation},
    secret::Secret,
    tls,
};

async fn act_as(credentials: &Credentials, peer: &str) -> Result<Client, Error> {
    Client::connect_with(credentials.clone(), Options { acting_as: Some(name(peer)), ..Options::default() })
        .await
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(outcome: Result<T, Error>, words: &str) {
    assert!(matches!(&outcome, Err(Error::AccessDenied(reason)) if reason.contains(words)), "{outcome:?}");
}

#[tokio::test]
async fn the_certificate_names_the_sender_and_the_outbox_whatever_the_client_calls_itself() {
    let relay = Relay::start().await;
    let (own, bob) = (relay.add("alice", Profile::Service, Role::Member).await, relay.peer("bob").await);
    let posing = relay.connect(&Credentials { name: name("bob"), ..own }).await;
    store(&posing, bob.name(), 0..1, 8).await;
    assert!(ready(&mut posing.receive().await.unwrap()).await.is_empty());
    posing.ack(1..2);
    posing.confirm_acks().await.unwrap();

    let deliveries = ready(&mut bob.receive().await.unwrap()).await;
    assert_eq!(deliveries.iter().map(|delivery| delivery.from().as_str()).collect::<Vec<_>>(), ["alice"]);
}

#[tokio::test]
async fn only_the_administrator_may_act_as_another_peer_and_then_has_only_its_rights() {
    let relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    for (peer, role) in [("member", Role::Member), ("operator", Role::Operator)] {
        let credentials = relay.add(peer, Profile::Service, role).await;
        for other in ["bob", Name::admin().as_str()] {
            assert_denied(act_as(&credentials, other).await, "only the administrator");
        }
    }
    assert_denied(act_as(relay.node().admin(), "nobody").await, "no peer is named nobody");

    let acting = act_as(relay.node().admin(), "member").await.unwrap();
    store(&acting, bob.name(), 0..1, 8).await;
    assert_eq!(bob.receive().await.unwrap().next().await.unwrap().from().as_str(), "member");
    assert_eq!(acting.purge(bob.name()).await, Err(Denial::Forbidden.into()));
}

#[tokio::test]
async fn only_operators_manage_peers() {
    let relay = Relay::start().await;
    let bob = relay.peer("bob").await.name().clone();
    for (peer, role) in [("member", Role::Member), ("viewer", Role::Viewer)] {
        let client = relay.connect(&relay.add(peer, Profile::Service, role).await).await;
        let promotion = PeerEdit { role: Some(Role::Operator), ..PeerEdit::default() };
        let outcomes = [
            client.add_peers(&[name("friend")], Profile::Service, Role::Operator).await,
            client.invite(&bob).await.map(drop),
            client.edit_peer(client.name(), promotion).await,
            client.set_flow(Flow::Refusing).await,
            client.set_throttle(Profile::Agent, Throttle::Unlimited).await,
            client.kick(&bob).await.map(drop),
        ];
        assert_eq!(outcomes.to_vec(), vec![Err(Denial::Forbidden.into()); 6], "{peer}");
    }
    let operator = relay.connect(&relay.add("operator", Profile::Service, Role::Operator).await).await;
    operator.invite(&bob).await.unwrap();
    assert_eq!(operator.invite(&Name::admin()).await, Err(Denial::Administrator.into()));
}

#[tokio::test]
async fn rights_over_another_outbox_come_and_go_with_the_role_on_a_live_connection() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    for role in [Role::Member, Role::Operator, Role::Member] {
        let edit = PeerEdit { role: Some(role), ..PeerEdit::default() };
        relay.admin.edit_peer(alice.name(), edit).await.unwrap();
        let denial = (role == Role::Member).then_some(Error::from(Denial::Forbidden));
        assert_eq!(alice.purge(bob.name()).await.err(), denial);
        assert_eq!(alice.blocks(bob.name()).await.err(), denial);
        assert_eq!(alice.peer(bob.name()).await.unwrap().details.is_none(), denial.is_some());
        let steering = alice.send(bob.name(), Message::new("stop").lane(Lane::Control)).await.await;
        assert_eq!(steering == Outcome::Refused(Refusal::Forbidden), denial.is_some(), "{steering:?}");
    }
}

#[tokio::test]
async fn a_device_reaches_and_sees_only_services() {
    let relay = Relay::start().await;
    let device = relay.connect(&relay.add("meter", Profile::Device, Role::Member).await).await;
    let other = relay.connect(&relay.add("pump", Profile::Device, Role::Member).await).await;
    assert_eq!(device.send(other.name(), "on").await.await, Outcome::Refused(Refusal::Forbidden));
    assert!(device.peers().await.unwrap().iter().all(|peer| peer.name != *other.name()));
    store(&relay.admin, other.name(), 0..1, 8).await;
    assert_eq!(numbers(&ready(&mut other.receive().await.unwrap()).await), [0]);
}

#[tokio::test]
async fn a_connection_without_a_right_to_be_there_ends_alone_and_with_a_reason() {
    let (relay, elsewhere) = tokio::join!(Relay::start(), Relay::start());
    let mut crowd = Crowd::gather(&relay).await;
    let (ours, mut disturbances) = (relay.node().admin(), relay.admin.events());

    let too_new = Raw::dial(&relay, tls::client(ours, &["waypost/999"]).unwrap()).await.err().unwrap();
    assert_eq!(Error::from(Hangup::Lost(too_new)), Error::NoCommonVersion);
    Raw::dial(&relay, tls::client(ours, &["waypost/999", "waypost/1"]).unwrap()).await.unwrap();

    // First the client does not trust the relay, then the relay does not trust the client.
    let foreign = Credentials { relays: ours.relays.clone(), ..elsewhere.node().admin().clone() };
    for credentials in [foreign.clone(), Credentials { authority: ours.authority.clone(), ..foreign }] {
        let outcome = Client::connect(credentials).await;
        assert!(matches!(outcome, Err(Error::Untrusted(_))), "{outcome:?}");
    }

    let invite = relay.admin.invite(&name("bob")).await.unwrap();
    for acting_as in [None, Some(name("bob"))] {
        let mut nameless = Raw::dial(&relay, tls::newcomer(invite.authority).unwrap()).await.unwrap();
        let hello = Hello::Session { incarnation: Incarnation::random(), acting_as };
        nameless.write(Lane::Control, &frame(&hello, &[])).await;
        nameless.expect_end(Ending::Denied, "needs a certificate").await;
    }

    enrol(&invite, &relay.options).await.unwrap();
    for invite in [invite.clone(), Invite { secret: Secret::random(), ..invite }] {
        assert_denied(enrol(&invite, &relay.options).await, "the invite is unknown, has expired or was used");
    }

    crowd.progress().await;
    crowd.disperse().await;
    assert!(disturbances.try_recv().is_err());
}

#[tokio::test]
async fn one_peer_cannot_take_every_connection() {
    let settings =
        waypost_actors::Settings { max_connections_per_peer: 2, ..waypost_tests::small_settings() };
    let relay = Relay::start_with(settings).await;
    let alice = relay.add("alice", Profile::Service, Role::Member).await;
    let _both = [relay.connect(&alice).await, relay.connect(&alice).await];
    let refused = waypost_client::Client::connect(alice).await.unwrap_err();
    assert!(refused.to_string().contains("alice already has 2 connections"), "{refused}");
    assert!(relay.peer("bob").await.is_connected());
}
