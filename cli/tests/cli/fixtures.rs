//! What earlier releases left on disk, as `tests/fixtures/make` wrote it. Each must open, and hold all it did.
//!
//! A fixture is dated ten years back, so what can expire has, and no outcome here changes with time.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{gateway::serve, process::Run, relay::Relay, why::until};

/// Each fixture, unpacked. A format without one fails here.
fn fixtures() -> impl Iterator<Item = Relay> {
    (1..=waypost_storage::FORMAT).map(|format| {
        let archive = format!("../tests/fixtures/format-{format}.tar.gz");
        let (archive, relay) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(archive), Relay::new());
        assert!(
            Command::new("tar").arg("-xzf").arg(archive).current_dir(relay.dir()).status().unwrap().success()
        );
        relay
    })
}

/// These fields of each object that it prints. Later releases may add others.
fn fields(run: Run, names: &str) -> Value {
    let pick = |object: &Value| names.split(' ').map(|name| object[name].clone()).collect::<Value>();
    run.arg("--json").ok().objects().iter().map(pick).collect()
}

/// `era` ends the names: the checkpoint holds one story, and only the log the other.
fn check_story(relay: &Relay, url: &str, era: &str) {
    let admin = |line: &str| relay.admin(&line.replace('%', era));
    let holds = |line: &str, names: &str, expected: Value| {
        assert_eq!(fields(admin(line), names).to_string().replace(era, "%"), expected.to_string(), "{line}")
    };
    let (grants, blocks) = (
        json!([{ "action": "control", "addresses": "ada-*", "allowed": true }]),
        json!([{ "sender": "eve-%", "discarded": 1 }]),
    );
    let (rate, cap) =
        (json!({ "burst": 70, "per_second": 7.0 }), json!({ "messages": 500, "bytes": 4_u64 << 30 }));
    holds(
        "peer info bob-%",
        "status rate max_backlog grants blocks",
        json!([["at work", rate, cap, grants, blocks]]),
    );
    holds("peer info ada-%", "profile role", json!([["agent", "viewer"]]));
    holds("peer info eve-%", "flow", json!([["held"]]));
    admin("peer info gone-%").fails(3, "no peer is named");

    until(|| fields(admin("dead ls bob-%"), "seq"), |dead| dead[1].is_array());
    holds(
        "dead ls bob-%",
        "seq body reason",
        json!([[2, "cancelled", "cancelled"], [7, "expired", "expired"]]),
    );
    holds("trace bob-%:6", "state", json!([["delayed"]]));
    // Keys are forgotten only when the node has run for an hour.
    holds("send bob-% again --key single", "status id", json!([["duplicate", "bob-%:4"]]));
    holds("send bob-% again --key line:3", "status id", json!([["duplicate", "bob-%:3"]]));
    let waiting = json!([
        [3, "admin", "normal", {}, "plain", null],
        [4, "admin", "normal", { "kind": "bytes" }, null, "/wA="],
        [5, "admin", "control", {}, "urgent", null],
    ]);
    let mut received = fields(admin("recv --as bob-% --wait 0s"), "seq from lane headers body body_base64");
    received.as_array_mut().unwrap().sort_by_key(|message| message[0].as_u64());
    assert_eq!(received, waiting);
    holds("peek eve-% --count 99", "body", (1..=70).map(|number| json!([number.to_string()])).collect());

    holds("channel info ops-%", "topic peers", json!([["the topic", ["ada-%"]]]));
    holds("attention --as ada-%", "attention modes", json!([["focus", { "channel:ops-%": "quiet" }]]));
    let ops = "channel:ops-%";
    let woken = json!([["look", ops, true], ["question", null, null]]);
    holds("recv --as ada-% --wait 0s", "body channel mentioned", woken);
    holds("recv --as ada-% --wait 0s --pull", "body channel mentioned", json!([["chatter", ops, false]]));

    holds("peek queue:jobs-%", "body", json!([["leased"], ["waiting"]]));
    holds("trace queue:jobs-%:1", "state worker", json!([["leased", "bob-%"]]));
    let saved =
        |kind| fs::read_to_string(relay.path(&format!("bob-{era}.{kind}"))).unwrap().trim().to_owned();
    let request = format!("POST /v1/leases/{}/complete", saved("lease"));
    let answer =
        crate::gateway::call(url, &request, &format!("authorization: Bearer {}\r\n", saved("token")));
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
}

fn check_node(relay: &Relay, url: &str) {
    ["checkpoint", "log"].into_iter().for_each(|era| check_story(relay, url, era));
    let queue = |name| json!([name, 3, "7s", 0]);
    let queues = json!([queue("queue:jobs-checkpoint"), queue("queue:jobs-log")]);
    assert_eq!(fields(relay.admin("queue ls"), "name attempts backoff leased"), queues);
    assert_eq!(relay.admin("peer ls --json").ok().objects().len(), 9);
}

/// A command of ann's or ben's, who know the node by an address that it no longer has.
fn dialling(relay: &Relay, home: &str, line: &str) -> Run {
    let address = waypost_client::Credentials::load(relay.path("node")).unwrap().relays.remove(0);
    relay.run(home, line).arg("--relay").arg(address)
}

/// Ann has sent one sealed message that ben has yet to open, and has one in her spool.
fn check_peers(relay: &Relay) {
    dialling(relay, "ann", "forward --drain").ok();
    dialling(relay, "ann", "send ben later --sealed").ok();
    let expected = json!([["sealed", true, {}], ["spooled", null, { "via": "spool" }], ["later", true, {}]]);
    assert_eq!(fields(dialling(relay, "ben", "recv --wait 0s"), "body sealed headers"), expected);
}

#[test]
fn a_crashed_nodes_home_opens_whole_and_its_long_absent_peers_log_in_anew_with_their_spool_and_keys() {
    for relay in fixtures() {
        assert_eq!(
            fields(relay.admin("verify"), "sound messages"),
            json!([[true, { "sound": 161, "lost": 0 }]])
        );
        let (_node, url) = serve(relay.serve().env("WAYPOST_LEASE", "24h"));
        check_node(&relay, &url);
        // A restore does not bring back how messages ended.
        for (id, state) in
            [("bob-checkpoint:8", "blocked"), ("bob-log:8", "blocked"), ("bob-log:1", "acknowledged")]
        {
            assert_eq!(fields(relay.admin("trace").arg(id), "state"), json!([[state]]));
        }

        let stale = format!("login @{}", relay.path("eve-log.invite").display());
        dialling(&relay, "eve", &stale).fails(3, "has expired");
        for home in ["ann", "ben"] {
            dialling(&relay, home, "peer ls").fails(3, "ask for a new invite");
            let invite = relay.admin("peer invite").arg(home).ok().text();
            relay.run(home, "login").arg(&invite).fails(1, "remove its credentials.toml");
            fs::remove_file(relay.path(home).join("credentials.toml")).unwrap();
            relay.run(home, "login").arg(&invite).ok();
        }
        check_peers(&relay);
    }
}

#[test]
fn a_backup_restores_whole_and_peers_within_their_grace_carry_on() {
    for relay in fixtures() {
        fs::remove_dir_all(relay.path("node")).unwrap();
        relay.admin("restore").arg(relay.path("relay.backup")).ok();
        let patient = relay.serve().env("WAYPOST_LEASE", "24h").env("WAYPOST_CERTIFICATE_GRACE", "100years");
        let (_node, url) = serve(patient);
        check_node(&relay, &url);
        check_peers(&relay);
    }
}
