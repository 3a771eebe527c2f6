//! A node's disk is damaged or wiped, and the healthy copies win.

use std::time::Duration;

use waypost_client::Client;
use waypost_storage::disk::Disk;
use waypost_tests::{Cluster, Oracle, body, name, store, until};

use crate::cluster;

const MESSAGES: u64 = 60;
const LEN: usize = 10_000;

/// A backlog for bob; its leader; and a follower that has all of it.
async fn backlog() -> (Cluster, Client, usize, usize) {
    let cluster = cluster(3).await;
    let bob = cluster.peer("bob").await;
    for number in 0..MESSAGES {
        store(&cluster.admin, bob.name(), number..number + 1, LEN).await;
    }
    tokio::time::sleep(Duration::from_millis(300)).await;
    let leader = cluster.leader_of(bob.name()).await;
    (cluster, bob, leader, (leader + 1) % 3)
}

/// Where a message lies on a node's disk, if it is whole there.
fn find(cluster: &Cluster, node: usize, number: u64) -> Option<(String, usize)> {
    let wanted = [&(LEN as u32).to_le_bytes()[..], &body(number, LEN)].concat();
    let within = |(file, bytes): (String, Vec<u8>)| {
        Some((file, bytes.windows(wanted.len()).position(|at| at == wanted)?))
    };
    cluster.nodes[node].files().into_iter().find_map(within)
}

/// Only `node` then has the backlog.
async fn delivers_alone(mut cluster: Cluster, node: usize, bob: &Client) {
    for machine in cluster.nodes.iter_mut().filter(|machine| machine.is_running()) {
        machine.kill().await;
    }
    cluster.nodes[node].recover().await.unwrap();
    cluster.nodes[node].restart().await.unwrap();
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), MESSAGES).await;
}

#[tokio::test(start_paused = true)]
async fn with_damaged_bodies_on_one_replica_and_the_leader_stopped_the_healthy_copy_wins() {
    for is_clean in [true, false] {
        let (mut cluster, bob, leader, follower) = backlog().await;
        if is_clean {
            cluster.nodes[follower].stop().await
        } else {
            cluster.nodes[follower].kill().await
        }
        let damaged = [1, 30, MESSAGES - 1];
        for number in damaged {
            let (file, offset) = find(&cluster, follower, number).unwrap();
            cluster.nodes[follower].flip(&file, offset + LEN / 2);
        }
        cluster.nodes[leader].kill().await;
        // It keeps its vote, or there would be no majority.
        cluster.nodes[follower].restart().await.unwrap();
        store(&cluster.admin, &name("admin"), 0..1, 8).await;
        tokio::time::sleep(Duration::from_secs(5)).await;
        assert!(
            damaged.iter().all(|number| find(&cluster, follower, *number).is_some()),
            "it is mended unasked"
        );
        delivers_alone(cluster, follower, &bob).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_meets_a_damaged_body_delivers_another_nodes_copy() {
    let (mut cluster, bob, leader, _) = backlog().await;
    cluster.nodes[leader].stop().await;
    cluster.nodes[leader].restart().await.unwrap();
    cluster.settled().await;
    assert_eq!(cluster.leader_of(bob.name()).await, leader);
    let (file, offset) = find(&cluster, leader, 7).unwrap();
    cluster.nodes[leader].flip(&file, offset + 100);
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), MESSAGES).await;
}

async fn is_refilled_after(mishap: impl AsyncFnOnce(&mut Cluster, usize)) {
    let (mut cluster, bob, _, follower) = backlog().await;
    cluster.nodes[follower].kill().await;
    mishap(&mut cluster, follower).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let status = cluster.settled().await;
    assert_eq!((status.nodes.len(), status.tolerates), (3, 1));
    let is_tidy =
        || cluster.nodes[follower].disk.list().unwrap().iter().all(|file| !file.starts_with("damaged-"));
    until("the damaged files to go", is_tidy).await;
    delivers_alone(cluster, follower, &bob).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_votes_or_log_cannot_be_read_is_refilled() {
    for (file, offset) in [("votes", 20), ("log-000000000002", 3)] {
        is_refilled_after(async |cluster, node| {
            cluster.nodes[node].flip(file, offset);
            cluster.nodes[node].restart().await.unwrap();
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_data_is_wiped_is_refilled() {
    is_refilled_after(async |cluster, node| {
        cluster.nodes[node].wipe_data();
        cluster.nodes[node].restart().await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_home_is_wiped_takes_its_old_seat_with_a_new_invite() {
    is_refilled_after(async |cluster, node| {
        cluster.nodes[node].wipe_home();
        let invite = cluster.admin.invite_node().await.unwrap();
        cluster.nodes[node].join(invite).await.unwrap();
    })
    .await;
}
