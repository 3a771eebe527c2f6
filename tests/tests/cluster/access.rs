//! A peer's credentials and grants are the same on every node.

use waypost_actors::TokenError;
use waypost_client::{Action, Client, Credentials, Error, Grant, Options, Outcome, Profile, Refusal, Role};
use waypost_tests::{Cluster, in_the_end, name, ready, store, until};

use crate::{cluster, service};

async fn at_each(cluster: &Cluster, credentials: &Credentials) -> Vec<Client> {
    futures_util::future::join_all((0..cluster.nodes.len()).map(|node| cluster.pin_to(node, credentials)))
        .await
}

async fn assert_void(cluster: &Cluster, credentials: &Credentials, token: &str) {
    for machine in &cluster.nodes {
        let pinned = Credentials { relays: vec![machine.address().to_string()], ..credentials.clone() };
        let options = Options { learns_relays: false, ..cluster.options.clone() };
        let outcome = Client::connect_with(pinned, options).await;
        assert!(matches!(outcome, Err(Error::AccessDenied(_))), "{outcome:?}");
        assert_eq!(machine.node().authenticate(token).err(), Some(TokenError::Invalid));
    }
}

#[tokio::test(start_paused = true)]
async fn certificates_tokens_grants_and_revocation_hold_on_every_node_at_once() {
    let cluster = cluster(3).await;
    let (meter, pump) = (cluster.add("meter", Profile::Device, Role::Member).await, name("pump"));
    cluster.add("pump", Profile::Device, Role::Member).await;
    let clients = at_each(&cluster, &meter).await;
    let token = cluster.admin.token(&meter.name).await.unwrap().to_string();
    let bearers: Vec<_> =
        cluster.nodes.iter().map(|machine| machine.node().authenticate(&token).unwrap()).collect();
    let assert_reach = async |allowed: bool| {
        for client in &clients {
            let outcome = client.send(&pump, "on").await.await;
            let forbidden = outcome == Outcome::Refused(Refusal::Forbidden);
            assert!(if allowed { matches!(outcome, Outcome::Stored(_)) } else { forbidden }, "{outcome:?}");
        }
    };
    let grant = Grant { action: Action::Send, addresses: "pu*".parse().unwrap() };
    assert_reach(false).await;
    cluster.admin.grant(&meter.name, grant.clone()).await.unwrap();
    assert_reach(true).await;
    cluster.admin.ungrant(&meter.name, grant).await.unwrap();
    assert_reach(false).await;

    cluster.admin.revoke(&meter.name).await.unwrap();
    assert_void(&cluster, &meter, &token).await;
    for (client, bearer) in clients.iter().zip(bearers) {
        assert!(matches!(in_the_end("the cut", client.stopped()).await, Error::AccessDenied(_)));
        in_the_end("word of the revocation", bearer.revoked()).await;
    }
    let invite = cluster.admin.invite(&meter.name).await.unwrap();
    at_each(&cluster, &waypost_client::enrol(&invite, &cluster.options).await.unwrap()).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_cut_off_catches_up_with_a_revocation_and_disowns_no_new_token_meanwhile() {
    let cluster = cluster(3).await;
    let (bob, admin) =
        (service(&cluster, "bob").await, cluster.pin_to(0, cluster.nodes[0].node().admin()).await);
    let (stray, old) = (cluster.pin_to(2, &bob).await, admin.token(&bob.name).await.unwrap().to_string());
    cluster.isolate(2);
    until("the node to notice", || !cluster.nodes[2].node().is_ready()).await;
    until("the others to go on", || cluster.nodes[0].node().is_ready()).await;
    while admin.revoke(&bob.name).await.is_err() {}
    let new = admin.token(&bob.name).await.unwrap().to_string();
    until("a doubt", || cluster.nodes[2].node().authenticate(&new).err() == Some(TokenError::Unavailable))
        .await;

    cluster.heal();
    assert!(matches!(in_the_end("the cut", stray.stopped()).await, Error::AccessDenied(_)));
    cluster.settled().await;
    assert_void(&cluster, &bob, &old).await;
    cluster.nodes[2].node().authenticate(&new).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_removal_through_any_node_wipes_the_outbox_on_its_replicas() {
    let mut cluster = cluster(3).await;
    let (alice, bob) = (cluster.peer("alice").await, name("bob"));
    for node in 0..3 {
        let old = service(&cluster, "bob").await;
        let token = cluster.admin.token(&bob).await.unwrap().to_string();
        store(&alice, &bob, 0..10, 8).await;
        cluster.pin_to(node, cluster.nodes[node].node().admin()).await.remove_peer(&bob).await.unwrap();
        assert_void(&cluster, &old, &token).await;
    }
    let (heir, leader) = (service(&cluster, "bob").await, cluster.leader_of(&bob).await);
    cluster.nodes[leader].kill().await;
    let heir = cluster.pin_to((leader + 1) % 3, &heir).await;
    assert!(ready(&mut heir.receive().await.unwrap()).await.is_empty());
}
