//! Tokens, and the end of a peer's credentials.

use futures_util::{FutureExt, StreamExt, stream::FuturesOrdered};
use waypost_actors::TokenError;
use waypost_client::{
    Action, Client, Denial, Error, Grant, Message, Outcome, Profile, Receipt, Refusal, Role, Rules, Token,
    enrol,
};
use waypost_tests::{Relay, in_the_end, name, numbers, queue, ready, store};
use waypost_transport::secret::Secret;

#[track_caller]
fn assert_revoked<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    assert!(
        matches!(&outcome, Err(Error::AccessDenied(reason)) if reason.contains("revoked")),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn a_token_names_its_peer_and_no_other() {
    let mut relay = Relay::start().await;
    relay.admin.add_peers(&["bob.2", "eve"].map(name), Profile::Agent, Role::Member).await.unwrap();
    let token = relay.admin.token(&name("bob.2")).await.unwrap();
    let text = token.to_string();
    assert!(!format!("{token:?}").contains(text.rsplit('.').next().unwrap()));
    relay.cut_power(1).await;
    relay.restart().await.unwrap();
    assert_eq!(relay.node().authenticate(&text).unwrap().name(), &token.name);

    let others = [Token { name: name("eve"), ..token.clone() }, Token { secret: Secret::random(), ..token }];
    for bad in others.iter().map(Token::to_string).chain((0..text.len()).map(|cut| text[..cut].into())) {
        assert_eq!(relay.node().authenticate(&bad).err(), Some(TokenError::Invalid), "{bad}");
    }
}

#[tokio::test]
async fn revoking_cuts_sessions_and_voids_every_credential_while_a_new_invite_works() {
    let relay = Relay::start().await;
    let (alice, old) = (relay.peer("alice").await, relay.add("bob", Profile::Service, Role::Member).await);
    let (bob, invite) = (relay.connect(&old).await, relay.admin.invite(&old.name).await.unwrap());
    let mut bearers = Vec::new();
    for peer in [alice.name(), bob.name()] {
        let token = relay.admin.token(peer).await.unwrap().to_string();
        bearers.push((relay.node().authenticate(&token).unwrap(), token));
    }
    let mut revoked = Box::pin(bearers[1].0.revoked());
    assert!((&mut revoked).now_or_never().is_none());
    let mut receiver = bob.receive().await.unwrap();

    relay.admin.revoke(bob.name()).await.unwrap();
    assert_revoked(in_the_end("the session to be cut", receiver.next()).await);
    in_the_end("word of the revocation", revoked).await;
    assert!(bearers[0].0.revoked().now_or_never().is_none());
    store(&alice, bob.name(), 0..2, 8).await;

    let new = relay.connect(&relay.enrol("bob").await).await;
    assert_eq!(numbers(&ready(&mut new.receive().await.unwrap()).await), [0, 1]);
    let token = relay.admin.token(bob.name()).await.unwrap().to_string();
    assert_ne!(relay.node().authenticate(&token).unwrap().epoch(), bearers[1].0.epoch());
    assert_revoked(Client::connect(old).await);
    assert_revoked(enrol(&invite, &relay.options).await);
    assert_eq!(relay.node().authenticate(&bearers[1].1).err(), Some(TokenError::Invalid));
}

#[tokio::test]
async fn a_peer_added_under_a_removed_name_inherits_nothing() {
    let mut relay = Relay::start().await;
    let (alice, old) = (relay.peer("alice").await, relay.add("bob", Profile::Agent, Role::Viewer).await);
    let (bob, to) = (relay.connect(&old).await, name("bob"));
    let (invite, token) = (relay.admin.invite(&to).await.unwrap(), relay.admin.token(&to).await.unwrap());
    relay.admin.grant(&to, Grant { action: Action::Read, addresses: "*".parse().unwrap() }).await.unwrap();
    let keyed = || Message::new("keyed").key("once".parse().unwrap());
    let first = alice.send(&to, keyed()).await.await.into_result().unwrap();
    store(&alice, &to, 0..2000, 8).await;
    bob.block(alice.name()).await.unwrap();
    let mut receiver = bob.receive().await.unwrap();

    let (receipt, removed) = tokio::join!(alice.receipt(&first), relay.admin.remove_peer(&to));
    assert_eq!((receipt, removed), (Err(Denial::UnknownPeer(to.clone()).into()), Ok(())));
    assert_revoked(
        in_the_end("the session to be cut", async {
            loop {
                if let cut @ Err(_) = receiver.next().await {
                    break cut;
                }
            }
        })
        .await,
    );
    assert_eq!(alice.send(&to, "late").await.await, Outcome::Refused(Refusal::UnknownRecipient));
    assert_revoked(Client::connect(old.clone()).await);

    relay.admin.add_peers(&[name("bob")], Profile::Device, Role::Member).await.unwrap();
    let info = relay.admin.peer(&to).await.unwrap();
    assert_eq!((info.last_seen, info.details.unwrap().backlog.count), (None, 0));
    let credentials = relay.enrol("bob").await;
    relay.cut_power(2).await;
    relay.restart().await.unwrap();
    assert_revoked(Client::connect(old).await);
    assert_revoked(enrol(&invite, &relay.options).await);
    assert_eq!(relay.node().authenticate(&token.to_string()).err(), Some(TokenError::Invalid));
    assert_eq!(relay.admin.rules(&to).await, Ok(Rules::default()));
    assert_eq!(alice.receipt(&first).await, Ok(Receipt::Unknown));
    let Outcome::Stored(again) = alice.send(&to, keyed()).await.await else { panic!("the key was kept") };
    let mail = ready(&mut relay.connect(&credentials).await.receive().await.unwrap()).await;
    assert_eq!(mail.iter().map(|delivery| delivery.id()).collect::<Vec<_>>(), [again]);
}

#[tokio::test]
async fn no_message_on_its_way_outlives_a_removal() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, [name("bob")]);
    for _ in 0..10 {
        relay.admin.add_peers(&bob, Profile::Service, Role::Member).await.unwrap();
        assert_eq!(relay.admin.peer(&bob[0]).await.unwrap().details.unwrap().backlog.count, 0);
        let flood = async {
            while !queue(&alice, &bob[0], 0..200, 512)
                .await
                .into_iter()
                .collect::<FuturesOrdered<_>>()
                .fold(false, async |ended, outcome| ended || !matches!(outcome, Outcome::Stored(_)))
                .await
            {}
        };
        let (_, removed) =
            in_the_end("the removal", async { tokio::join!(flood, relay.admin.remove_peer(&bob[0])) }).await;
        removed.unwrap();
    }
}

#[tokio::test]
async fn an_operator_cannot_lock_itself_out() {
    let relay = Relay::start().await;
    let ops = relay.connect(&relay.add("ops", Profile::Service, Role::Operator).await).await;
    assert_eq!(ops.revoke(ops.name()).await, Err(Denial::Oneself.into()));
    assert_eq!(ops.remove_peer(ops.name()).await, Err(Denial::Oneself.into()));
}

#[tokio::test]
async fn a_removal_that_a_power_cut_interrupts_is_finished_before_the_name_is_used_again() {
    let mut relay = Relay::start().await;
    let bob = [name("bob")];
    relay.admin.add_peers(&bob, Profile::Service, Role::Member).await.unwrap();
    store(&relay.admin, &bob[0], 0..10, 8).await;
    let bearer = relay.node().authenticate(&relay.admin.token(&bob[0]).await.unwrap().to_string()).unwrap();
    // The token dies with the record, which is the first step.
    tokio::select! {
        biased;
        () = bearer.revoked() => {}
        outcome = relay.admin.remove_peer(&bob[0]) => panic!("it ran to its end: {outcome:?}"),
    }
    relay.cut_power(3).await;
    relay.restart().await.unwrap();
    let admin = relay.connect(relay.node().admin()).await;
    admin.add_peers(&bob, Profile::Service, Role::Member).await.unwrap();
    assert_eq!(admin.peer(&bob[0]).await.unwrap().details.unwrap().backlog.count, 0);
}
