//! Key packages and reports are replicated.

use waypost_client::{Outcome, Refusal};
use waypost_storage::disk::Disk;
use waypost_tests::{Party, name, notes};

use crate::{cluster, peer_at};

#[tokio::test(start_paused = true)]
async fn keys_reports_and_the_requirement_to_seal_outlive_the_leader() {
    let mut cluster = cluster(3).await;
    let leader = cluster.leader_of(&name("bob")).await;
    let ann = Party::new(peer_at(&cluster, (leader + 1) % 3, "ann").await).await;
    let bob = Party::published(peer_at(&cluster, (leader + 2) % 3, "bob").await).await;
    bob.sealed.require(&bob.client, true).await.unwrap();
    ann.store(&bob, notes(0..1)).await;
    assert_eq!(bob.drain().await, [0]);
    ann.store(&bob, notes(1..3)).await;
    bob.disk.remove("peer+ann+inbound").unwrap();
    assert!(bob.drain().await.is_empty());

    cluster.nodes[leader].kill().await;
    ann.store(&bob, notes(3..4)).await;
    assert_eq!(ann.client.send(&name("bob"), "plain").await.await, Outcome::Refused(Refusal::Forbidden));
    assert_eq!(bob.drain().await, [1, 2, 3]);
}
