//! `peer invite`, `login`, and the care of secrets.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::process::Signal;

use crate::relay::{Relay, silent_address, tree};

fn invite(relay: &Relay, name: &str) -> String {
    relay.admin("peer invite").arg(name).ok().text().trim().into()
}

#[test]
fn an_invite_works_however_it_was_pasted() {
    let relay = Relay::with_peers();
    relay.admin("peer add a b c").ok();
    let invites = relay.admin("peer invite a b c").ok().text();
    let [a, b, c] = invites.lines().collect::<Vec<_>>().try_into().unwrap();
    let mailed = |invite: &str| format!("\u{feff}{}\r\n  {}\r\n\r\n", &invite[..50], &invite[50..]);

    relay.run("a", "login -").feed(invites.clone()).fails(1, "several invites");
    relay.run("a", "login").arg(&a[..a.len() - 4]).fails(1, "cut short");
    relay.run("a", "login @/no/such/file").fails(1, "cannot read /no/such/file");
    relay.run("a", "login bob").fails(1, "not an invite");
    assert_eq!(relay.run("a", "login --json").arg(mailed(a)).ok().object()["name"], "a");
    relay.run("b", "login -").feed(mailed(b)).ok();
    relay.run("c", "login").arg(format!("@{}", relay.file("invite", mailed(c)).display())).ok();
    for home in ["a", "b", "c"] {
        relay.run(home, "send bob x").ok();
        assert_eq!(relay.run("bob", "recv --json --count 1").ok().object()["from"], home);
    }
}

#[test]
fn an_invite_is_for_one_key_and_never_overwrites_credentials() {
    let relay = Relay::with_peers();
    let (invite, before) = (invite(&relay, "bob"), fs::read(relay.path("alice/credentials.toml")).unwrap());
    relay.run("alice", "login").arg(&invite).fails(1, "already holds credentials");
    assert_eq!(fs::read(relay.path("alice/credentials.toml")).unwrap(), before);

    // A failed attempt leaves its key. A copy of that home is one whose answer was lost.
    let other = Relay::with_peers();
    relay.run("first", "login").arg(&invite).arg("--relay").arg(&other.address).fails(1, "do not trust");
    fs::create_dir(relay.path("retry")).unwrap();
    fs::copy(relay.path("first/login.toml"), relay.path("retry/login.toml")).unwrap();
    relay.run("first", "login").arg(&invite).ok();
    relay.run("retry", "login").arg(&invite).ok();
    relay.run("stranger", "login").arg(&invite).fails(3, "denied");
}

#[test]
fn relay_replaces_the_addresses_of_an_invite() {
    let (mut relay, (_socket, silent)) = (Relay::new(), silent_address());
    relay.start_as(relay.serve().arg("--advertise").arg(&silent));
    let direct = format!("--relay {}", relay.address);
    relay.admin(&format!("peer add bob {direct}")).ok();
    let invite = relay.admin(&format!("peer invite bob {direct}")).ok().text();
    assert_eq!(invite.parse::<waypost_client::Invite>().unwrap().relays, [silent]);
    relay.run("bob", &format!("login - {direct}")).feed(invite).ok();
    relay.run("bob", "send bob x").ok();
}

#[test]
fn secrets_are_for_their_owner_and_in_no_log() {
    let mut relay = Relay::new();
    relay.start_as(relay.serve().env("WAYPOST_LOG", "debug"));
    relay.admin("peer add bob").ok();
    let invited = relay.admin("peer invite bob").env("WAYPOST_LOG", "debug").ok();
    let invite = invited.text().trim().to_owned();
    let logs = [
        invited.stderr,
        relay.run("bob", "login").arg(&invite[..invite.len() - 1]).fails(1, "").stderr,
        relay.run("bob", "login").arg(&invite).env("WAYPOST_LOG", "debug").ok().stderr,
        relay.run("bob", "send bob confidential").env("WAYPOST_LOG", "debug").ok().stderr,
        relay.stop(Signal::TERM).ok().stderr,
    ]
    .concat();
    assert!(logs.contains("DEBUG"));

    let secret = serde_json::json!(invite.parse::<waypost_client::Invite>().unwrap().secret).to_string();
    let mut secrets = vec![invite[invite.len() - 30..invite.len() - 8].into(), secret.replace(',', ", ")];
    let mut keys = 0;
    for path in tree(relay.dir()) {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
        let key =
            text.split_once("BEGIN PRIVATE KEY-----\n").map(|(_, key)| key.lines().nth(1).unwrap().into());
        if key.is_some() || path.parent() == Some(relay.dir()) {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
        keys += usize::from(key.is_some());
        secrets.extend(key);
    }
    assert!(keys >= 3, "the authority, the administrator and bob each have a key");
    for secret in secrets.iter().map(String::as_str).chain(["confidential"]) {
        assert!(!logs.contains(secret), "{secret}");
    }
}
