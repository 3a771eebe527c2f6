//! Leases and expiry, when the node that keeps them or the one that a worker uses fails.

use std::time::Duration;

use tokio::time::sleep;
use waypost_client::{Client, LeaseOptions, Message, Name, QueueEdit, Receipt};
use waypost_tests::{Cluster, dead_letters, name, store, store_one};

use crate::{cluster, peer_at, service};

const HOUR: Duration = Duration::from_secs(3600);

/// A cluster with one job in a queue, and the node that leads the queue.
async fn with_job() -> (Cluster, Name, usize) {
    let (cluster, queue) = (cluster(3).await, name("queue:jobs"));
    let terms = QueueEdit { lease: Some(HOUR), backoff: Some(Duration::ZERO), ..QueueEdit::default() };
    cluster.admin.add_queue(&queue, terms).await.unwrap();
    store(&cluster.admin, &queue, 0..1, 5000).await;
    let leader = cluster.leader_of(&queue).await;
    (cluster, queue, leader)
}

#[tokio::test(start_paused = true)]
async fn a_live_worker_keeps_its_job_when_the_queues_leader_or_its_own_node_is_killed() {
    for victim in [0, 1] {
        let (mut cluster, queue, leader) = with_job().await;
        let worker = peer_at(&cluster, (leader + 1) % 3, "worker").await;
        let rival = peer_at(&cluster, (leader + 2) % 3, "rival").await;
        let job = worker.lease(&queue, LeaseOptions::default()).await.unwrap().remove(0);
        let failure = async {
            sleep(Duration::from_secs(1)).await;
            cluster.nodes[(leader + victim) % 3].kill().await;
            rival
                .lease(&queue, LeaseOptions { wait: Duration::from_secs(10), ..LeaseOptions::default() })
                .await
        };
        tokio::select! {
            lost = job.keep_alive() => panic!("{lost}"),
            taken = failure => assert!(taken.unwrap().is_empty()),
        }
        assert_eq!(job.complete().await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_session_on_another_node_frees_its_job() {
    let (cluster, queue, leader) = with_job().await;
    let (other, credentials) = ((leader + 1) % 3, service(&cluster, "worker").await);
    let take = async |client: &Client| client.lease(&queue, LeaseOptions::default()).await.unwrap().remove(0);
    let leaver = cluster.connect_to(other, &credentials).await;
    let _kept = take(&leaver).await;
    leaver.close().await.unwrap();

    let kicked = cluster.connect_to(other, &credentials).await;
    let job = take(&kicked).await;
    cluster.admin.kick(kicked.name()).await.unwrap();
    assert_eq!((job.attempt(), take(&cluster.admin).await.attempt()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_lists_and_replays_what_expired_under_the_old() {
    let (mut cluster, queue, leader) = with_job().await;
    let sender = peer_at(&cluster, (leader + 1) % 3, "sender").await;
    let id = store_one(&sender, &queue, Message::new("stale").ttl(Duration::ZERO)).await;
    assert_eq!(sender.receipt(&id).await, Ok(Receipt::Expired));
    cluster.nodes[leader].kill().await;
    assert_eq!(dead_letters(&sender, &queue).await.remove(0).body.unwrap(), "stale");
    assert_eq!(cluster.admin.replay_dead(&queue, Client::ALL).await, Ok(1));
    let jobs = sender.lease(&queue, LeaseOptions { max: 9, ..LeaseOptions::default() }).await.unwrap();
    assert_eq!(jobs[1].body(), b"stale");
}
