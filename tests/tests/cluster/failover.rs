//! Nodes fail, and clients carry on.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use waypost_client::{Options, Outcome, Refusal};
use waypost_tests::{Cluster, Oracle, body, name, numbers, queue, ready, store};

use crate::{cluster, crowd, peer_at, service};

/// How long a message takes from alice to bob, just after the node that both use and that leads
/// bob's outbox has met its end.
async fn outage(end: impl AsyncFnOnce(&mut Cluster, usize)) -> Duration {
    let mut cluster = cluster(3).await;
    let leader = cluster.leader_of(&name("bob")).await;
    let (alice, bob) = (peer_at(&cluster, leader, "alice").await, peer_at(&cluster, leader, "bob").await);
    let (mut receiver, mut oracle) = (bob.receive().await.unwrap(), Oracle::default());
    store(&alice, bob.name(), 0..1, 8).await;
    oracle.take(&mut receiver, 1).await;
    sleep(Duration::from_secs(2)).await;
    let began = Instant::now();
    let message = async {
        sleep(Duration::from_millis(1)).await;
        store(&alice, bob.name(), 1..2, 8).await;
        oracle.take(&mut receiver, 1).await;
        began.elapsed()
    };
    tokio::join!(end(&mut cluster, leader), message).1
}

#[tokio::test(start_paused = true)]
async fn traffic_resumes_within_two_seconds_of_a_kill() {
    let outage = outage(async |cluster, leader| cluster.nodes[leader].kill().await).await;
    assert!(outage < Duration::from_secs(2), "{outage:?}");
}

#[tokio::test(start_paused = true)]
async fn traffic_resumes_within_300_ms_of_a_stop() {
    let outage = outage(async |cluster, leader| cluster.nodes[leader].stop().await).await;
    assert!(outage < Duration::from_millis(300), "{outage:?}");
}

#[tokio::test(start_paused = true)]
async fn restarting_the_nodes_in_turn_under_load_leaves_no_gap_and_brings_no_confirmed_message_back() {
    let mut cluster = cluster(3).await;
    let (mut crowd, carol) = (crowd(&cluster).await, service(&cluster, "carol").await);
    for node in 0..3 {
        let reader = cluster.connect_to(node, &carol).await;
        let round = node as u64 * 10..node as u64 * 10 + 10;
        store(&cluster.admin, reader.name(), round.clone(), 8).await;
        let deliveries = ready(&mut reader.receive().await.unwrap()).await;
        assert_eq!(numbers(&deliveries), round.collect::<Vec<_>>());
        deliveries.iter().for_each(|delivery| delivery.ack());
        reader.close().await.unwrap();

        cluster.nodes[node].stop().await;
        crowd.progress().await;
        cluster.nodes[node].restart().await.unwrap();
        cluster.settled().await;
    }
    crowd.disperse().await;
}

#[tokio::test(start_paused = true)]
async fn pausing_one_node_cutting_the_power_to_another_and_pausing_the_third_leaves_one_history() {
    let mut cluster = cluster(3).await;
    let mut crowd = crowd(&cluster).await;
    cluster.nodes[0].pause();
    crowd.progress().await;
    cluster.nodes[1].cut_power(1).await;
    cluster.nodes[0].heal();
    crowd.progress().await;
    cluster.nodes[2].pause();
    cluster.nodes[1].restart().await.unwrap();
    crowd.progress().await;
    cluster.heal();
    cluster.settled().await;
    crowd.disperse().await;
}

#[tokio::test(start_paused = true)]
async fn cutting_the_power_to_every_node_under_load_loses_nothing() {
    let mut cluster = cluster(3).await;
    let mut crowd = crowd(&cluster).await;
    for seed in 0..2 {
        crowd.progress().await;
        futures_util::future::join_all(cluster.nodes.iter_mut().map(|node| node.cut_power(seed))).await;
        for node in &mut cluster.nodes {
            node.restart().await.unwrap();
        }
    }
    crowd.progress().await;
    crowd.disperse().await;
}

#[tokio::test(start_paused = true)]
async fn a_message_sent_after_its_recipients_node_is_killed_is_delivered_elsewhere() {
    let mut cluster = cluster(3).await;
    let edge = (cluster.leader_of(&name("bob")).await + 1) % 3;
    let (alice, bob) =
        (peer_at(&cluster, (edge + 1) % 3, "alice").await, peer_at(&cluster, edge, "bob").await);
    let mut receiver = bob.receive().await.unwrap();
    cluster.nodes[edge].kill().await;
    store(&alice, bob.name(), 0..5, 8).await;
    Oracle::default().take_all(&mut receiver, 5).await;
}

#[tokio::test(start_paused = true)]
async fn the_clients_of_a_node_that_is_cut_off_move_to_the_majority() {
    let cluster = cluster(3).await;
    let leader = cluster.leader_of(&name("bob")).await;
    let (alice, bob) = (peer_at(&cluster, leader, "alice").await, peer_at(&cluster, leader, "bob").await);
    let mut receiver = bob.receive().await.unwrap();
    cluster.isolate(leader);
    store(&alice, bob.name(), 0..5, 8).await;
    Oracle::default().take_all(&mut receiver, 5).await;
}

#[tokio::test(start_paused = true)]
async fn without_a_majority_sends_end_within_their_deadline_and_never_as_stored() {
    let mut cluster = cluster(3).await;
    let (bob, alice) = (cluster.peer("bob").await, service(&cluster, "alice").await);
    let leader = cluster.leader_of(bob.name()).await;
    let timeout = Duration::from_secs(5);
    let alice =
        cluster.dial(leader, &alice, Options { timeout: Some(timeout), ..cluster.options.clone() }).await;
    for other in [1, 2] {
        cluster.nodes[(leader + other) % 3].kill().await;
    }
    // The first was proposed, and may yet be committed.
    for expected in [Outcome::Unknown, Outcome::Refused(Refusal::Unavailable)] {
        let began = Instant::now();
        assert_eq!(alice.send(bob.name(), &body(0, 8)).await.await, expected);
        assert!(began.elapsed() < timeout + Duration::from_millis(100), "{:?}", began.elapsed());
    }
    let status = cluster.admin.cluster().await.unwrap();
    assert_eq!((status.healthy, status.tolerates), (false, 0));
    assert_eq!(status.nodes.iter().filter(|node| node.up).count(), 1);

    let waiting = queue(&alice, bob.name(), 1..2, 8).await;
    cluster.nodes[(leader + 1) % 3].restart().await.unwrap();
    waypost_tests::stored(waiting).await;
    let arrived = numbers(&ready(&mut bob.receive().await.unwrap()).await);
    assert!(arrived == [0, 1] || arrived == [1], "{arrived:?}");
}
