//! Certificates expire, and renew by themselves.

use std::time::Duration;

use tempfile::TempDir;
use waypost_actors::Settings;
use waypost_client::{Client, Credentials, Error, Profile, Role, login};
use waypost_tests::{Relay, name, small_settings, until};

const DAY: Duration = Duration::from_hours(24);

async fn relay(certificate_lifetime: Duration) -> Relay {
    let relay = Relay::start_with(Settings { certificate_lifetime, ..small_settings() }).await;
    relay.admin.add_peers(&[name("meter")], Profile::Service, Role::Member).await.unwrap();
    relay
}

async fn restart_with(relay: &mut Relay, lifetime: Duration, grace: Duration) {
    relay.stop().await;
    (relay.settings.certificate_lifetime, relay.settings.certificate_grace) = (lifetime, grace);
    relay.restart().await.unwrap();
}

async fn log_in(relay: &Relay, home: &TempDir) -> Credentials {
    login(home, &relay.admin.invite(&name("meter")).await.unwrap(), &relay.options).await.unwrap()
}

/// A renewal comes before the answer to the first request.
async fn visit(credentials: Credentials) -> Result<Client, Error> {
    let client = Client::connect(credentials).await?;
    client.peers().await.map(|_| client)
}

#[tokio::test]
async fn a_device_that_was_offline_past_the_expiry_is_renewed_within_the_grace_and_not_after() {
    let (mut relay, home) = (relay(Duration::from_secs(2)).await, TempDir::new().unwrap());
    let old = log_in(&relay, &home).await;
    tokio::time::sleep(Duration::from_millis(2100)).await;
    restart_with(&mut relay, DAY, DAY).await;
    // As with --relay, which is not to be saved.
    let dialled = Credentials { relays: [&old.relays[..]; 2].concat(), ..old.clone() };
    let clients = futures_util::future::try_join_all((0..4).map(|_| visit(dialled.clone()))).await.unwrap();
    let saved = Credentials::load(&home).unwrap();
    assert_ne!(saved.certificate, old.certificate);
    assert_eq!(Credentials { certificate: old.certificate.clone(), ..saved.clone() }, old);

    restart_with(&mut relay, DAY, Duration::ZERO).await;
    let refused = visit(old).await.unwrap_err();
    assert!(matches!(&refused, Error::AccessDenied(why) if why.contains("expired")), "{refused}");
    // A running client reconnects with its new certificate, and a young one is left alone.
    clients[0].peers().await.unwrap();
    assert_eq!(visit(saved.clone()).await.unwrap().credentials(), saved);
    // A revocation is not asked twice, so the administrator must have reconnected first.
    relay.admin.peers().await.unwrap();
    relay.admin.revoke(&saved.name).await.unwrap();
    assert!(matches!(visit(saved).await, Err(Error::AccessDenied(why)) if why.contains("revoked")));
}

#[tokio::test]
async fn a_session_is_renewed_as_it_runs_and_leaves_a_newer_login_alone() {
    let (relay, home) = (relay(Duration::from_secs(2)).await, TempDir::new().unwrap());
    let client = visit(log_in(&relay, &home).await).await.unwrap();
    let mut events = client.events();
    relay.enrol("meter").await.save(home.path()).unwrap();
    let newer = Credentials::load(&home).unwrap();
    for _ in 0..2 {
        let before = client.credentials();
        until("a renewal", || client.credentials() != before).await;
    }
    assert_eq!(Credentials::load(&home).unwrap(), newer);
    assert!(events.try_recv().is_err(), "the session was disturbed");
}
