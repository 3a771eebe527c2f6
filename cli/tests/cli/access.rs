//! Grants, tokens, `peer revoke` and `peer rm`.

use serde_json::json;

use crate::relay::{Relay, tree};

#[test]
fn a_device_cannot_send_to_another_device_until_it_is_granted_that() {
    let relay = Relay::with_peers();
    relay.admin("peer add meter pump --profile device --into").arg(relay.dir()).ok();
    let refused = || relay.run("meter", "send pump on").fails(3, "forbidden");
    refused();
    for other_way in ["send pump on --control", "send pump on --key k --delay 1s", "request pump on"] {
        relay.run("meter", other_way).fails(3, "forbidden");
    }
    relay.admin("send pump on --as meter").fails(3, "forbidden");
    relay.run("meter", "send pump on --as alice").fails(3, "only the administrator");
    relay.run("meter", "send bob 21.5").ok();

    assert_eq!(relay.admin("grant meter send PU*").ok().text(), "meter may send to pu*\n");
    assert_eq!(
        relay.info("meter")["grants"],
        json!([{ "action": "send", "addresses": "pu*", "allowed": true }])
    );
    relay.run("meter", "send pump granted").ok();
    relay.run("pump", "send meter back").fails(3, "forbidden");
    assert!(relay.admin("ungrant meter send pu*").ok().text().starts_with("took back"));
    refused();
    assert_eq!(relay.run("pump", "recv --wait 0s").ok().text(), "granted\n");

    assert_eq!(relay.admin("ungrant meter send bob").ok().text(), "meter may not send to bob\n");
    relay.run("meter", "send bob 21.5").fails(3, "forbidden");
    relay.admin("grant meter write bob").fails(2, "send, read, control");
    relay.admin("grant meter send topic:*").fails(2, "not an address pattern");
}

#[test]
fn revoke_ends_a_running_receiver_and_rm_asks_first() {
    let relay = Relay::with_peers();
    let recv = relay.receiver("");
    relay.admin("peer revoke bob").ok();
    recv.wait().fails(3, "revoked");
    relay.run("alice", "send bob kept").ok();
    relay.run("bob", "recv --wait 0s").fails(3, "revoked");

    relay.admin("peer rm bob").feed("n\n").fails(1, "(1 now)");
    assert_eq!(relay.info("bob")["backlog"]["messages"], 1);
    relay.admin("peer rm bob").feed("y\n").ok();
    relay.admin("peer rm bob --force").fails(3, "no peer is named bob");
    relay.admin("peer rm admin --force").fails(3, "administrator");
    relay.admin("peer add bob --into").arg(relay.path("heir")).ok();
    assert_eq!(relay.run("heir", "recv --wait 0s").ok().text(), "");
}

#[test]
fn a_token_is_printed_once_and_kept_nowhere() {
    let mut relay = Relay::new();
    relay.start_as(relay.serve().env("WAYPOST_SEGMENT", "64KiB").env("WAYPOST_LOG", "waypost=trace"));
    relay.admin("peer add bob").ok();
    let token = relay.admin("peer token bob").ok().text();
    let text = token.trim().rsplit('.').next().unwrap();
    let secret = base64::Engine::decode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, text).unwrap();
    let log = relay.stop(rustix::process::Signal::TERM).ok().stderr;
    assert!(log.contains("issued a token") && !log.contains(text));
    for bytes in tree(relay.dir()).iter().filter_map(|path| std::fs::read(path).ok()) {
        assert!([&secret, text.as_bytes()].iter().all(|part| memchr::memmem::find(&bytes, part).is_none()));
    }
}

#[test]
fn read_and_control_grants_open_their_own_addresses_and_nothing_else() {
    let relay = Relay::with_peers();
    relay.admin("peer add meter --profile device --into").arg(relay.path("meter")).ok();
    for line in ["channel add ops", "queue add jobs", "send bob hello"] {
        relay.admin(line).ok();
    }
    for (grant, command) in [
        ("read bob", "peek bob"),
        ("read channel:*", "channel join ops"),
        ("send queue:j*", "send queue:jobs job"),
        ("control bob", "steer bob left"),
    ] {
        relay.run("meter", command).fails(3, "forbidden");
        relay.admin(&format!("grant meter {grant}")).ok();
        relay.run("meter", command).ok();
    }
    for command in [
        "peek alice",
        "steer alice left",
        "purge bob --force",
        "send channel:ops hi",
        "work queue:jobs -- true",
    ] {
        relay.run("meter", command).fails(3, "forbidden");
    }
}
