//! Nodes join, and shards spread over them.

use std::time::Duration;

use waypost_actors::StartError;
use waypost_client::{Client, Credentials, Denial, Error, Options, Profile, Role, enrol};
use waypost_storage::store::GroupId;
use waypost_tests::{Oracle, name, queue, store, stored, until};

use crate::{cluster, crowd};

#[tokio::test(start_paused = true)]
async fn one_node_with_a_backlog_grows_to_three_and_five_under_load_and_can_then_be_lost() {
    let mut cluster = cluster(1).await;
    let mut readers = Vec::new();
    for number in 0..16 {
        let reader = cluster.peer(&format!("reader-{number}")).await;
        store(&cluster.admin, reader.name(), 0..150, 2000).await;
        readers.push(reader);
    }
    let mut crowd = crowd(&cluster).await;
    // Past a checkpoint, the log no longer starts at its beginning, and new nodes need snapshots.
    tokio::time::sleep(Duration::from_secs(3)).await;
    for (nodes, fewest_votes) in [(3, 8), (5, 4)] {
        while cluster.nodes.len() < nodes {
            cluster.grow().await;
        }
        let status = cluster.settled().await;
        assert_eq!((status.nodes.len(), status.tolerates), (nodes, 1));
        assert_eq!(status.nodes.iter().map(|node| node.voter_of).sum::<u32>(), 3 * 8);
        assert!(
            status.nodes.iter().all(|node| node.leads >= 1 && node.voter_of >= fewest_votes),
            "{status:?}"
        );
        crowd.progress().await;
    }
    cluster.nodes[0].kill().await;
    crowd.progress().await;
    crowd.disperse().await;
    for reader in readers {
        Oracle::default().take_all(&mut reader.receive().await.unwrap(), 150).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_gets_back_the_disk_of_the_shards_that_have_left_it() {
    let mut cluster = cluster(3).await;
    let bob = cluster.peer("bob").await;
    store(&cluster.admin, bob.name(), 0..100, 100_000).await;
    assert!(cluster.nodes[1].disk.used() > 10_000_000);
    cluster.grow().await;
    cluster.admin.assign_node(&name("n1"), waypost_client::Duty::Draining).await.unwrap();
    until("the disk to come back", || cluster.nodes[1].disk.used() < 2_000_000).await;

    cluster.admin.assign_node(&name("n1"), waypost_client::Duty::Serving).await.unwrap();
    cluster.admin.assign_node(&name("n0"), waypost_client::Duty::Draining).await.unwrap();
    cluster.settled().await;
    cluster.nodes[2].kill().await;
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 100).await;
}

#[tokio::test(start_paused = true)]
async fn an_invite_admits_one_node_and_only_the_administrator_can_make_one() {
    let mut cluster = cluster(1).await;
    let operator = cluster.add("olga", Profile::Service, Role::Operator).await;
    let operator = cluster.connect_to(0, &operator).await;
    assert_eq!(operator.invite_node().await.unwrap_err(), Error::Denied(Denial::NotAdministrator));

    let is_refused =
        |joined| matches!(joined, Err(StartError::Join(reason)) if reason.contains("cluster invite"));
    assert!(is_refused(cluster.spare().join(operator.invite(operator.name()).await.unwrap()).await));
    let (invite, mut first) = (cluster.admin.invite_node().await.unwrap(), cluster.spare());
    assert!(matches!(enrol(&invite, &cluster.options).await, Err(Error::AccessDenied(_))));
    first.join(invite.clone()).await.unwrap();
    cluster.nodes.push(first);
    assert!(is_refused(cluster.spare().join(invite.clone()).await));

    cluster.nodes[1].stop().await;
    cluster.nodes[1].join(invite).await.expect("a member ignores its invite");
    assert_eq!(cluster.settled().await.nodes.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_node_of_one_cluster_does_not_join_another() {
    let (mut ours, theirs) = (cluster(1).await, cluster(1).await);
    ours.nodes[0].stop().await;
    let joined = ours.nodes[0].join(theirs.admin.invite_node().await.unwrap()).await;
    assert!(matches!(joined, Err(StartError::OtherCluster(_))));
}

#[tokio::test(start_paused = true)]
async fn peers_enrol_with_the_first_node_gone_and_a_home_remembers_the_nodes_that_came_later() {
    let (mut cluster, home) = (cluster(1).await, tempfile::TempDir::new().unwrap());
    cluster.add("early", Profile::Service, Role::Member).await.save(home.path()).unwrap();
    let connect =
        async |options| Client::connect_with(Credentials::load(home.path()).unwrap(), options).await.unwrap();
    cluster.grow().await;
    cluster.grow().await;
    cluster.settled().await;
    connect(cluster.options.clone()).await.peers().await.unwrap();

    cluster.nodes[0].kill().await;
    let late = cluster.peer("late").await;
    store(&connect(cluster.options.clone()).await, late.name(), 0..3, 8).await;
    Oracle::default().take_all(&mut late.receive().await.unwrap(), 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_shard_without_a_majority_pins_no_disk_and_commits_what_it_held_when_it_has_one_again() {
    let mut cluster = cluster(5).await;
    let names = || (0..).map(|number| name(&format!("peer-{number}")));
    let in_shard = |shard| names().find(|name| GroupId::of(name).index() == shard).unwrap();
    // n1 votes in shard 1 with n2 and n3, and in shard 4 with n4 and n0.
    let (stuck, busy) = (cluster.peer(in_shard(1).as_str()).await, cluster.peer(in_shard(4).as_str()).await);
    store(&cluster.admin, stuck.name(), 0..1, 1000).await;
    assert_eq!(
        cluster.admin.peer(stuck.name()).await.unwrap().details.unwrap().backlog.count,
        1,
        "n0 has no copy"
    );
    let patient = Options { timeout: None, ..cluster.options.clone() };
    let alice = cluster.dial(1, &crate::service(&cluster, "alice").await, patient).await;
    cluster.nodes[2].kill().await;
    cluster.nodes[3].kill().await;
    let waiting = queue(&alice, stuck.name(), 0..3, 1000).await;

    let (mut receiver, mut oracle) = (busy.receive().await.unwrap(), Oracle::default());
    for number in 0..120 {
        store(&cluster.admin, busy.name(), number..number + 1, 200_000).await;
        oracle.take(&mut receiver, 1).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    until("the disk to come back", || cluster.nodes[1].disk.used() < 8_000_000).await;

    cluster.nodes[1].cut_power(0).await;
    for node in 1..3 {
        cluster.nodes[node].restart().await.unwrap();
    }
    stored(waiting).await;
    Oracle::default().take_all(&mut stuck.receive().await.unwrap(), 4).await;
}
