//! Metrics, failures in the tree, and the totals that spare inspection a scan.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use waypost_client::{
    Profile, Role,
    inspect::{Cause, EventKind, Order},
};
use waypost_tests::{Relay, in_the_end, name};

pub(crate) fn metrics(relay: &Relay) -> BTreeMap<String, f64> {
    let text = relay.node().metrics();
    let samples = text.lines().filter_map(|line| line.strip_prefix("waypost_")?.rsplit_once(' '));
    samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect()
}

#[tokio::test]
async fn metrics_count_what_happened_name_no_peer_and_do_not_count_a_replayed_log() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    for to in ["bob", "bob", "bob", "alice", "nobody"] {
        assert_eq!(alice.send(&name(to), "four").await.await.into_result().is_ok(), to != "nobody");
    }
    let mut receiver = bob.receive().await.unwrap();
    let first = receiver.next().await.unwrap();
    first.ack();
    alice.receipt(&first.id()).await.unwrap();
    relay.admin.purge(&name("alice")).await.unwrap();

    let found = metrics(&relay);
    for (series, value) in [
        ("messages_stored_total", 4.0),
        ("store_seconds_count", 4.0),
        ("pending_messages", 2.0),
        ("pending_bytes", 16.0),
        ("messages_ended_total{reason=\"acknowledged\"}", 1.0),
        ("messages_ended_total{reason=\"purged\"}", 1.0),
        ("refusals_total{reason=\"unknown_recipient\"}", 1.0),
        ("refusals_total{reason=\"outbox_full\"}", 0.0),
        ("stalls_total", 0.0),
    ] {
        assert_eq!(found[series], value, "{series}");
    }
    assert!(found["delivery_seconds_count"] >= 1.0);
    assert!(!["alice", "bob"].iter().any(|peer| relay.node().metrics().contains(peer)));

    relay.cut_power(1).await;
    relay.restart().await.unwrap();
    let found = metrics(&relay);
    assert_eq!(
        [found["pending_messages"], found["messages_ended_total{reason=\"acknowledged\"}"]],
        [2.0, 0.0]
    );
    assert!(found["backlog_age_seconds"] > 0.0);
}

#[tokio::test]
async fn a_killed_actor_is_an_event_and_shows_in_the_tree_and_one_that_goes_with_it_does_not() {
    let relay = Relay::start().await;
    let mut events = relay.admin.relay_events(false).await.unwrap();
    relay.node().actors().iter().find(|actor| actor.path() == "sessions").unwrap().kill().await;
    while !events.next().await.unwrap().items.iter().any(|event| event.kind == EventKind::Failed) {}

    let rows = relay.admin.tree(5).await.unwrap().remove(0).1.unwrap();
    let failed: Vec<_> = rows.iter().filter_map(|row| Some((&row.path[..], row.failure.as_ref()?))).collect();
    let [("sessions", failure)] = failed[..] else { panic!("{failed:?}") };
    assert_eq!((failure.count, &failure.cause[..]), (1, "it was killed"));
    assert_eq!(metrics(&relay)["actor_failures_total"], 1.0);
}

#[tokio::test]
async fn totals_and_the_worst_follow_sends_acknowledgements_removals_and_a_restart() {
    let mut relay = Relay::start().await;
    let names: Vec<_> = (0..300).map(|number| name(&format!("peer-{number}"))).collect();
    relay.admin.add_peers(&names, Profile::Service, Role::Member).await.unwrap();
    let send = async |to, count| {
        for _ in 0..count {
            relay.admin.send(to, "x").await.await.into_result().unwrap();
        }
    };
    join_all(names.iter().map(|to| send(to, 1))).await;
    // Each is a batch of its own, so these fill pages.
    join_all([send(&names[7], 70), send(&names[8], 9), send(&names[9], 5)]).await;
    let worst = async |relay: &Relay| {
        let summary = relay.admin.summaries(Order::Backlog, 2).await.unwrap().remove(0).1.unwrap();
        let rows = summary.outboxes.iter().map(|row| format!("{} {}", row.name, row.backlog.load.count));
        (summary.backlogged, summary.backlog.load.count, rows.collect::<Vec<_>>().join(", "))
    };
    assert_eq!(worst(&relay).await, (300, 384, "peer-7 71, peer-8 10".into()));

    let client = relay.connect(&relay.enrol("peer-7").await).await;
    let mut receiver = client.receive().await.unwrap();
    for _ in 0..68 {
        receiver.next().await.unwrap().ack();
    }
    let oldest = receiver.next().await.unwrap().sent_at();
    client.close().await.unwrap();
    relay.admin.remove_peer(&names[8]).await.unwrap();
    for _ in 0..2 {
        assert_eq!(worst(&relay).await, (299, 306, "peer-9 6, peer-7 3".into()));
        assert_eq!(relay.admin.why(&names[7]).await.unwrap().backlog.unwrap().oldest, Some(oldest));
        relay.stop().await;
        relay.restart().await.unwrap();
    }
}

#[tokio::test]
async fn an_outbox_that_is_stuck_on_the_disk_holds_up_no_answer_and_is_named() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await.name().clone());
    let is_named = async || {
        relay.admin.why(&bob).await.unwrap().reasons.iter().any(|reason| reason.cause == Cause::NoQuorum)
    };
    let hung = relay.disk.hang();
    let pending = alice.send(&bob, "hello").await;
    in_the_end("the write to be noticed", async {
        while !is_named().await {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    })
    .await;
    let rows = relay.admin.tree(5).await.unwrap().remove(0).1.unwrap();
    assert!(rows.iter().any(|row| row.path == "outbox/bob" && row.stuck.is_some()), "{rows:?}");
    assert!(metrics(&relay)["stuck_seconds"] >= 2.0);

    drop(hung);
    pending.await.into_result().unwrap();
    assert!(!is_named().await);
}

#[tokio::test]
async fn metrics_count_jobs_copies_and_dead_letters() {
    let relay = Relay::start().await;
    let (bob, queue, channel) = (relay.peer("bob").await, name("queue:jobs"), name("channel:ops"));
    relay.admin.add_queue(&queue, Default::default()).await.unwrap();
    relay.admin.add_channel(&channel, "").await.unwrap();
    bob.join(&channel).await.unwrap();
    let send = async |to| relay.admin.send(to, "x").await.await.into_result().unwrap();
    relay.admin.receipt(&send(&channel).await).await.unwrap();
    let (done, cancelled) = (send(&queue).await, send(&queue).await);
    bob.lease(&queue, Default::default()).await.unwrap().remove(0).complete().await.unwrap();
    relay.admin.receipt(&done).await.unwrap();
    relay.admin.cancel(&cancelled).await.unwrap();

    let found = metrics(&relay);
    let endings = ["forwarded", "acknowledged", "dead"]
        .map(|reason| format!("messages_ended_total{{reason=\"{reason}\"}}"));
    let others = ["messages_copied_total", "messages_delivered_total", "dead_letters", "pending_messages"];
    for series in endings.iter().map(String::as_str).chain(others) {
        assert_eq!(found[series], 1.0, "{series}");
    }
}
