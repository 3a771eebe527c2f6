//! `serve` and its settings.

use std::{fs, path::PathBuf};

use rustix::process::Signal;
use serde_json::json;

use crate::relay::{Relay, silent_address, tree};

fn contents(relay: &Relay) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    tree(relay.dir()).into_iter().map(|path| (path.clone(), fs::read(path).ok())).collect()
}

#[test]
fn it_prints_only_its_ready_line_and_stops_cleanly_on_a_signal() {
    let mut relay = Relay::with_peers();
    for signal in [Signal::TERM, Signal::INT] {
        relay.run("alice", "send bob kept").ok();
        assert_eq!(relay.stop(signal).ok().text(), "");
        relay.start();
        assert_eq!(relay.drain(), "kept\n");
    }
}

#[test]
fn a_start_that_is_refused_changes_nothing() {
    let (mut relay, (_socket, taken)) = (Relay::with_peers(), silent_address());
    relay.signal(Signal::STOP);
    let before = contents(&relay);
    relay.admin("serve --listen 127.0.0.1:0").fails(1, "already running");
    relay.run("fresh", "serve --listen").arg(&taken).fails(1, "in use");
    relay.run("fresh", "serve --listen 127.0.0.1:0 --as bob").fails(2, "for clients");
    relay.run("alice", "serve --listen 127.0.0.1:0").fails(1, "a home of its own");
    assert!(contents(&relay) == before);

    relay.stop(Signal::KILL);
    let identity = fs::read_to_string(relay.path("node/node.toml")).unwrap();
    relay.file("node/node.toml", identity.replacen("format = ", "format = 9", 1));
    let before = contents(&relay);
    relay.serve().fails(1, "run a newer one");
    assert!(contents(&relay) == before);
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let mut relay = Relay::new();
    let lines = [
        "\u{feff}name = 'file'",
        "listen = '127.0.0.1:0'",
        "outbox_messages = 7",
        "outbox_bytes = '1MiB'",
        "[service]",
        "window_messages = 1",
        "",
    ];
    let config = relay.file("waypost.toml", lines.join("\r\n"));
    let serve =
        relay.admin("serve --tethered --name flag --config").arg(&config).env("WAYPOST_NAME", "variable");
    relay.start_as(serve.env("WAYPOST_OUTBOX_BYTES", "2MiB").env("WAYPOST_SERVICE__WINDOW_MESSAGES", "2"));
    assert_eq!(relay.info("admin")["max_backlog"], json!({ "messages": 7, "bytes": 2 << 20 }));
    relay.admin("send admin --lines").feed("a\nb\nc").ok();
    assert_eq!(relay.admin("recv --no-ack --wait 0s").ok().text(), "a\nb\n");

    relay.stop(Signal::TERM).ok();
    relay.serve().arg("--config").arg(&config).fails(1, "belongs to the node flag");
    relay.start_as(relay.serve().env("WAYPOST_CONFIG", &config).env("WAYPOST_NAME", "flag"));
    assert_eq!(relay.info("admin")["max_backlog"]["bytes"], 1 << 20);
}

#[test]
fn a_bad_setting_is_named_with_its_value_and_rule() {
    let relay = Relay::new();
    for (text, what, rule) in [
        ("max_bdy = '1MiB'", r#"max_bdy = "1MiB" in "#, "unknown field"),
        ("max_body = 5", "max_body = 5 in ", "needs a unit"),
        ("listen = 'here'", r#"listen = "here" in "#, "socket address"),
        ("[agent]\nstall = 'soon'", r#"agent.stall = "soon" in "#, "duration"),
        ("[agent]\nstal = '1s'", r#"agent.stal = "1s" in "#, "unknown field"),
        ("outbox_messages = 0", "outbox_messages is 0", "at least 1"),
        ("\nmax_body = 1MiB", "bad.toml", "line 2"),
    ] {
        relay.serve().arg("--config").arg(relay.file("bad.toml", text)).fails(1, what).fails(1, rule);
    }
    relay.serve().env("WAYPOST_AGENT__STALL", "5").fails(1, "agent.stall = 5 in WAYPOST_AGENT__STALL");
    relay.serve().env("WAYPOST_MEMROY", "1GiB").fails(1, "WAYPOST_MEMROY: unknown field");
    relay.serve().env("WAYPOST_LOG", "a=b=c").fails(2, "WAYPOST_LOG");
    relay.serve().arg("--config").arg(relay.path("absent.toml")).fails(1, "absent.toml");
    assert!(!relay.path("node").exists());
}
