//! Every command is listed here with who may run it, so that a new one cannot go unguarded unnoticed.

use std::collections::BTreeSet;

use crate::relay::Relay;

/// For any peer, on its own behalf; or for whoever has the home, without asking the relay.
const OPEN: &str = "serve, config show, config check, completions, demo, login, restore, verify, cluster recover, \
    send, request, reply, recv, ack, cancel, forward, work, mcp, block, unblock, presence, attention, \
    spool ls, spool replay, spool purge, peer ls, peer info, queue ls, channel ls, channel info, channel mode, \
    sealed ls, sealed fingerprint, sealed trust, sealed require, sealed sync";

const FOR_VIEWERS: &[&str] =
    &["status", "tree", "top", "inspect directory", "why bob", "trace bob:1", "events", "cluster status"];

/// In an order in which an operator can run them all.
const FOR_OPERATORS: &[&str] = &[
    "peer add carol",
    "peer invite carol",
    "peer token carol",
    "peer edit carol --role operator",
    "peer pause carol",
    "peer resume carol",
    "peer kick carol",
    "grant carol read *",
    "ungrant carol send *",
    "rate carol --unlimited",
    "rate agent --unlimited",
    "peer revoke carol",
    "peer rm carol --force",
    "pause",
    "resume",
    "peek bob",
    "peek channel:ops",
    "watch",
    "send bob stop --control",
    "steer bob left",
    "interrupt bob",
    "reset bob",
    "dead ls bob",
    "dead ls channel:ops",
    "dead replay bob",
    "dead purge bob --force",
    "purge bob --force",
    "queue add more",
    "queue edit jobs --attempts 2",
    "queue rm jobs --force",
    "channel add more",
    "channel join ops bob",
    "channel topic ops news",
    "channel leave ops bob",
    "channel rm ops --force",
    "cluster drain one --undo",
    "cluster remove other --force",
];

/// They lead to the authority's key, or to acting as another peer.
const FOR_THE_ADMINISTRATOR: &[&str] = &["cluster invite", "backup {dir}/backup", "bench"];

/// They go on until they are stopped, or need a second node.
const NOT_RUN_TO_SUCCESS: &[&str] = &["top", "events", "watch", "cluster remove other --force"];

#[test]
fn every_command_is_listed() {
    // This shell's script names each command by its path, as in &'waypost;peer;add'= {
    let script = Relay::new().admin("completions elvish").ok().text();
    let paths = script.lines().filter_map(|line| line.trim().strip_prefix("&'waypost;")?.split('\'').next());
    let all: BTreeSet<_> =
        paths.map(|path| path.replace(';', " ") + " ").filter(|path| !path.contains("help ")).collect();
    assert!(all.contains("peer revoke "));
    let listed = OPEN.split(", ").chain([FOR_VIEWERS, FOR_OPERATORS, FOR_THE_ADMINISTRATOR].concat());
    let listed: Vec<_> = listed.map(|line| format!("{line} ")).collect();
    let missing: Vec<_> =
        all.iter().filter(|path| !listed.iter().any(|line| line.starts_with(*path))).collect();
    assert!(missing.is_empty(), "say in this file who may run {missing:?}");
}

#[test]
fn each_role_is_refused_every_command_above_it() {
    let mut relay = Relay::new();
    relay.start_as(relay.serve().arg("--name=one"));
    for role in ["member", "viewer", "operator"] {
        relay.admin(&format!("peer add {role} --role {role} --into")).arg(relay.path(role)).ok();
    }
    for line in ["peer add bob", "send bob secret --delay 1h", "queue add jobs", "channel add ops"] {
        relay.admin(line).ok();
    }
    let run = |role: &str, line: &str| relay.run(role, &line.replace("{dir}", relay.dir().to_str().unwrap()));
    let (tiers, mut holes) = ([FOR_VIEWERS, FOR_OPERATORS, FOR_THE_ADMINISTRATOR], Vec::new());
    for (rank, role) in ["member", "viewer", "operator"].into_iter().enumerate() {
        for line in tiers[rank..].concat() {
            let ended = run(role, line).feed("");
            let names_a_right = ["forbidden", "administrator"].iter().any(|word| ended.stderr.contains(word));
            if ended.code != Some(3) || !names_a_right || ended.text().contains("secret") {
                holes.push(format!("{role}: {line}: {:?} {}", ended.code, ended.stderr));
            }
        }
    }
    assert!(holes.is_empty(), "{holes:#?}");

    // So the refusals were for the role, and changed nothing.
    for (role, lines) in [("viewer", FOR_VIEWERS), ("operator", FOR_OPERATORS)] {
        for line in lines.iter().filter(|line| !NOT_RUN_TO_SUCCESS.contains(line)) {
            let ended = run(role, line).feed("");
            assert_eq!(ended.code, Some(0), "{role}: {line}: {}", ended.stderr);
        }
    }
}
