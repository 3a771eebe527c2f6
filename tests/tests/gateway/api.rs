//! Sending over HTTP, and who may.

use reqwest::Method;
use serde_json::{Value, json};
use waypost_actors::Size;
use waypost_client::{PeerEdit, Profile, Rate, Throttle};
use waypost_gateway::{Gateway, GatewayOptions, StartError};
use waypost_tests::{name, until};

use crate::hub::{Hub, Web, answer, column, options, problem};

#[tokio::test]
async fn a_message_arrives_as_it_was_sent_and_a_key_stores_one_copy() {
    let hub = Hub::start().await;
    let (alice, bob) = (hub.service("alice").await, hub.service("bob").await);
    let message = json!({ "to": "Bob", "body": "naïve\n", "key": "k", "headers": { "a": "b" } });
    for status in ["stored", "duplicate"] {
        let outcome = json!({ "id": "bob:1", "status": status, "reason": null });
        assert_eq!(alice.send(message.clone()).await, (200, outcome));
    }
    alice.send(json!({ "to": "bob", "body_base64": "/wA=" })).await;

    let (_, mut batch) = bob.poll("").await;
    assert!(batch["messages"][0].as_object_mut().unwrap().remove("sent_at").unwrap().is_string());
    let first = json!({ "id": "bob:1", "seq": 1, "from": "alice", "to": "bob", "lane": "normal",
        "redelivered": false, "headers": { "a": "b" }, "body": "naïve\n" });
    assert_eq!(batch["messages"][0], first);
    assert_eq!(column(&batch["messages"], "body_base64"), json!([null, "/wA="]));
    assert_eq!(hub.gateway.usage().connections, 2, "each peer kept its connection");
}

#[tokio::test]
async fn a_list_has_an_outcome_for_each_and_what_is_refused_for_now_is_never_overtaken_or_stored_later() {
    let hub = Hub::start_with(|settings| settings.max_body = Size(8)).await;
    let (alice, bob) = (hub.service("alice").await, hub.service("bob").await);
    let throttle = Some(Throttle::Limited(Rate::new(3, 0.01).unwrap()));
    hub.relay.admin.edit_peer(&name("alice"), PeerEdit { throttle, ..PeerEdit::default() }).await.unwrap();

    let list =
        [("bob", "1"), ("nobody", "x"), ("bob", "far too long"), ("bob", "2"), ("bob", "3"), ("bob", "4")];
    let list: Value = list.iter().map(|(to, body)| json!({ "to": to, "body": body })).collect();
    let response = alice.post("/v1/messages", list).send().await.unwrap();
    assert_eq!(response.headers()["retry-after"], "100");
    let (_, outcomes) = answer(response).await;
    let reasons = json!([null, "unknown_recipient", "too_large", null, null, "rate_limited"]);
    assert_eq!(column(&outcomes, "reason"), reasons);

    let one_more = alice.post("/v1/messages", json!({ "to": "bob", "body": "5" }));
    assert_eq!(problem(one_more).await, (429, "rate_limited".into()));
    let edit = PeerEdit { throttle: Some(Throttle::Unlimited), ..PeerEdit::default() };
    hub.relay.admin.edit_peer(&name("alice"), edit).await.unwrap();
    alice.send(json!({ "to": "bob", "body": "6" })).await;
    assert_eq!(column(&bob.poll("").await.1["messages"], "body"), json!(["1", "2", "3", "6"]));
}

#[tokio::test]
async fn a_request_is_answered_by_sending_to_its_header() {
    let hub = Hub::start().await;
    let (bob, to) = (hub.service("bob").await, name("bob"));
    let answering = async {
        let asker = bob.poll("wait=60s").await.1["messages"][0]["headers"]["waypost-reply-to"].take();
        bob.send(json!({ "to": asker, "body": "pong" })).await
    };
    let (reply, _) =
        tokio::join!(hub.relay.admin.request(&to, "ping", std::time::Duration::from_secs(60)), answering);
    assert_eq!(reply.unwrap().body(), b"pong");
}

#[tokio::test]
async fn bad_input_is_a_problem_that_stores_nothing() {
    let hub = Hub::start_with(|settings| settings.gateway.max_request = Size(64 << 10)).await;
    let bob = hub.service("bob").await;
    let good = json!({ "to": "bob", "body": "" });
    for (json, status, reason) in [
        (json!({ "to": "bob" }), 400, "invalid"),
        (json!({ "to": "b b", "body": "x" }), 400, "invalid"),
        (json!({ "to": "bob", "body": "x", "lane": "control" }), 400, "invalid"),
        (json!([good, { "to": "bob", "body": 5 }]), 400, "invalid"),
        (json!(vec![&good; 1001]), 413, "too_large"),
        (json!({ "to": "bob", "body": "x".repeat(64 << 10) }), 413, "too_large"),
        (json!({ "to": "nobody", "body": "x" }), 404, "unknown_recipient"),
    ] {
        assert_eq!(problem(bob.post("/v1/messages", json)).await, (status, reason.into()));
    }
    for query in ["wait=61s", "wait=1500ms", "wait=5", "max=0", "max=x", "ack=AAAA", "wiat=1s"] {
        assert_eq!(
            problem(bob.get(&format!("/v1/messages?{query}"))).await,
            (400, "invalid".into()),
            "{query}"
        );
    }
    assert_eq!(problem(bob.get("/v2")).await.0, 404);
    assert_eq!(problem(bob.request(Method::PUT, "/v1/ack")).await.0, 405);
    assert_eq!(hub.backlog("bob").await, 0);
    assert_eq!(bob.send(json!(vec![&good; 1000])).await.0, 200);
    assert_eq!(hub.backlog("bob").await, 1000);
    hub.until_all_is_given_back().await;
}

#[tokio::test]
async fn a_token_has_its_peers_rights_and_none_once_revoked() {
    let hub = Hub::start().await;
    let (sensor, other) = (hub.add("sensor", Profile::Device).await, hub.add("other", Profile::Device).await);
    let to_other = sensor.post("/v1/messages", json!({ "to": "other", "body": "x" }));
    assert_eq!(problem(to_other).await, (403, "forbidden".into()));
    hub.mail("other", "private").await;
    let cursor = other.poll("").await.1["cursor"].take();
    assert_eq!(problem(sensor.post("/v1/ack", json!({ "ids": ["other:1"] }))).await.0, 403);
    assert_eq!(problem(sensor.post("/v1/ack", json!({ "cursor": cursor }))).await.0, 400);
    assert_eq!(hub.backlog("other").await, 1);

    let parked = tokio::spawn(sensor.poll("wait=60s"));
    let mut stream = sensor.get("/sse").send().await.unwrap();
    hub.until_requests(2).await;
    hub.relay.admin.revoke(&name("sensor")).await.unwrap();
    assert_eq!(parked.await.unwrap().0, 401);
    while stream.chunk().await.unwrap().is_some() {}
    for token in [&sensor.token, "", "nonsense"] {
        let web = Web { token: token.into(), ..sensor.clone() };
        for request in [web.get("/v1/messages"), web.get("/sse"), web.post("/mcp", json!({}))] {
            assert_eq!(problem(request).await, (401, "unauthorized".into()));
        }
    }
    hub.until_all_is_given_back().await;
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused_unless_it_is_listed() {
    let hub = Hub::start_with(|settings| {
        settings.gateway.hosts = vec!["relay.test".into()];
        settings.gateway.origins = vec!["https://app.test".into()];
    })
    .await;
    let bob = hub.service("bob").await;
    for (header, value, status) in [
        ("host", "rebound.test:7461", 403),
        ("host", "localhost.rebound.test", 403),
        ("host", "RELAY.test:80", 200),
        ("host", "[::1]:7461", 200),
        ("origin", "https://other.test", 403),
        ("origin", "null", 403),
        ("origin", "https://app.test", 200),
        ("origin", &bob.url, 200),
    ] {
        for path in ["/healthz", "/sse"] {
            let response = bob.get(path).header(header, value).send().await.unwrap();
            assert_eq!(response.status(), status, "{header}: {value}");
        }
    }
}

#[tokio::test]
async fn a_preflight_needs_no_token_and_only_a_listed_origin_gets_its_headers() {
    const APP: &str = "https://app.test";
    let hub = Hub::start_with(|settings| settings.gateway.origins = vec![APP.into()]).await;
    let bob = hub.service("bob").await;
    let preflight = |path: &str, origin: &str| {
        let request = bob.http.request(Method::OPTIONS, format!("{}{path}", bob.url));
        request.header("origin", origin).header("access-control-request-method", "POST").send()
    };
    for path in ["/v1/messages", "/mcp"] {
        let allowed = preflight(path, APP).await.unwrap();
        let allows = |what| allowed.headers()[format!("access-control-allow-{what}")].to_str().unwrap();
        assert_eq!((allowed.status().as_u16(), allows("origin")), (204, APP));
        // A browser's wildcard does not cover `authorization`.
        assert!(allows("methods").contains("POST") && allows("headers").contains("authorization"));

        let refused = preflight(path, "https://other.test").await.unwrap();
        assert!(refused.status() == 403 && !refused.headers().contains_key("access-control-allow-origin"));
    }
    // A page must be able to read an error too.
    let stranger = Web { token: "wrong".into(), ..bob.clone() };
    let denied = stranger.get("/v1/messages").header("origin", APP).send().await.unwrap();
    assert!(denied.status() == 401 && denied.headers()["access-control-allow-origin"] == APP);
}

#[tokio::test]
async fn a_body_may_start_with_a_byte_order_mark() {
    let hub = Hub::start().await;
    let request = hub.service("bob").await.request(Method::POST, "/v1/messages");
    let response = request.body("\u{feff}{\"to\": \"BOB\", \"body\": \"x\"}\r\n").send().await.unwrap();
    assert_eq!(answer(response).await.1["id"], "bob:1");
}

#[tokio::test]
async fn a_body_in_utf_16_is_refused_as_that() {
    let hub = Hub::start().await;
    let request = hub.service("bob").await.request(Method::POST, "/v1/messages");
    let response = request.body(&b"\xff\xfe{\0}\0"[..]).send().await.unwrap();
    assert!(response.status() == 400 && response.text().await.unwrap().contains("UTF-16"));
}

#[tokio::test]
async fn plain_text_off_loopback_needs_a_proxy() {
    let hub = Hub::start().await;
    let open = GatewayOptions { listen: ([0, 0, 0, 0], 0).into(), ..options(&hub.relay) };
    assert!(matches!(Gateway::start(hub.relay.node().clone(), open.clone()), Err(StartError::PlainText(_))));
    GatewayOptions { behind_proxy: true, ..open }.check().unwrap();
}

#[tokio::test]
async fn behind_a_proxy_the_metrics_need_a_viewers_token() {
    let hub = Hub::start().await;
    let proxied = GatewayOptions { behind_proxy: true, ..options(&hub.relay) };
    let gateway = Gateway::start(hub.relay.node().clone(), proxied).unwrap();
    let bob = Web { url: gateway.url(), ..hub.service("bob").await };
    assert_eq!(problem(Web { token: String::new(), ..bob.clone() }.get("/metrics")).await.0, 401);
    assert_eq!(problem(bob.get("/metrics")).await.0, 403);
    let edit = PeerEdit { role: Some(waypost_client::Role::Viewer), ..PeerEdit::default() };
    hub.relay.admin.edit_peer(&name("bob"), edit).await.unwrap();
    assert!(bob.get("/metrics").send().await.unwrap().text().await.unwrap().ends_with("# EOF\n"));
}

#[tokio::test]
async fn the_description_names_every_schema_it_refers_to_and_only_paths_that_exist() {
    let hub = Hub::start().await;
    let nobody = Web { token: String::new(), ..hub.service("bob").await };
    let (_, description) = answer(nobody.get("/openapi.json").send().await.unwrap()).await;
    for reference in description.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(description.pointer(pointer).is_some(), "{pointer}");
    }
    assert!(description["paths"]["/v1/messages"]["get"].is_object());
    for (path, methods) in description["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let request = nobody.request(method.to_uppercase().parse().unwrap(), path);
            let expected = if path.starts_with("/v1") { 401 } else { 200 };
            assert_eq!(request.send().await.unwrap().status(), expected, "{method} {path}");
        }
    }
}

#[tokio::test]
async fn sessions_and_requests_are_bounded_and_idle_sessions_end() {
    let hub = Hub::start_with(|settings| {
        (settings.gateway.max_sessions, settings.gateway.max_requests_per_peer) = (1, 1);
        settings.gateway.session_idle = std::time::Duration::from_millis(300);
    })
    .await;
    let (alice, bob) = (hub.service("alice").await, hub.service("bob").await);
    let parked = tokio::spawn(bob.poll("wait=60s"));
    hub.until_requests(1).await;
    assert_eq!(problem(bob.get("/v1/messages")).await, (429, "too_many_requests".into()));
    assert_eq!(problem(alice.get("/v1/messages")).await, (503, "relay_full".into()));
    hub.mail("bob", "wake").await;
    assert_eq!(parked.await.unwrap().0, 200);
    assert_eq!(alice.poll("").await.0, 204, "the idle session made way");

    until("the session to end", || hub.gateway.usage().sessions == 0).await;
    let is_session = |path: &str| path.contains("alice") && path.contains("session");
    until("its actor to stop", || !hub.relay.node().actors().iter().any(|actor| is_session(actor.path())))
        .await;
}
