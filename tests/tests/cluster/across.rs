//! Limits hold wherever a client is connected.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use waypost_actors::Usage;
use waypost_client::{Error, HoldEnd, Options, Outcome, PeerEdit, Profile, Refusal, Role};
use waypost_tests::{Oracle, body, name, queue, ready, store, stored, until};

use crate::{cluster, peer_at, service};

#[tokio::test(start_paused = true)]
async fn the_ack_window_and_the_hold_are_the_same_through_every_node() {
    let cluster = cluster(3).await;
    let device = cluster.add("device", Profile::Device, Role::Member).await;
    store(&cluster.admin, &device.name, 0..100, 8).await;
    let mut earlier = None;
    for node in 0..3 {
        let mut receiver = cluster.pin_to(node, &device).await.receive().await.unwrap();
        let deliveries = ready(&mut receiver).await;
        assert_eq!((deliveries.len(), deliveries[0].redelivered()), (16, node > 0));
        if let Some(mut earlier) = earlier.replace(receiver) {
            assert_eq!(earlier.next().await.unwrap_err(), Error::HoldEnded(HoldEnd::Superseded));
        }
    }
    assert!(cluster.admin.peer(&device.name).await.unwrap().online);
    drop(earlier);
    until("every permit to return", || {
        cluster.nodes.iter().all(|node| node.node().usage() == Usage::default())
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_full_outbox_refuses_senders_on_every_node_and_tells_them_of_room() {
    let cluster = cluster(3).await;
    let (bob, alice) = (cluster.peer("bob").await, service(&cluster, "alice").await);
    cluster
        .admin
        .edit_peer(bob.name(), PeerEdit { max_messages: Some(1), ..PeerEdit::default() })
        .await
        .unwrap();
    store(&cluster.admin, bob.name(), 0..1, 8).await;
    for node in 0..3 {
        let options = Options { timeout: Some(Duration::from_secs(1)), ..cluster.options.clone() };
        let outcome = cluster.dial(node, &alice, options).await.send(bob.name(), &body(0, 8)).await.await;
        assert_eq!(outcome, Outcome::Refused(Refusal::OutboxFull));
    }
    let alice = cluster.pin_to((cluster.leader_of(bob.name()).await + 1) % 3, &alice).await;
    let waiting = queue(&alice, bob.name(), 0..3, 8).await;
    Oracle::default().take(&mut bob.receive().await.unwrap(), 4).await;
    stored(waiting).await;
}

#[tokio::test(start_paused = true)]
async fn an_agent_has_one_rate_however_many_nodes_lead_its_recipients() {
    let cluster = cluster(3).await;
    let agent = cluster.connect_to(0, &cluster.add("agent", Profile::Agent, Role::Member).await).await;
    let names: Vec<_> = (0..12).map(|number| name(&format!("service-{number}"))).collect();
    cluster.admin.add_peers(&names, Profile::Service, Role::Member).await.unwrap();
    let (began, mut outcomes) = (Instant::now(), Vec::new());
    for to in &names {
        outcomes.extend(queue(&agent, to, 0..4, 8).await);
    }
    stored(outcomes).await;
    // 38 past the burst take 19 s at one node's rate, and 3 s if each node counted for itself.
    assert!(began.elapsed() > Duration::from_secs(16), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_follower_whose_disk_is_nearly_full_has_sends_refused() {
    let cluster = cluster(3).await;
    let (bob, alice) = (cluster.peer("bob").await, service(&cluster, "alice").await);
    let follower = &cluster.nodes[(cluster.leader_of(bob.name()).await + 1) % 3];
    follower.disk.set_capacity(follower.disk.used() + 500_000);
    sleep(Duration::from_secs(1)).await;
    let options = Options { timeout: Some(Duration::from_secs(3)), ..cluster.options.clone() };
    let alice = cluster.dial(0, &alice, options).await;
    assert_eq!(alice.send(bob.name(), &body(0, 8)).await.await, Outcome::Refused(Refusal::RelayFull));
    follower.disk.set_capacity(1 << 40);
    store(&alice, bob.name(), 0..1, 8).await;
}

#[tokio::test(start_paused = true)]
async fn a_peer_is_known_on_every_node_as_soon_as_it_is_added_and_a_kick_reaches_each() {
    let cluster = cluster(3).await;
    let mut senders = Vec::new();
    let alice = service(&cluster, "alice").await;
    for node in 0..3 {
        senders.push(cluster.pin_to(node, &alice).await);
    }
    for number in 0..12 {
        let fresh = name(&format!("fresh-{number}"));
        cluster.admin.add_peers(std::slice::from_ref(&fresh), Profile::Service, Role::Member).await.unwrap();
        store(&senders[number % 3], &fresh, 0..1, 8).await;
    }
    assert_eq!(cluster.admin.kick(&alice.name).await.unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_largest_message_crosses_nodes_whole() {
    let cluster = cluster(3).await;
    let leader = cluster.leader_of(&name("bob")).await;
    let (alice, bob) = (
        peer_at(&cluster, (leader + 1) % 3, "alice").await,
        peer_at(&cluster, (leader + 2) % 3, "bob").await,
    );
    store(&alice, bob.name(), 0..1, 8 << 20).await;
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 1).await;
}
