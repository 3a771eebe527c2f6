//! `purge`, `pause`, `resume`, `rate` and `block`.

use serde_json::json;

use crate::relay::Relay;

#[test]
fn purge_asks_first() {
    let relay = Relay::with_peers();
    relay.run("alice", "send bob --lines").feed("a\nb").ok();
    relay.admin("purge bob").fails(1, "--force");
    relay.admin("purge bob").feed("no\n").fails(1, "(2 now)? [y/N]");
    relay.run("alice", "purge bob --force").fails(3, "only an operator");
    assert_eq!(relay.admin("purge bob --json").feed("Y\r\n").ok().object()["purged"], 2);
    assert_eq!(relay.drain(), "");
}

#[test]
fn a_pause_holds_all_but_the_control_lane_until_resume() {
    let relay = Relay::with_peers();
    for (pause, resume) in [("pause", "resume"), ("peer pause bob", "peer resume bob")] {
        relay.run("alice", pause).fails(3, "only an operator");
        relay.admin(pause).ok();
        relay.run("alice", "send bob held").ok();
        relay.admin("send bob urgent --control").ok();
        assert_eq!(relay.drain(), "urgent\n");

        assert_eq!(relay.admin(&format!("{pause} --refuse --json")).ok().object()["flow"], "refusing");
        let mut send = relay.run("alice", "send bob deferred --timeout 5m").spawn();
        send.says("waiting: paused");
        relay.admin(resume).ok();
        send.wait().ok();
        assert_eq!(relay.drain(), "held\ndeferred\n");
    }
}

#[test]
fn rate_is_set_for_a_profile_or_for_a_peer_of_the_same_name() {
    let relay = Relay::with_peers();
    relay.admin("peer add service").ok();
    let rates = || ["alice", "service"].map(|peer| relay.info(peer)["rate"].clone());
    let slow = json!({ "burst": 2, "per_second": 0.001 });

    relay.admin("rate service --burst 2 --per-second 0.001").ok();
    assert_eq!(rates(), [slow.clone(), slow.clone()]);
    relay.admin("rate service --peer --unlimited").ok();
    assert_eq!(rates(), [slow, json!(null)]);

    let mut send = relay.run("alice", "send bob --lines --timeout 5m").spawn();
    send.feed(&b"a\nb\nc\n"[..]);
    send.says("waiting: rate_limited");
    relay.admin("rate service --default").ok();
    assert_eq!(send.wait().ok().text(), "stored 3, duplicate 0\n");

    for flags in ["", "--burst 1", "--per-second 1", "--unlimited --default", "--burst 0 --per-second 1"] {
        relay.admin(&format!("rate bob {flags}")).fails(2, "error");
    }
    relay.admin("rate carol --unlimited").fails(3, "no peer");
}

#[test]
fn a_block_shows_to_its_owner_and_operators_only() {
    let relay = Relay::with_peers();
    relay.run("bob", "block alice").ok();
    relay.run("bob", "block admin").fails(3, "cannot be blocked");
    assert_eq!(relay.run("alice", "send bob dropped --json").ok().object()["status"], "stored");
    assert_eq!(relay.info("bob")["blocks"], json!([{ "sender": "alice", "discarded": 1 }]));
    assert!(relay.run("bob", "peer info bob").ok().text().contains("alice (1 discarded)"));
    assert_eq!(relay.run("alice", "peer info bob --json").ok().object().get("blocks"), None);

    relay.run("bob", "unblock alice").ok();
    relay.run("alice", "send bob heard").ok();
    assert_eq!(relay.drain(), "heard\n");
}
