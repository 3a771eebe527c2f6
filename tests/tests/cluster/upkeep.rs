//! Draining, removing and recovering.

use std::time::Duration;

use tokio::time::sleep;
use waypost_actors::Failure;
use waypost_client::{Denial, Duty, Error, Profile, Receipt, Role};
use waypost_tests::{Oracle, in_the_end, name, numbers, ready, store};

use crate::{cluster, crowd};

#[tokio::test(start_paused = true)]
async fn a_node_is_drained_and_then_removed_under_load_and_stays_out() {
    let mut cluster = cluster(4).await;
    let mut crowd = crowd(&cluster).await;
    cluster.admin.assign_node(&name("n0"), Duty::Draining).await.unwrap();
    let status = cluster.settled().await;
    assert_eq!((status.nodes[0].voter_of, status.nodes[0].leads, status.tolerates), (0, 0, 1));
    crowd.progress().await;

    cluster.admin.assign_node(&name("n0"), Duty::Leaving).await.unwrap();
    for _ in 0..2 {
        assert!(matches!(in_the_end("it to stop", cluster.nodes[0].node().failed()).await, Failure::Removed));
        cluster.nodes[0].restart().await.unwrap();
    }
    assert_eq!(cluster.settled().await.nodes.len(), 3);
    cluster.nodes[1].kill().await;
    crowd.progress().await;
    crowd.disperse().await;
}

#[tokio::test(start_paused = true)]
async fn a_drain_or_removal_that_would_lose_a_quorum_is_refused_and_a_dead_node_can_be_removed() {
    let mut cluster = cluster(3).await;
    cluster.nodes[2].kill().await;
    sleep(Duration::from_secs(3)).await;
    for duty in [Duty::Draining, Duty::Leaving] {
        let refused = cluster.admin.assign_node(&name("n1"), duty).await.unwrap_err();
        assert!(
            matches!(&refused, Error::Denied(Denial::Quorum(why)) if why.contains("n2 is down")),
            "{refused}"
        );
    }
    let unknown = cluster.admin.assign_node(&name("n9"), Duty::Draining).await;
    assert_eq!(unknown, Err(Denial::UnknownNode(name("n9")).into()));

    for (node, left) in [("n2", 2), ("n1", 1)] {
        cluster.admin.assign_node(&name(node), Duty::Leaving).await.unwrap();
        let gone = async {
            while cluster.settled().await.nodes.len() > left {
                sleep(Duration::from_millis(100)).await;
            }
        };
        in_the_end("the node to go", gone).await;
    }
    let last = cluster.admin.assign_node(&name("n0"), Duty::Leaving).await;
    assert!(matches!(last, Err(Error::Denied(Denial::Quorum(_)))));
    store(&cluster.admin, &name("admin"), 0..1, 8).await;
}

#[tokio::test(start_paused = true)]
async fn a_survivor_restarts_with_what_it_had_gives_no_id_away_twice_and_grows_again() {
    let mut cluster = cluster(3).await;
    let bob = cluster.peer("bob").await;
    let mut receiver = bob.receive().await.unwrap();
    store(&cluster.admin, bob.name(), 0..5, 8).await;
    sleep(Duration::from_millis(100)).await;
    cluster.nodes[2].kill().await;
    let missing = store(&cluster.admin, bob.name(), 5..10, 8).await;
    assert_eq!(ready(&mut receiver).await.len(), 10);
    for node in 0..2 {
        cluster.nodes[node].kill().await;
    }

    let recovery = cluster.nodes[2].recover().await.unwrap();
    assert_eq!((recovery.removed, recovery.lost), (vec![name("n0"), name("n1")], Vec::new()));
    cluster.nodes[2].restart().await.unwrap();
    assert_eq!(cluster.admin.receipt(&missing[0]).await.unwrap(), Receipt::Unknown);
    store(&cluster.admin, bob.name(), 10..12, 8).await;
    assert_eq!(numbers(&ready(&mut receiver).await), [10, 11]);
    drop(receiver);
    assert_eq!(numbers(&ready(&mut bob.receive().await.unwrap()).await), [0, 1, 2, 3, 4, 10, 11]);

    cluster.nodes[0].restart().await.unwrap();
    assert!(matches!(in_the_end("it to stop", cluster.nodes[0].node().failed()).await, Failure::Removed));
    cluster.grow().await;
    cluster.grow().await;
    assert_eq!(cluster.settled().await.tolerates, 1);
}

#[tokio::test(start_paused = true)]
async fn a_survivor_of_five_names_the_outboxes_that_it_had_no_copy_of() {
    let mut cluster = cluster(5).await;
    let mut readers = Vec::new();
    for number in 0..12 {
        let reader = cluster.add(&format!("reader-{number}"), Profile::Service, Role::Member).await;
        store(&cluster.admin, &reader.name, 0..3, 8).await;
        readers.push(reader);
    }
    sleep(Duration::from_secs(2)).await;
    for node in &mut cluster.nodes {
        node.kill().await;
    }
    let lost: Vec<_> =
        cluster.nodes[3].recover().await.unwrap().lost.into_iter().flat_map(|lost| lost.outboxes).collect();
    assert!(readers.iter().any(|reader| lost.contains(&reader.name)));
    cluster.nodes[3].restart().await.unwrap();
    for reader in readers {
        let kept = if lost.contains(&reader.name) { 0 } else { 3 };
        store(&cluster.admin, &reader.name, kept..kept + 1, 8).await;
        let client = cluster.connect_to(3, &reader).await;
        Oracle::default().take_all(&mut client.receive().await.unwrap(), kept + 1).await;
    }
}
