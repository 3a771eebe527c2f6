//! Who is online, and what they say they are doing.

use waypost_client::{Activity, Denial, Error, Profile, Role, Status, Timestamp};
use waypost_tests::{Relay, in_the_end, name, until};

#[tokio::test]
async fn a_peer_is_online_until_its_last_client_leaves_and_its_status_outlasts_a_restart() {
    let mut relay = Relay::start().await;
    let (alice, credentials) =
        (relay.peer("alice").await, relay.add("bob", Profile::Agent, Role::Member).await);
    let bob = async || alice.peer(&credentials.name).await.unwrap();
    assert_eq!((bob().await.online, bob().await.last_seen), (false, None));

    let (first, second) = (relay.connect(&credentials).await, relay.connect(&credentials).await);
    let status = Status { activity: Activity::Working, line: "on the parser".into() };
    first.set_status(status.clone()).await.unwrap();
    first.close().await.unwrap();
    let sessions = || relay.node().actors().iter().filter(|actor| actor.path() == "session/bob").count();
    until("one session to end", || sessions() == 1).await;
    assert_eq!((bob().await.online, &bob().await.status), (true, &status));

    let leaving = Timestamp::now();
    second.close().await.unwrap();
    in_the_end("bob to be offline", async { while bob().await.online {} }).await;
    assert!(bob().await.last_seen >= Some(leaving));

    relay.stop().await;
    relay.restart().await.unwrap();
    let after = bob().await;
    assert_eq!((after.online, after.status, after.last_seen.is_some()), (false, status, true));
}

#[tokio::test]
async fn a_member_sees_only_whom_it_may_send_to_and_only_its_own_backlog() {
    let relay = Relay::start().await;
    let device = relay.member("device", Profile::Device).await;
    let viewer = relay.connect(&relay.add("viewer", Profile::Device, Role::Viewer).await).await;
    relay.peer("backend").await;

    let seen: Vec<_> =
        device.peers().await.unwrap().into_iter().map(|peer| (peer.name, peer.details.is_some())).collect();
    assert_eq!(seen, [(name("admin"), false), (name("backend"), false), (name("device"), true)]);
    assert_eq!(device.peer(viewer.name()).await, Err(Error::Denied(Denial::UnknownPeer(name("viewer")))));
    assert_eq!(viewer.peers().await.unwrap().iter().filter(|peer| peer.details.is_some()).count(), 4);
}
