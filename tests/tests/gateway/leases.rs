//! Leases, and failed attempts, over HTTP.

use reqwest::Method;
use serde_json::{Value, json};
use waypost_client::{Profile, QueueEdit};
use waypost_tests::name;

use crate::hub::{Hub, Web, answer, problem};

async fn lease(worker: &Web, wait: &str) -> (u16, Value) {
    let request = worker.request(Method::POST, &format!("/v1/queues/builds/lease?wait={wait}"));
    answer(request.send().await.unwrap()).await
}

async fn act(worker: &Web, lease: &Value, action: &str, json: Option<Value>) -> u16 {
    let request =
        worker.request(Method::POST, &format!("/v1/leases/{}/{action}", lease["id"].as_str().unwrap()));
    json.iter().fold(request, |request, json| request.json(json)).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn a_job_is_leased_renewed_abandoned_and_completed_and_only_by_its_holder() {
    let hub = Hub::start().await;
    hub.relay.admin.add_queue(&name("queue:builds"), QueueEdit::default()).await.unwrap();
    let (worker, other) = (hub.service("worker").await, hub.service("other").await);
    assert_eq!(lease(&worker, "0s").await.0, 204);
    let sending = async {
        hub.until_requests(1).await;
        other.send(json!({ "to": "queue:builds", "body": "job" })).await
    };
    let ((_, first), _) = tokio::join!(lease(&worker, "60s"), sending);
    let facts = ["job", "from", "body", "attempt", "term_ms"].map(|key| first[key].clone());
    assert_eq!(json!(facts), json!(["queue:builds:1", "other", "job", 1, 120_000]));
    assert_eq!(lease(&other, "0s").await.0, 204);
    assert_eq!(act(&other, &first, "complete", None).await, 409);
    assert_eq!(act(&worker, &first, "heartbeat", None).await, 200);

    assert_eq!(act(&worker, &first, "abandon", Some(json!({ "verdict": "hand_back" }))).await, 200);
    let (_, second) = lease(&worker, "60s").await;
    assert_eq!(act(&worker, &second, "abandon", None).await, 200);
    let (_, third) = lease(&worker, "60s").await;
    assert_eq!([&second["attempt"], &third["attempt"]], [1, 2]);
    for action in ["heartbeat", "complete", "abandon"] {
        assert_eq!(act(&worker, &first, action, None).await, 409, "{action}");
    }
    assert_eq!(act(&worker, &third, "complete", None).await, 200);
    assert_eq!(lease(&worker, "0s").await.0, 204);

    let device = hub.add("sensor", Profile::Device).await;
    assert_eq!(lease(&device, "0s").await.0, 403);
    assert_eq!(problem(worker.request(Method::POST, "/v1/queues/other/lease")).await.0, 404);
    assert_eq!(problem(worker.request(Method::POST, "/v1/leases/nonsense/complete")).await.0, 400);
    hub.until_all_is_given_back().await;
}

#[tokio::test]
async fn a_poll_for_a_lease_that_is_cancelled_takes_no_job() {
    let hub = Hub::start().await;
    hub.relay.admin.add_queue(&name("queue:builds"), QueueEdit::default()).await.unwrap();
    let worker = hub.service("worker").await;
    lease(&worker, "0s").await;
    tokio::select! {
        leased = lease(&worker, "60s") => panic!("{leased:?}"),
        () = hub.until_requests(1) => {}
    }
    hub.until_requests(0).await;
    hub.mail("queue:builds", "job").await;
    assert_eq!(lease(&worker, "60s").await.1["attempt"], 1);
}

#[tokio::test]
async fn a_peer_fails_or_rejects_only_its_own_messages() {
    let hub = Hub::start().await;
    let (alice, bob) = (hub.service("alice").await, hub.service("bob").await);
    hub.mail("bob", "poison").await;
    assert_eq!(problem(alice.post("/v1/messages/bob:1/fail", json!({}))).await.0, 403);
    for (verdict, fate) in [("fail", "again"), ("reject", "dead")] {
        let judged = bob.post("/v1/messages/bob:1/fail", json!({ "verdict": verdict })).send().await.unwrap();
        assert_eq!(answer(judged).await.1["fate"], fate);
    }
    assert_eq!(bob.poll("").await.0, 204);
}
