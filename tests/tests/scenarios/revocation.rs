//! Tokens, and the end of a peer's credentials.

use futures_util::FutureExt;
use waypost_actors::TokenError;
use waypost_client::{Client, Error, Profile, Role, Token, enrol};
use waypost_tests::{Relay, in_the_end, name, numbers, ready, store};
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
