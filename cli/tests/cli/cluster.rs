//! `serve --join` and `cluster`, on real nodes.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::relay::{Relay, numbered};

/// So that a loaded machine causes no election.
const PATIENT: (&str, &str) = ("WAYPOST_ELECTION_TIMEOUT", "1500ms");

fn start(node: &mut Relay, flags: &str) {
    let serve = flags.split_whitespace().fold(node.serve(), |serve, flag| serve.arg(flag));
    node.start_as(serve.env(PATIENT.0, PATIENT.1));
}

fn join(through: &Relay, name: &str) -> Relay {
    let (mut node, invite) = (Relay::new(), through.admin("cluster invite").ok().text());
    let file = node.file("invite", format!("\u{feff}{}\r\n", invite.trim()));
    start(&mut node, &format!("--name {name} --join @{}", file.display()));
    node
}

fn three() -> [Relay; 3] {
    let mut first = Relay::new();
    start(&mut first, "--name n1");
    first.admin("peer add alice bob --into").arg(first.dir()).ok();
    first.run("alice", "send bob --lines").feed(numbered(0..100)).ok();
    let (second, third) = (join(&first, "n2"), join(&first, "n3"));
    status_once(&third, |status| status["healthy"] == true && status["tolerates"] == 1);
    [first, second, third]
}

fn status_once(node: &Relay, holds: impl Fn(&Value) -> bool) -> Value {
    let began = Instant::now();
    loop {
        let ended = node.admin("cluster status --json").spawn().wait();
        match ended.objects().pop() {
            Some(status) if holds(&status) => return status,
            status => assert!(began.elapsed() < Duration::from_secs(60), "{status:?} {}", ended.stderr),
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn column(status: &Value, field: &str) -> Value {
    status["nodes"].as_array().unwrap().iter().map(|node| node[field].clone()).collect()
}

#[test]
fn three_nodes_lose_the_first_refill_it_when_it_comes_back_wiped_and_remove_another() {
    let [mut first, mut second, third] = three();
    let status = status_once(&second, |status| status["healthy"] == true);
    assert_eq!(
        (column(&status, "name"), column(&status, "voter_of")),
        (json!(["n1", "n2", "n3"]), json!([8, 8, 8]))
    );
    // Both homes were made when there was one node. This is where they learn of the others.
    for home in ["alice", "bob"] {
        first.run(home, "peer ls").ok();
    }

    first.stop(Signal::KILL);
    first.run("alice", "send bob --lines").feed(numbered(100..200)).ok();
    assert_eq!(first.run("bob", "recv --count 150").ok().text(), numbered(0..150));
    let status = status_once(&second, |status| column(status, "up") == json!([false, true, true]));
    assert_eq!((&status["healthy"], &status["tolerates"]), (&json!(false), &json!(0)));
    second.admin("cluster drain n3").fails(3, "would lose a quorum");
    second.admin("cluster remove n9").fails(3, "no node is named n9");

    std::fs::remove_dir_all(first.path("node/data")).unwrap();
    start(&mut first, "");
    status_once(&first, |status| status["healthy"] == true && status["tolerates"] == 1);
    assert_eq!(second.admin("cluster remove n2").ok().text(), "n2 is removed\n");
    second.ended().fails(1, "removed from its cluster");
    assert_eq!(column(&status_once(&third, |status| status["healthy"] == true), "name"), json!(["n1", "n3"]));
    assert_eq!(first.drain(), numbered(150..200));
    assert!(first.stop(Signal::TERM).ok().stderr.contains("refilled from the others"));
}

#[test]
fn without_a_majority_nothing_is_stored_until_a_survivor_is_recovered() {
    let [mut first, mut second, mut third] = three();
    second.stop(Signal::KILL);
    third.stop(Signal::KILL);
    let status =
        first.run("alice", "send bob late --timeout 2s --json").fails(4, "").object()["status"].clone();
    assert!(status == "unknown" || status == "refused", "{status}");

    first.admin("cluster recover --force").fails(1, "already running");
    first.stop(Signal::KILL);
    third.admin("cluster recover").feed("no\n").fails(1, "nothing was changed");
    let report = third.admin("cluster recover --force --json").ok().object();
    assert_eq!((&report["removed"], &report["lost_shards"]), (&json!(["n1", "n2"]), &json!([])));
    // Its invite's file is gone, and its command line is as it was.
    start(&mut third, "--join @no-such-file");
    assert_eq!(third.admin("recv --as bob --wait 0s").ok().text(), numbered(0..100));
}

#[test]
fn a_bad_invite_is_named_and_makes_no_node() {
    let (relay, newcomer) = (Relay::with_peers(), Relay::new());
    newcomer.serve().arg("--join").arg("wp1.abc").fails(1, "cut short, mistyped");
    let for_a_peer = relay.admin("peer invite bob").ok().text();
    newcomer.serve().arg("--join").arg(for_a_peer.trim()).fails(1, "not a node's");
    assert!(!newcomer.path("node/node.toml").exists());
    newcomer.admin("cluster recover --force").fails(1, "no node has run");
}
