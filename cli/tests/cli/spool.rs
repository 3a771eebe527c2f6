//! `send --spool`, `forward` and `spool`.

use std::{os::unix::fs::PermissionsExt, thread};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    process::Running,
    relay::{Relay, numbered, tree},
};

fn forward(relay: &Relay) -> Running {
    let mut forward = relay.run("alice", "forward").spawn();
    forward.says("forwarding");
    forward
}

#[test]
fn what_is_spooled_without_a_relay_arrives_with_its_keys_and_headers_once_there_is_one() {
    let mut relay = Relay::with_peers();
    relay.stop(Signal::TERM).ok();
    let single = relay.run("alice", "send bob first --spool --json").ok();
    assert_eq!(single.object(), json!({ "id": null, "status": "spooled", "reason": null }));
    for _ in 0..2 {
        let send = relay.run("alice", "send bob --spool --lines --key job --header kind=test");
        assert_eq!(send.feed("a\n\nb\n").ok().text(), "spooled 2\n");
    }
    assert_eq!(relay.run("alice", "spool ls --json").ok().column("messages"), json!([5]));
    let spool = relay.path("alice/spool-alice");
    for path in tree(&spool).iter().chain([&spool]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }

    let forward = relay.run("alice", "forward --drain").spawn();
    relay.start();
    assert_eq!(forward.wait().ok().text(), "forwarded 5, dead 0\n");
    let received = relay.run("bob", "recv --wait 0s --json").ok();
    assert_eq!(received.column("body"), json!(["first", "a", "b"]));
    assert_eq!(received.column("headers")[2], json!({ "kind": "test" }));
    assert!(tree(&spool).iter().all(|path| path.metadata().unwrap().len() < 100));
}

#[test]
fn senders_beside_a_forwarder_that_keeps_being_killed_lose_and_repeat_nothing() {
    const SENDERS: u32 = 4;
    const EACH: u32 = 5000;
    let relay = Relay::with_peers();
    let mut recv = relay.receiver("");
    let (mut running, mut next) = (forward(&relay), Vec::from_iter((0..SENDERS).map(|sender| sender * EACH)));
    thread::scope(|scope| {
        for sender in 0..SENDERS {
            let home = relay.path("alice");
            scope.spawn(move || {
                for first in (sender * EACH..(sender + 1) * EACH).step_by(500) {
                    let send = crate::process::waypost(&home, "send bob --spool --lines");
                    send.feed(numbered(first..first + 500)).ok();
                }
            });
        }
        for count in 1..=SENDERS * EACH {
            let number: u32 = recv.line().split(' ').nth(1).unwrap().parse().unwrap();
            let expected = &mut next[(number / EACH) as usize];
            assert_eq!(number, std::mem::replace(expected, number + 1));
            if count % 1100 == 0 {
                running.signal(Signal::KILL);
                running.exited();
                running = forward(&relay);
            }
        }
    });
    relay.run("alice", "send bob last --spool").ok();
    assert_eq!(recv.line(), "last");
}

#[test]
fn a_sender_that_waits_for_input_blocks_nobody_and_a_second_forwarder_is_turned_away() {
    let relay = Relay::with_peers();
    let (mut recv, running) = (relay.receiver(""), forward(&relay));
    relay.run("alice", "forward").fails(1, "another forwarder is already running");
    let mut slow = relay.run("alice", "send bob --spool --lines --json").spawn();
    slow.write("one\nthr");
    assert!(slow.line().contains("spooled"));
    assert_eq!(relay.run("alice", "send bob two --spool").ok().text(), "spooled\n");
    assert_eq!([recv.line(), recv.line()], ["one", "two"]);
    slow.write("ee\n");
    assert_eq!(recv.line(), "three");
    running.signal(Signal::TERM);
    assert_eq!(running.wait().ok().text(), "forwarded 3, dead 0\n");
}

#[test]
fn dead_letters_are_listed_replayed_and_purged_beside_the_forwarder() {
    let relay = Relay::with_peers();
    relay.run("alice", "send carol --spool").feed(b"\xff\x1b").ok();
    relay.run("alice", "forward --drain").fails(3, "dead letters");
    let mut running = forward(&relay);
    relay.run("alice", "send dave hello --spool").ok();
    running.says("unknown_recipient");
    let dead = relay.run("alice", "spool ls --dead --json").ok();
    assert_eq!(dead.column("reason"), json!(["unknown_recipient", "unknown_recipient"]));
    assert_eq!(dead.column("body"), json!([null, "hello"]));
    assert_eq!(dead.column("body_base64"), json!(["/xs=", null]));

    relay.admin("peer add dave").ok();
    assert_eq!(relay.run("alice", "spool replay dave").ok().text(), "replayed 1\n");
    assert_eq!(relay.admin("recv --as dave --count 1").ok().text(), "hello\n");
    relay.run("alice", "spool purge").fails(1, "nothing was purged");
    assert!(relay.run("alice", "spool ls carol").ok().text().contains("dead: unknown_recipient"));
    assert_eq!(relay.run("alice", "spool purge").feed("y\n").ok().text(), "purged 1\n");
    assert_eq!(relay.run("alice", "spool ls --dead").ok().text(), "");
}

#[test]
fn a_full_spool_keeps_a_prefix_and_says_where_it_stopped() {
    let relay = Relay::with_peers();
    let send = relay.run("alice", "send bob --spool --lines --spool-messages 100").feed(numbered(0..200));
    assert_eq!(send.fails(3, "stopped at line 72: refused: spool_full").text(), "spooled 71\n");
    let floored =
        relay.run("alice", "send bob x --spool --json --spool-min-free 1000PiB").fails(3, "disk_full");
    assert_eq!(floored.object()["reason"], "disk_full");
    relay.run("alice", "send carol --spool").feed(vec![0; 9 << 20]).fails(3, "too_large");

    relay.run("alice", "send carol x --spool").ok();
    assert_eq!(relay.run("alice", "spool purge --force").ok().text(), "purged 0\n");
    assert_eq!(relay.run("alice", "spool purge carol --waiting --force").ok().text(), "purged 1\n");
    relay.run("alice", "forward --drain").ok();
    assert_eq!(relay.drain(), numbered(0..71));
}

#[test]
fn a_forwarder_ends_when_its_spool_is_wiped_and_the_new_spool_is_not_taken_for_the_old() {
    let relay = Relay::with_peers();
    let mut recv = relay.receiver("");
    relay.run("alice", "send bob old --spool").ok();
    relay.run("alice", "forward --drain").ok();
    let running = forward(&relay);
    std::fs::remove_dir_all(relay.path("alice/spool-alice")).unwrap();
    running.wait().fails(1, "spool-alice");
    relay.run("alice", "send bob new --spool").ok();
    relay.run("alice", "forward --drain").ok();
    assert_eq!([recv.line(), recv.line()], ["old", "new"]);
}

#[test]
fn an_administrator_has_a_spool_for_each_peer_that_it_acts_as() {
    let relay = Relay::with_peers();
    relay.admin("send bob hello --spool --as alice").ok();
    assert_eq!(relay.admin("forward --drain").ok().text(), "forwarded 0, dead 0\n");
    relay.admin("forward --drain --as alice").ok();
    assert_eq!(relay.run("bob", "recv --wait 0s --json").ok().object()["from"], "alice");
}

#[test]
fn a_forwarder_that_is_denied_access_ends_and_keeps_the_messages() {
    let relay = Relay::with_peers();
    relay.run("alice", "send bob hello --spool --as bob").ok();
    relay.run("alice", "forward --as bob").fails(3, "denied");
    assert_eq!(relay.run("alice", "spool ls --as bob --json").ok().object()["state"], "waiting");
}
