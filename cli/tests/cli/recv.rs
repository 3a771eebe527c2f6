//! `recv` and `ack`.

use std::fs::File;

use rustix::process::Signal;
use serde_json::json;

use crate::relay::{Relay, numbered};

#[test]
fn json_has_every_field_and_base64_for_what_is_not_text() {
    let relay = Relay::with_peers();
    relay.run("alice", "send bob héllo --header k=v=w").ok();
    let mut message = relay.run("bob", "recv --json --count 1 --no-ack").ok().object();
    humantime::parse_rfc3339(message["sent_at"].take().as_str().unwrap()).unwrap();
    let expected = json!({
        "id": "bob:1", "seq": 1, "from": "alice", "to": "bob", "lane": "normal", "redelivered": false,
        "sent_at": null, "headers": { "k": "v=w" }, "body": "héllo",
    });
    assert_eq!(message, expected);
    assert_eq!(relay.run("bob", "recv --json --wait 0s").ok().object()["redelivered"], true);

    relay.admin("send bob --control").feed(b"\xff\x00").ok();
    let binary = relay.run("bob", "recv --json --wait 0s").ok().object();
    assert_eq!((binary.get("body"), &binary["body_base64"]), (None, &json!("/wA=")));
    assert_eq!(binary["lane"], "control");
    relay.run("bob", "recv --json --raw").fails(2, "--raw");
}

#[test]
fn count_leaves_the_rest_untouched() {
    let relay = Relay::with_peers();
    relay.run("alice", "send bob --lines").feed("a\nb\nc").ok();
    assert_eq!(relay.run("bob", "recv --count 2 --raw").ok().text(), "ab");
    let rest = relay.run("bob", "recv --json --wait 50ms").ok().object();
    assert_eq!((&rest["body"], &rest["redelivered"]), (&json!("c"), &json!(false)));
}

#[test]
fn no_wait_takes_a_backlog_of_many_ack_windows() {
    let relay = Relay::with_peers();
    relay.admin("peer edit bob --profile device").ok();
    relay.run("alice", "send bob --lines").feed(numbered(0..200)).ok();
    assert_eq!(relay.drain(), numbered(0..200));
}

#[test]
fn what_was_not_written_out_is_not_acknowledged() {
    let relay = Relay::with_peers();
    let mut recv = relay.receiver("");
    recv.close_stdout();
    relay.run("alice", "send bob kept").ok();
    assert_eq!(recv.wait().ok().stderr, "");
    let full = File::options().write(true).open("/dev/full").unwrap();
    relay.run("bob", "recv").stdout(full).fails(1, "cannot write to standard output");
    assert_eq!(relay.drain(), "kept\n");
}

#[test]
fn a_signal_confirms_what_was_printed() {
    let relay = Relay::with_peers();
    for signal in [Signal::INT, Signal::TERM] {
        let mut recv = relay.receiver("");
        let send = relay.run("alice", "send bob last").spawn();
        assert_eq!(recv.line(), "last");
        recv.signal(signal);
        recv.wait().ok();
        send.wait().ok();
        assert_eq!(relay.drain(), "");
    }
}

#[test]
fn a_blocked_output_stops_neither_the_connection_nor_a_signal() {
    let relay = Relay::with_peers();
    let mut recv = relay.receiver("");
    let large = format!("begun\n{}", "x".repeat(4 << 20));
    relay.run("alice", "send bob").feed(large.clone()).ok();
    assert_eq!(recv.line(), "begun");
    relay.admin("peer kick bob").ok();
    recv.says("connected again");
    recv.signal(Signal::TERM);
    recv.exited();
    recv.wait().ok();
    assert!(relay.drain() == large + "\n");
}

#[test]
fn who_displaces_whom() {
    let relay = Relay::with_peers();
    let first = relay.receiver("");
    relay.admin("recv --as bob").fails(3, "--takeover");
    relay.run("bob", "recv --standby --wait 100ms").ok();
    relay.run("alice", "send bob x --wait-ack").ok();
    relay.admin("recv --as bob --takeover --wait 0s").ok();
    assert_eq!(first.wait().fails(1, "took over").text(), "x\n");

    let second = relay.receiver("--count 2");
    let standby = relay.run("bob", "recv --standby --count 1").spawn();
    relay.run("alice", "send bob --lines").feed("a\nb\nc").ok();
    assert_eq!([second, standby].map(|recv| recv.wait().ok().text()), ["a\n", "b\n"]);
    assert_eq!(relay.run("bob", "recv --standby --wait 0s").ok().text(), "c\n");
}

#[test]
fn a_lost_relay_is_not_taken_for_an_empty_outbox() {
    let mut relay = Relay::with_peers();
    let recv = relay.receiver("--wait 5s");
    relay.stop(Signal::TERM).ok();
    let ended = recv.wait().fails(4, "unreachable");
    assert_eq!(ended.stderr.matches("offline").count(), 1, "{}", ended.stderr);
}

#[test]
fn ack_takes_ids_and_ranges_of_ones_own_outbox() {
    let relay = Relay::with_peers();
    relay.run("alice", "send bob --lines").feed("1\n2\n3\n4\n5\n6").ok();
    relay.run("bob", "send alice x").ok();
    for bad in ["bob", "bob:0", "bob:3-2", "bob:1-", "bob:1-2-3"] {
        relay.run("bob", "ack").arg(bad).fails(2, "bob:5-9");
    }
    relay.run("bob", "ack bob:2 alice:1").fails(1, "only its own");
    relay.admin("ack --as alice bob:2").fails(1, "only its own");
    assert_eq!(relay.run("bob", "ack bob:1 bob:3-4").ok().text(), "acknowledged bob:1 bob:3-4\n");
    let both = relay.admin("ack --json bob:6 alice:1").ok();
    assert_eq!(both.column("acknowledged"), json!([["alice:1"], ["bob:6"]]));
    assert_eq!(relay.drain(), "2\n5\n");
    assert_eq!(relay.run("alice", "recv --wait 0s").ok().text(), "");
}

#[test]
fn a_wait_that_runs_out_during_a_restart_ends_once_the_relay_is_back() {
    let mut relay = Relay::with_peers();
    let mut recv = relay.receiver("--wait 3s");
    relay.stop(Signal::TERM).ok();
    recv.says("offline");
    relay.run("alice", "send bob x --timeout 3s").fails(4, "within 3s");
    relay.start();
    recv.wait().fails(0, "connected again");
}
