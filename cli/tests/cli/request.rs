//! `waypost request` and `waypost reply`.

use serde_json::json;

use crate::relay::Relay;

/// Has bob take one request, and returns where to reply.
fn take_request(relay: &Relay, body: &str) -> String {
    let request = relay.run("bob", "recv --count 1 --json").ok().object();
    assert_eq!(request["body"], body);
    request["headers"]["waypost-reply-to"].as_str().unwrap().into()
}

#[test]
fn a_request_prints_its_reply_or_its_failure() {
    let relay = Relay::with_peers();
    let asking = relay.run("alice", "request bob ping").spawn();
    relay.run("bob", "reply").arg(take_request(&relay, "ping")).arg("pong").ok();
    assert_eq!(asking.wait().ok().text(), "pong\n");

    let asking = relay.run("alice", "request bob again --json").spawn();
    relay.run("bob", "reply").arg(take_request(&relay, "again")).feed([0xff]).ok();
    assert_eq!(asking.wait().ok().object(), json!({"from": "bob", "headers": {}, "body_base64": "/w=="}));

    let asking = relay.run("alice", "request bob more").spawn();
    relay.run("bob", "reply --fail").arg(take_request(&relay, "more")).arg("no \x1b[2J more").ok();
    assert!(!asking.wait().fails(1, "the recipient failed").stderr.contains('\x1b'));
}

#[test]
fn each_way_to_go_without_an_answer_has_its_exit_code() {
    let relay = Relay::with_peers();
    relay.run("alice", "request nobody hello").fails(3, "unknown_recipient");
    relay.run("bob", "reply alice/00000000000000000000000000000001 hello").fails(2, "no address for a reply");
    relay
        .run("alice", "request bob hello --timeout 3s")
        .fails(5, "stored as bob:1, but not answered in time");
    relay
        .run("bob", "reply")
        .arg(take_request(&relay, "hello"))
        .arg("late")
        .fails(3, "whoever asked has gone");
}
