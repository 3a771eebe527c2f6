//! Long polls.

use serde_json::json;
use waypost_client::{Flow, Lane, Message};
use waypost_gateway::Gateway;
use waypost_tests::name;

use crate::hub::{Hub, Web, column, options};

#[tokio::test]
async fn a_parked_poll_wakes_for_a_message_a_control_message_and_a_resume() {
    let hub = Hub::start().await;
    let (bob, admin) = (hub.service("bob").await, &hub.relay.admin);
    let mut cursor = String::new();
    for expected in ["first", "urgent", "held"] {
        if expected == "urgent" {
            admin.set_flow(Flow::Held).await.unwrap();
            hub.mail("bob", "held").await;
        }
        let parked = tokio::spawn(bob.poll(&format!("wait=60s&ack={cursor}")));
        hub.until_requests(1).await;
        match expected {
            "first" => hub.mail("bob", "first").await,
            "urgent" => {
                drop(admin.send(&name("bob"), Message::new("urgent").lane(Lane::Control)).await.await)
            }
            _ => admin.set_flow(Flow::Open).await.unwrap(),
        }
        let (_, batch) = parked.await.unwrap();
        assert_eq!(column(&batch["messages"], "body"), json!([expected]));
        cursor = batch["cursor"].as_str().unwrap().into();
    }
}

#[tokio::test]
async fn both_lanes_come_sorted_and_a_cursor_settles_exactly_what_its_answer_carried() {
    let hub = Hub::start().await;
    let bob = hub.service("bob").await;
    for (body, lane) in [("question", Lane::Normal), ("later", Lane::Normal), ("answer", Lane::Control)] {
        hub.relay.admin.send(&name("bob"), Message::new(body).lane(lane)).await.await.into_result().unwrap();
    }
    let (_, two) = bob.poll("max=2").await;
    assert_eq!(column(&two["messages"], "body"), json!(["question", "answer"]));
    let (_, all) = bob.poll("").await;
    assert_eq!(column(&all["messages"], "seq"), json!([1, 2, 3]));
    assert_eq!(column(&all["messages"], "redelivered"), json!([true, false, true]));

    // A replayed cursor settles nothing more.
    for _ in 0..2 {
        assert_eq!(column(&bob.poll_after(&two).await.1["messages"], "body"), json!(["later"]));
    }
    assert_eq!(bob.post("/v1/ack", json!({ "ids": ["bob:2"] })).send().await.unwrap().status(), 204);
    assert_eq!(bob.poll("").await.0, 204);
}

#[tokio::test]
async fn a_delayed_message_is_passed_by_later_ones_and_an_expired_one_never_comes() {
    let hub = Hub::start().await;
    let bob = hub.service("bob").await;
    bob.send(json!({ "to": "bob", "body": "expired", "ttl": "1ms" })).await;
    while hub.backlog("bob").await > 0 {}
    let list = json!([{ "to": "bob", "body": "much later", "delay": "1h" }, { "to": "bob", "body": "soon", "delay": "200ms" }]);
    bob.send(list).await;
    assert_eq!(column(&bob.poll("wait=60s").await.1["messages"], "body"), json!(["soon"]));
    assert_eq!(bob.send(json!({ "to": "bob", "body": "", "ttl": "1s", "delay": "2s" })).await.0, 400);
}

#[tokio::test]
async fn an_answer_ends_where_the_peers_memory_does_and_one_message_of_any_size_fits() {
    let hub = Hub::start_with(|settings| settings.gateway.max_request = waypost_actors::Size(4096)).await;
    let bob = hub.service("bob").await;
    for size in [2000, 2000, 50_000, 1] {
        hub.mail("bob", "x".repeat(size)).await;
    }
    let (_, mut batch) = bob.poll("").await;
    for seqs in [json!([1, 2]), json!([3]), json!([4])] {
        assert_eq!(column(&batch["messages"], "seq"), seqs);
        batch = bob.poll_after(&batch).await.1;
    }
    hub.until_all_is_given_back().await;
}

#[tokio::test]
async fn a_cancelled_or_doubled_poll_loses_nothing_and_locks_nobody_out() {
    let hub = Hub::start().await;
    let bob = hub.service("bob").await;
    let cancelled = tokio::spawn(bob.poll("wait=60s"));
    hub.until_requests(1).await;
    cancelled.abort();
    hub.until_requests(0).await;

    let mut polls = tokio::task::JoinSet::new();
    (0..3).for_each(|_| drop(polls.spawn(bob.poll("wait=60s"))));
    for _ in 0..2 {
        let (status, problem) = polls.join_next().await.unwrap().unwrap();
        assert_eq!((status, &problem["reason"]), (409, &json!("superseded")));
    }
    hub.mail("bob", "kept").await;
    assert_eq!(column(&polls.join_next().await.unwrap().unwrap().1["messages"], "body"), json!(["kept"]));
    hub.until_all_is_given_back().await;
}

#[tokio::test]
async fn shutdown_answers_a_parked_poll_and_a_peer_that_comes_back_gets_only_what_it_had_not_acknowledged() {
    let hub = Hub::start().await;
    let (alice, bob) = (hub.service("alice").await, hub.service("bob").await);
    for body in ["1", "2", "3"] {
        hub.mail("bob", body).await;
    }
    let (_, first) = bob.poll("max=1").await;
    bob.poll_after(&first).await;
    let (_, second) = bob.poll("max=1").await;

    let parked = tokio::spawn(alice.get("/v1/messages?wait=60s").send());
    hub.until_requests(1).await;
    hub.gateway.shutdown().await;
    let response = parked.await.unwrap().unwrap();
    assert_eq!((response.status().as_u16(), response.headers().contains_key("retry-after")), (503, true));

    let next = Gateway::start(hub.relay.node().clone(), options(&hub.relay)).unwrap();
    let bob = Web { url: next.url(), ..bob };
    assert_eq!(column(&bob.poll("").await.1["messages"], "body"), json!(["2", "3"]));
    assert_eq!(column(&bob.poll_after(&second).await.1["messages"], "body"), json!(["3"]));
}
