//! Every node answers for the whole cluster.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::{Instant, sleep};
use waypost_client::{
    Profile, Role,
    inspect::{Cause, EventKind, Order, Stage},
};
use waypost_tests::{name, ready, store};

use crate::cluster;

#[tokio::test(start_paused = true)]
async fn every_node_gives_the_same_answers_and_counts_a_client_and_an_ending_once() {
    let cluster = cluster(3).await;
    let device = cluster.add("device", Profile::Device, Role::Member).await;
    store(&cluster.admin, &device.name, 0..100, 8).await;
    let elsewhere = (cluster.leader_of(&device.name).await + 1) % 3;
    let mut receiver = cluster.pin_to(elsewhere, &device).await.receive().await.unwrap();
    ready(&mut receiver).await[0].ack();
    sleep(Duration::from_secs(2)).await;

    let viewer = cluster.add("viewer", Profile::Service, Role::Operator).await;
    for node in 0..3 {
        let client = cluster.pin_to(node, &viewer).await;
        let causes: Vec<_> =
            client.why(&device.name).await.unwrap().reasons.iter().map(|reason| reason.cause).collect();
        assert_eq!(causes, [Cause::WindowFull]);
        for (id, stage) in [
            ("device:1", Stage::Acknowledged),
            ("device:17", Stage::Delivered),
            ("device:18", Stage::Waiting),
        ] {
            assert_eq!(client.trace(&id.parse().unwrap()).await.unwrap().stage, stage);
        }
        assert_eq!(client.peek(&device.name, 0, 1).await.unwrap()[0].seq, 2);

        let summaries = client.summaries(Order::Backlog, 1).await.unwrap();
        let figures = summaries.into_iter().map(|(_, summary)| summary.unwrap());
        let figures =
            figures.map(|node| [node.leads, node.backlog.load.count, node.acknowledged, node.connections]);
        let totals = figures.fold([0; 4], |all, node| std::array::from_fn(|index| all[index] + node[index]));
        assert_eq!(totals, [8, 99, 1, 3]);

        let actors =
            client.inspect("device").await.unwrap().into_iter().flat_map(|(_, found)| found.unwrap());
        let paths: BTreeSet<_> = actors.map(|actor| actor.path).collect();
        assert_eq!(paths, ["guest/device", "outbox/device", "session/device"].map(String::from).into());
        client.close().await.unwrap();
        sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_gone_delays_no_answer_past_a_second_and_streams_go_on_without_it() {
    let mut cluster = cluster(3).await;
    let bob = cluster.add("bob", Profile::Service, Role::Member).await.name;
    let leader = cluster.leader_of(&bob).await;
    let client =
        cluster.pin_to((leader + 1) % 3, &cluster.add("olga", Profile::Service, Role::Operator).await).await;
    let (mut watch, mut events) =
        (client.watch(vec![bob.clone()]).await.unwrap(), client.relay_events(false).await.unwrap());
    store(&client, &bob, 0..1, 8).await;
    let news = watch.next().await.unwrap();
    assert_eq!((&news.node, news.items[0].seq), (&cluster.nodes[leader].name, 1));

    cluster.nodes[leader].kill().await;
    let start = Instant::now();
    let (tree, why) = tokio::join!(client.tree(5), client.why(&bob));
    assert!(start.elapsed() < Duration::from_secs(1));
    let silent: Vec<_> =
        tree.unwrap().into_iter().filter(|(_, rows)| rows.is_none()).map(|(node, _)| node).collect();
    assert_eq!(silent, [name(&format!("n{leader}"))]);
    assert_eq!(why.unwrap().reasons[0].cause, Cause::NoQuorum);

    store(&client, &bob, 1..2, 8).await;
    assert_eq!(watch.next().await.unwrap().items[0].seq, 2);
    while !events.next().await.unwrap().items.iter().any(|event| event.kind == EventKind::Leading) {}
}
