//! `peer`.

use serde_json::json;

use crate::relay::Relay;

#[test]
fn add_sets_profile_and_role_and_writes_a_home_that_works() {
    let relay = Relay::with_peers();
    let added =
        relay.admin("peer add Eve --profile agent --role operator --json --into").arg(relay.path("a/b"));
    let expected =
        json!({ "name": "eve", "profile": "agent", "role": "operator", "home": relay.path("a/b") });
    assert_eq!(added.ok().object(), expected);
    relay.run("a/b", "peer add carol").ok();
    assert_eq!(
        relay.admin("peer ls --json").ok().column("name"),
        json!(["admin", "alice", "bob", "carol", "eve"])
    );
    relay.run("alice", "peer add dave").fails(3, "only an operator");
}

#[test]
fn an_add_that_cannot_be_finished_changes_nothing() {
    let relay = Relay::with_peers();
    let into = |names, dir| relay.admin(&format!("peer add {names} --into")).arg(dir);
    into("carol", relay.path("alice")).fails(1, "already holds credentials");
    into("carol", relay.file("plain", "").join("home")).fails(1, "Not a directory");
    into("carol plain", relay.dir().into()).fails(1, "Not a directory");
    into("carol ..", relay.path("new")).fails(2, "`..`");
    into("carol Carol", relay.path("new")).fails(2, "twice");
    into("carol bob", relay.path("new")).fails(3, "bob already exists");
    relay.admin("peer add carol --profile robot").fails(2, "service, agent, device");
    relay.admin("peer info carol").fails(3, "no peer is named carol");
    assert!(!relay.path("new").exists());

    into("..", relay.path("dots")).ok();
    assert_eq!(relay.run("dots", "send .. x").ok().text(), "stored ..:1\n");
}

#[test]
fn ls_shows_presence_status_and_backlog() {
    let relay = Relay::with_peers();
    relay.admin("peer add carol").ok();
    relay.run("alice", "send carol x").ok();
    let _online = relay.receiver("");
    relay.run("bob", "presence working").arg("on the\nreport").ok();

    let table = relay.admin("peer ls").ok().text();
    let rows: Vec<_> =
        table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows[3..],
        [
            "bob service member working now 0 (0 B) on the\\u000areport",
            "carol service member offline never 1 (5 B)"
        ]
    );
    let seen = relay.run("alice", "peer info bob --json").ok().object();
    assert_eq!((&seen["status"], seen.get("backlog")), (&json!("on the\nreport"), None));
    relay.run("bob", "presence asleep").fails(2, "idle, working, waiting");
    relay.run("bob", "presence idle").arg("x".repeat(257)).fails(3, "256 bytes");
}

#[test]
fn edit_takes_sizes_and_counts() {
    let relay = Relay::with_peers();
    relay.admin("peer edit bob --role viewer --profile agent --max-backlog 64KiB --max-backlog 10").ok();
    let bob = relay.info("bob");
    assert_eq!(bob["max_backlog"], json!({ "messages": 10, "bytes": 65536 }));
    assert_eq!([&bob["role"], &bob["profile"]], ["viewer", "agent"]);
    relay.admin("peer edit bob --max-backlog 10k").fails(2, "like 64MiB");
    relay.admin("peer edit bob").fails(2, "--max-backlog");
    relay.admin("peer edit carol --role viewer").fails(3, "no peer");
}

#[test]
fn a_kicked_receiver_comes_back() {
    let relay = Relay::with_peers();
    let recv = relay.receiver("--count 2");
    assert!(relay.admin("peer kick bob --json").ok().object()["closed"].as_u64() >= Some(1));
    relay.run("alice", "send bob again").ok();
    assert_eq!(recv.wait().fails(0, "connected again").text(), "again\n");
}
