//! Any actor may fail, and an idle outbox costs none.

use std::time::Duration;

use waypost_actors::{ActorHandle, Failure, Settings, Usage};
use waypost_client::{Message, Outcome};
use waypost_storage::{disk::Disk, store::GroupId};
use waypost_tests::{Crowd, Oracle, Relay, body, in_the_end, name, ready, small_settings, store, until};

fn find(relay: &Relay, path: &str) -> Option<ActorHandle> {
    relay.node().actors().into_iter().find(|actor| actor.path() == path)
}

/// Waits until there is such an actor, and kills it.
async fn kill(relay: &Relay, path: &str) {
    let mut found = None;
    until(path, || {
        found = find(relay, path);
        found.is_some()
    })
    .await;
    found.unwrap().kill().await;
}

async fn survives_the_killing_of(paths: &[&str]) {
    let relay = Relay::start().await;
    let mut crowd = Crowd::gather(&relay).await;
    for path in paths {
        crowd.progress().await;
        println!("killing {path}");
        kill(&relay, path).await;
    }
    crowd.progress().await;
    crowd.disperse().await;
    until("every permit to return", || relay.node().usage() == Usage::default()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_each_child_of_the_root_under_load_loses_repeats_and_leaks_nothing() {
    let shard = format!("shard/{}", GroupId::of(&name("bob")).index());
    survives_the_killing_of(&["listener", "sessions", &shard, "directory", "log"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_outboxes_and_sessions_under_load_loses_repeats_and_leaks_nothing() {
    // More often than the node's restart budget, which these must not spend.
    survives_the_killing_of(&["outbox/bob", "session/alice", "outbox/away", "session/bea"].repeat(3)).await;
}

#[tokio::test]
async fn a_node_whose_actors_keep_failing_gives_up_says_why_and_keeps_what_it_stored() {
    let mut relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    store(&relay.admin, bob.name(), 0..3, 8).await;
    for _ in 0..=10 {
        kill(&relay, "listener").await;
    }
    let failure = in_the_end("the node to give up", relay.node().failed()).await;
    assert!(matches!(&failure, Failure::Restarts(cause) if cause == "it was killed"), "{failure}");
    until("every actor to end", || relay.node().actors().is_empty()).await;

    relay.restart().await.unwrap();
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_outbox_stops_and_comes_back_with_its_messages_keys_and_marks() {
    let relay =
        Relay::start_with(Settings { outbox_idle: Duration::from_millis(1), ..small_settings() }).await;
    let (alice, bob, carol) = (relay.peer("alice").await, relay.peer("bob").await, relay.peer("carol").await);
    let has_stopped = || until("the outbox to stop", || find(&relay, "outbox/bob").is_none());
    let first = body(0, 8);
    let send_keyed =
        async || alice.send(bob.name(), Message::new(&first).key("k".parse().unwrap())).await.await;
    let id = send_keyed().await.into_result().unwrap();
    assert_eq!(ready(&mut bob.receive().await.unwrap()).await.len(), 1);
    for number in 1..20 {
        has_stopped().await;
        store(&alice, bob.name(), number..number + 1, 8).await;
    }
    has_stopped().await;

    // The first log file goes only once checkpoints have put all that it held into sled.
    let files = || relay.disk.list().unwrap();
    let oldest = files().into_iter().find(|file| file.starts_with("log-")).unwrap();
    let mut other = carol.receive().await.unwrap();
    let traffic = async {
        while files().contains(&oldest) {
            store(&alice, carol.name(), 0..4, 50_000).await;
            Oracle::default().take(&mut other, 4).await;
        }
    };
    in_the_end("the first log file to go", traffic).await;

    assert_eq!(send_keyed().await, Outcome::Duplicate(id));
    let mut oracle = Oracle::default();
    let deliveries = ready(&mut bob.receive().await.unwrap()).await;
    deliveries.iter().for_each(|delivery| oracle.check(delivery));
    let marks: Vec<_> = deliveries.iter().map(|delivery| delivery.redelivered()).collect();
    assert_eq!(marks, [&[true][..], &[false; 19]].concat());
}
