//! `channel`, `attention`, `send --live` and `recv --pull`.

use rustix::process::Signal;
use serde_json::json;

use crate::relay::{Relay, numbered};

/// With alice and bob in channel:ops.
fn relay() -> Relay {
    let relay = Relay::with_peers();
    relay.admin("channel add ops --topic").arg("night\n\u{1b}[2Jshift").ok();
    relay.run("alice", "channel join channel:ops").ok();
    relay.admin("channel join ops bob").ok();
    relay
}

fn say(relay: &Relay, text: &str) {
    relay.run("alice", "send channel:ops --wait-ack").arg(text).ok();
}

#[test]
fn a_channel_is_added_joined_heard_left_and_removed() {
    let relay = relay();
    relay.admin("channel add ops").fails(3, "already exists");
    relay.admin("channel add queue:ops").fails(2, "a channel is needed");
    relay.run("bob", "channel add dev").fails(3, "only an operator");
    relay.run("bob", "channel join dev").fails(3, "no channel is named dev");
    assert!(relay.run("bob", "channel ls").ok().text().ends_with("night\\u000a\\u001b[2Jshift\n"));
    relay.run("bob", "channel topic ops days").ok();
    let info = relay.run("bob", "channel info ops --json").ok().object();
    assert_eq!([&info["topic"], &info["peers"]], [&json!("days"), &json!(["alice", "bob"])]);

    relay.run("alice", "send channel:ops hi --mention bob --wait-ack").ok();
    let copy = relay.run("bob", "recv --wait 0s --json").ok().object();
    let told = ["from", "to", "channel", "mentioned", "body"].map(|field| copy[field].clone());
    assert_eq!(json!(told), json!(["alice", "bob", "channel:ops", true, "hi"]));
    assert_eq!(relay.run("alice", "recv --wait 0s").ok().text(), "");

    relay.run("bob", "channel leave ops").ok();
    say(&relay, "unheard");
    assert_eq!(relay.drain(), "");
    relay.admin("channel rm ops").fails(1, "--force");
    relay.admin("channel rm ops --force").ok();
    assert_eq!(relay.admin("channel ls --json").ok().text(), "");
    relay.run("alice", "send channel:ops x").fails(3, "unknown_recipient");
}

#[test]
fn attention_and_copies_outlast_a_kill() {
    let mut relay = relay();
    relay.run("bob", "attention asleep").fails(2, "open, dnd, focus");
    relay.run("bob", "attention focus").ok();
    relay.run("alice", "send channel:ops --lines").feed(numbered(0..3000)).ok();
    relay.stop(Signal::KILL);
    relay.start();
    say(&relay, "@bob now");
    assert_eq!(relay.drain(), "@bob now\n");
    assert_eq!(relay.run("bob", "recv --wait 0s --pull ops --count 2").ok().text(), numbered(0..2));
    relay.run("bob", "attention dnd").ok();
    assert_eq!(relay.drain(), numbered(2..3000));

    relay.run("bob", "channel mode ops quiet").ok();
    let shown = relay.run("bob", "attention --json").ok().object();
    assert_eq!(shown, json!({ "attention": "dnd", "modes": { "channel:ops": "quiet" } }));
    say(&relay, "chat");
    assert_eq!(relay.drain(), "");
    assert_eq!(relay.run("bob", "recv --wait 0s --pull").ok().text(), "chat\n");
}

#[test]
fn a_live_message_reaches_a_running_recv_once() {
    let relay = relay();
    let sent = relay.run("alice", "send channel:ops lost --live --json").ok().object();
    assert_eq!(sent, json!({ "status": "live", "reached": 0 }));
    relay.run("alice", "send bob x --live --wait-ack").fails(2, "cannot be used with");
    relay.run("alice", "send nobody x --live").fails(3, "unknown_recipient");

    let mut recv = relay.receiver("--count 4");
    assert_eq!(relay.run("alice", "send channel:ops both --live --key k").ok().text(), "live, reached 1\n");
    relay.run("alice", "send channel:ops both --key k --wait-ack").ok();
    relay.run("alice", "send bob --live --lines").feed("one\ntwo\n").ok();
    assert_eq!([recv.line(), recv.line(), recv.line()], ["both", "one", "two"]);
    recv.wait().ok();
    assert_eq!(relay.drain(), "");
}

#[test]
fn bench_counts_each_members_copies() {
    let relay = Relay::with_peers();
    let report = relay.admin("bench --channel --recipients 20 --count 500 --json").ok().object();
    assert_eq!(report["messages"], 10_000);
}
