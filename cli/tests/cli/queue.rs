//! `queue`, `dead`, `cancel`, and the timing of `send`.

use serde_json::json;

use crate::relay::Relay;

#[test]
fn a_queue_is_added_changed_listed_and_removed() {
    let relay = Relay::with_peers();
    relay.run("alice", "send queue:builds early").fails(3, "unknown_recipient");
    relay.run("alice", "queue add builds").fails(3, "only an operator");
    relay.admin("queue add builds --attempts 0").fails(2, "attempts is 0");
    relay.admin("queue add channel:builds").fails(2, "a queue is needed");
    relay.admin("peer add queue:builds").fails(2, "a peer is needed");
    relay.admin("queue edit builds --attempts 1").fails(3, "no queue is named builds");
    relay.admin("queue add Builds --lease 10s --max-backlog 50").ok();
    relay.admin("queue add queue:builds").fails(3, "a queue named builds already exists");
    relay.admin("queue edit queue:builds --attempts 2").ok();

    assert_eq!(relay.run("alice", "send queue:builds job --json").ok().object()["id"], "queue:builds:1");
    let queue = relay.run("bob", "queue ls --json").ok().object();
    let facts = [
        &queue["lease"],
        &queue["attempts"],
        &queue["max_backlog"]["messages"],
        &queue["backlog"]["messages"],
    ];
    assert_eq!(json!(facts), json!(["10s", 2, 50, 1]));
    assert!(!relay.admin("peer ls").ok().text().contains("builds"));

    relay.admin("queue rm builds").feed("n\n").fails(1, "with 1 jobs");
    relay.admin("queue rm builds --force").ok();
    assert_eq!(relay.admin("queue ls --json").ok().text(), "");
}

#[test]
fn what_expires_or_is_cancelled_is_listed_replayed_and_purged() {
    let relay = Relay::with_peers();
    relay.run("alice", "send bob x --ttl 1s --delay 1s").fails(2, "could never be delivered");
    relay.run("alice", "send bob x --delay 5").fails(2, "unit");
    relay.run("alice", "send bob late --delay 1h").ok();
    relay.run("alice", "send bob --ttl 1ms --wait-ack --header k=v").feed(*b"\xff\x1b").fails(5, "expired");
    assert_eq!(relay.drain(), "");
    relay.run("bob", "cancel bob:1").fails(1, "another sender");
    relay.run("alice", "cancel bob:1").ok();

    let dead = relay.admin("dead ls --json").ok();
    assert_eq!(dead.column("reason"), json!(["cancelled", "expired"]));
    assert_eq!(dead.column("body"), json!(["late", null]));
    assert_eq!(
        (&dead.objects()[1]["body_base64"], &dead.objects()[1]["headers"]),
        (&json!("/xs="), &json!({"k": "v"}))
    );
    assert!(!relay.run("bob", "dead ls").ok().text().contains('\x1b'));
    relay.run("alice", "dead ls bob").fails(3, "forbidden");

    assert_eq!(relay.run("bob", "dead replay bob:1 --json").ok().object()["replayed"], 1);
    assert_eq!(relay.drain(), "late\n");
    relay.admin("dead purge").fails(1, "--force");
    assert_eq!(relay.admin("dead purge --force").ok().text(), "purged 1 from bob\n");
    assert_eq!(relay.run("bob", "dead ls").ok().text(), "");
}

#[test]
fn a_message_that_expires_unacknowledged_frees_the_window_and_a_late_ack_leaves_it_dead() {
    let mut relay = Relay::new();
    relay.start_as(relay.serve().env("WAYPOST_SERVICE__WINDOW_MESSAGES", "1"));
    relay.admin("peer add alice bob --into").arg(relay.dir()).ok();
    let mut recv = relay.run("bob", "recv --no-ack").spawn();
    relay.run("alice", "send bob doomed --ttl 1s").ok();
    relay.run("alice", "send bob next").ok();
    // On a busy machine the first may expire before it is delivered.
    assert_eq!(std::iter::repeat_with(|| recv.line()).find(|line| line != "doomed").unwrap(), "next");
    relay.run("alice", "send bob last --ttl 1ms --wait-ack").fails(5, "expired");
    relay.run("bob", "ack bob:1").ok();
    assert_eq!(relay.run("bob", "dead ls --json").ok().column("body"), json!(["doomed", "last"]));
    assert_eq!(relay.info("bob")["backlog"]["messages"], 1);
}

#[test]
fn the_spool_carries_a_delay_and_a_time_to_live() {
    let relay = Relay::with_peers();
    for flags in ["late --delay 1h", "stale --ttl 1ms", "fresh --ttl 1h"] {
        relay.run("alice", &format!("send bob {flags} --spool")).ok();
    }
    relay.run("alice", "forward --drain").ok();
    assert_eq!(relay.drain(), "fresh\n");
    // It expires no sooner than those before it.
    relay.run("alice", "send bob last --ttl 1ms --wait-ack").fails(5, "expired");
    assert_eq!(relay.run("bob", "dead ls --json").ok().column("body"), json!(["stale", "last"]));
}
