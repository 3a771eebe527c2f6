//! `send`.

use std::io::{self, Cursor, Read};

use rustix::process::Signal;
use serde_json::json;

use crate::relay::{Relay, numbered, silent_address};

#[test]
fn a_body_comes_from_the_text_a_file_or_standard_input() {
    let relay = Relay::with_peers();
    assert_eq!(relay.run("alice", "send Bob one").ok().text(), "stored bob:1\n");
    relay.run("alice", "send bob --file").arg(relay.file("body", "two\r\n")).ok();
    let sent = relay.run("alice", "send bob --json").feed("three").ok();
    assert_eq!(sent.object(), json!({ "id": "bob:3", "status": "stored", "reason": null }));
    relay.run("alice", "send bob").feed("").ok();
    assert_eq!(relay.drain(), "one\ntwo\r\n\nthree\n\n");
}

#[test]
fn bad_arguments_are_named_and_send_nothing() {
    let relay = Relay::with_peers();
    for (line, code, cause) in [
        ("send", 2, "<TO>"),
        ("send b/ob x", 2, "is not a name"),
        ("send bob x --file y", 2, "cannot be used with"),
        ("send bob x --timeout 5", 2, "unit"),
        ("send bob x --timeout 0s", 2, "no time"),
        ("send bob x --header novalue", 2, "NAME=VALUE"),
        ("send bob x --header a=1 --header a=2", 2, "twice"),
        ("send bob x --relay 127.0.0.1", 2, "HOST:PORT"),
        (&format!("send bob x --lines --key {}", "k".repeat(250)), 2, "line number"),
        ("send bob --file /no/such/file", 1, "cannot read /no/such/file"),
        ("send bob --lines --file /", 1, "cannot read /"),
        ("send bob x --control", 3, "forbidden"),
        ("send bob x --as bob", 3, "denied"),
    ] {
        relay.run("alice", line).fails(code, cause);
    }
    relay.run("alice", "send bob --lines").feed(b"\xff\xfea\0\n\0").fails(1, "UTF-16");
    relay.run("nobody", "send bob x").fails(1, "holds no credentials");
    let refused = relay.run("alice", "send carol x --json").fails(3, "unknown_recipient");
    assert_eq!(refused.object(), json!({ "id": null, "status": "refused", "reason": "unknown_recipient" }));
    assert_eq!(relay.drain(), "");
}

#[test]
fn a_keyed_rerun_sends_only_what_is_missing() {
    let relay = Relay::with_peers();
    let send = |flags| relay.run("alice", &format!("send bob --lines --key import {flags}"));
    assert_eq!(send("").feed("\u{feff}a\r\n\r\nb\r\n").ok().text(), "stored 2, duplicate 0\n");
    let rerun = send("--json").feed("a\n\nb\nc").ok();
    assert_eq!(rerun.column("status"), json!(["duplicate", "duplicate", "stored"]));
    assert_eq!(rerun.column("id"), json!(["bob:1", "bob:2", "bob:3"]));
    assert_eq!(relay.run("alice", "send bob b --key import:3").ok().text(), "duplicate bob:2\n");
    assert_eq!(relay.drain(), "a\nb\nc\n");
}

#[test]
fn outcomes_are_printed_while_the_input_is_still_open() {
    let relay = Relay::with_peers();
    let mut send = relay.run("alice", "send bob --lines --json").spawn();
    send.write("one\ntw");
    assert!(send.line().contains("bob:1"));
    send.write("o\n");
    assert!(send.line().contains("bob:2"));
    assert_eq!(relay.drain(), "one\ntwo\n");

    let mut send = relay.run("alice", "send carol --lines").spawn();
    send.write("one\n");
    send.wait().fails(3, "stopped at line 1");
}

#[test]
fn input_past_the_limit_is_refused_without_being_read_to_its_end() {
    let relay = Relay::with_peers();
    let mut send = relay.run("alice", "send bob --lines --json").spawn();
    send.feed(b"first\n\n".chain(io::repeat(b'x')));
    let ended = send.wait().fails(3, "stopped at line 3");
    assert_eq!(ended.column("reason"), json!([null, "too_large"]));
    relay.run("alice", "send bob --file /dev/zero").fails(3, "too_large");

    let long = format!("{}\nlater\n", "x".repeat((8 << 20) + 1));
    relay.run("alice", "send bob --lines").feed(long).fails(3, "stopped at line 1");
    assert_eq!(relay.drain(), "first\n");
}

#[test]
fn after_a_refusal_every_queued_line_has_its_object_and_none_is_stored() {
    let relay = Relay::with_peers();
    relay.admin("peer edit bob --max-backlog 1").ok();
    let input = relay.file("input", "a\nb\nc\n");
    let ended =
        relay.run("alice", "send bob --lines --json --timeout 3s --file").arg(input).fails(3, "line 2");
    assert_eq!(ended.column("reason"), json!([null, "outbox_full", "outbox_full"]));
    assert_eq!(ended.stderr.matches("are waiting: outbox_full").count(), 1, "{}", ended.stderr);
    assert_eq!(relay.drain(), "a\n");
}

#[test]
fn a_closed_pipe_ends_it_quietly_but_not_as_a_success() {
    let relay = Relay::with_peers();
    let mut send = relay.run("alice", "send bob --lines --json").spawn();
    send.close_stdout();
    send.write("one\n");
    assert_eq!(send.wait().fails(1, "").stderr, "");
}

#[test]
fn silence_is_unreachable_before_a_send_and_unknown_after_it() {
    let relay = Relay::with_peers();
    let (_socket, silent) = silent_address();
    let by_default = relay.run("alice", "send bob x --relay").arg(&silent).spawn();
    let hurried = relay.run("alice", "send bob x --json --timeout 100ms --relay").arg(&silent);
    assert_eq!(hurried.fails(4, "UDP").object()["reason"], "unavailable");

    let mut send = relay.run("alice", "send bob --lines --json --key k --timeout 3s").spawn();
    send.write("one\n");
    send.line();
    relay.signal(Signal::STOP);
    send.write("two\n");
    assert_eq!(send.wait().fails(4, "with the same --key").object()["status"], "unknown");
    by_default.wait().fails(4, "within 10s");
}

#[test]
fn a_long_timeout_outlasts_a_restart_but_not_a_wrong_certificate() {
    let (mut relay, other) = (Relay::with_peers(), Relay::with_peers());
    relay.run("alice", "send bob x --timeout 1h --relay").arg(&other.address).fails(1, "do not trust");

    relay.stop(Signal::TERM).ok();
    let patient = relay.run("alice", "send bob late --timeout 1h").spawn();
    // This one started later, so the patient one's first attempt has failed by the time it ends.
    relay.run("alice", "send bob never --timeout 11s").fails(4, "within 11s");
    relay.start();
    patient.wait().ok();
    assert_eq!(relay.drain(), "late\n");
}

#[test]
fn wait_ack_tells_acknowledged_from_ignored_and_purged() {
    let relay = Relay::with_peers();
    let recv = relay.run("bob", "recv --count 3").spawn();
    relay.run("alice", "send bob --lines --wait-ack").feed("a\nb\nc").ok();
    recv.wait().ok();

    let mut send = relay.run("alice", "send bob --lines --json --wait-ack --timeout 3s").spawn();
    send.feed(&b"a\nb\n"[..]);
    send.line();
    relay.run("bob", "ack bob:5").ok();
    send.wait().fails(5, "not acknowledged by bob within 3s");

    let mut send = relay.run("alice", "send bob x --wait-ack").spawn();
    assert_eq!(send.line(), "stored bob:6");
    relay.admin("purge bob --force").ok();
    send.wait().fails(5, "purged");
}

#[test]
fn text_by_lines_and_a_binary_file_are_unchanged_across_a_kill() {
    let mut relay = Relay::with_peers();
    let binary: Vec<_> = (0..3_000_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    relay.run("bob", "send alice --file").arg(relay.file("binary", &binary)).ok();

    let received = std::fs::File::create(relay.path("received")).unwrap();
    let recv = relay.run("bob", "recv --count 200000").stdout(received).spawn();
    let mut send = relay.run("alice", "send bob --lines --timeout 5m").spawn();
    send.write(numbered(0..100_000));
    while relay.info("bob")["presence"] == "offline" {}
    send.write(numbered(100_000..150_000));
    relay.stop(Signal::KILL);
    send.feed(Cursor::new(numbered(150_000..200_000)));
    relay.start();

    assert_eq!(send.wait().fails(0, "connected again").text(), "stored 200000, duplicate 0\n");
    recv.wait().ok();
    assert!(std::fs::read_to_string(relay.path("received")).unwrap() == numbered(0..200_000));
    assert_eq!(relay.drain(), "");
    assert!(relay.run("alice", "recv --raw --count 1").ok().stdout == binary);
}
