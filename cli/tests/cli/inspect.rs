//! `status`, `tree`, `inspect`, `top`, `trace`, `peek`, `watch`, `events` and JSON logs.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    process::{Run, Running},
    relay::{Relay, numbered},
    terminal::on_terminal,
    why::until,
};

pub(crate) fn following(run: Run) -> Running {
    let mut running = run.spawn();
    running.says("following");
    running
}

pub(crate) fn next_object(running: &mut Running) -> Value {
    serde_json::from_str(&running.line()).unwrap()
}

#[test]
fn trace_follows_a_message_to_each_end() {
    let relay = Relay::with_peers();
    let state = |id: &str| relay.admin("trace --json").arg(id).ok().object()["state"].clone();
    assert_eq!(state("bob:1"), "unused");
    relay.run("alice", "send bob --lines").feed("a\nb").ok();
    let waiting = relay.admin("trace bob:2 --json").ok().object();
    assert_eq!([&waiting["state"], &waiting["from"]], ["waiting", "alice"]);

    let mut receiver = relay.run("bob", "recv --no-ack").spawn();
    assert_eq!([receiver.line(), receiver.line()], ["a", "b"]);
    until(|| state("bob:2"), |state| state == "delivered");
    relay.run("bob", "ack bob:1").ok();
    relay.admin("purge bob --force").ok();
    assert_eq!([state("bob:1"), state("bob:2")], ["acknowledged", "purged"]);
    relay.admin("trace carol:1").fails(3, "no peer is named carol");
    relay.admin("trace bob").fails(2, "bob:42");
}

#[test]
fn peek_shows_whole_messages_of_both_lanes_in_order_and_consumes_nothing() {
    let relay = Relay::with_peers();
    let large: Vec<u8> = (0..100_000_u32).map(|number| (number % 251) as u8).collect();
    relay.run("alice", "send bob --lines --header k=v").feed(numbered(0..500)).ok();
    relay.admin("send bob urgent --control").ok();
    relay.run("alice", "send bob").feed(large.clone()).ok();
    relay.run("alice", "send bob last").ok();
    relay.run("bob", "ack bob:2").ok();

    let all = relay.admin("peek bob --json --count 1000").ok();
    assert_eq!(all.column("seq"), (1..=503).filter(|seq| *seq != 2).collect::<Value>());
    assert_eq!(
        [&all.objects()[1]["body"], &all.objects()[1]["headers"]["k"]],
        ["line 2 of the naïve text", "v"]
    );
    assert_eq!(
        relay.admin("peek bob --from 501 --raw").ok().stdout,
        [b"urgent", &large[..], b"last"].concat()
    );
    assert_eq!(relay.admin("peek bob").ok().text().lines().count(), 10);
    assert_eq!(relay.run("bob", "recv --wait 0s --json").ok().column("redelivered"), json!(vec![false; 502]));
}

#[test]
fn watch_shows_its_addresses_and_a_stopped_watcher_misses_messages_rather_than_slowing_them() {
    let relay = Relay::with_peers();
    let mut watch = following(relay.admin("watch bob --json"));
    relay.run("bob", "send alice unwatched").ok();
    relay.run("alice", "send bob --key k").feed("x".repeat(40_000)).ok();
    relay.run("alice", "send bob duplicate --key k").ok();
    let seen = next_object(&mut watch);
    assert_eq!(
        [&seen["id"], &seen["size"], &seen["truncated"]],
        [&json!("bob:1"), &json!(40_000), &json!(true)]
    );

    watch.signal(Signal::STOP);
    relay.run("alice", "send bob --lines").feed(format!("{}\n", "y".repeat(100_000)).repeat(80)).ok();
    assert_eq!(relay.drain().lines().count(), 81);
    watch.signal(Signal::CONT);
    let (mut shown, mut missed) = (0, 0);
    while shown + missed < 80 {
        match next_object(&mut watch)["missed"].as_u64() {
            Some(count) => missed += count,
            None => shown += 1,
        }
    }
    assert!(shown > 0 && missed > 0 && shown + missed == 80, "{shown} and {missed}");
    relay.admin("watch carol").fails(3, "no peer is named carol");
}

#[test]
fn events_tell_of_connections_refusals_and_operators() {
    let relay = Relay::with_peers();
    let mut events = following(relay.admin("events --json"));
    relay.run("alice", "send carol hello").fails(3, "unknown_recipient");
    relay.admin("peer pause bob").ok();
    relay.admin("purge bob --force").ok();
    let mut seen = Vec::new();
    while seen.len() < 5 {
        let event = next_object(&mut events);
        let [kind, subject, detail] =
            ["event", "subject", "detail"].map(|field| event[field].as_str().unwrap());
        seen.extend(
            (subject != "admin")
                .then(|| format!("{kind} {subject} {}", detail.replace(char::is_numeric, ""))),
        );
    }
    seen.sort();
    let expected = [
        "connected alice from ...:",
        "disconnected alice done",
        "paused bob by admin",
        "purged bob  discarded by admin",
        "refused carol unknown_recipient: from alice",
    ];
    assert_eq!(seen, expected);
    assert!(relay.admin("events --past --count 13").ok().text().contains("alice, bob  added by admin"));
}

#[test]
fn tree_and_top_list_the_worst_and_sum_up_the_rest() {
    let relay = Relay::with_peers();
    relay.admin("peer add carol").ok();
    relay.run("alice", "send carol old").ok();
    relay.run("alice", "send bob --lines").feed(numbered(0..7)).ok();
    let mut receiver = relay.run("bob", "recv --no-ack").spawn();
    receiver.line();

    let first = |order: &str| relay.admin("top --json --count 1 --limit 1 --sort").arg(order).ok().object();
    assert_eq!(first("age")["outboxes"][0]["name"], "carol");
    let top = until(|| first("backlog"), |top| top["outboxes"][0]["unacknowledged"] == 7);
    assert_eq!([&top["backlog"]["messages"], &top["backlogged_outboxes"], &top["stored"]], [8, 2, 8]);

    let text = relay.admin("tree").ok().text();
    let line = |path: &str| text.lines().find(|line| line.contains(path)).unwrap_or_else(|| panic!("{text}"));
    assert!(
        line("outbox/bob").contains("7 of 10000000") && line("session/bob").contains("7 of 16384"),
        "{text}"
    );
    let tree = relay.admin("tree --json --limit 0").ok().object();
    let actors = tree["actors"].as_array().unwrap();
    assert_eq!([&actors[0]["actor"], &actors[actors.len() - 1]["actor"]], ["log", "listener"]);
    assert_eq!(
        actors
            .iter()
            .filter_map(|actor| actor["children"][0]["unlisted"]["backlogged"].as_u64())
            .sum::<u64>(),
        2
    );

    let both = relay.admin("inspect bob --json").ok().objects();
    let (outbox, session) = (&both[0], &both[1]);
    assert_eq!([&outbox["cursor"], &outbox["oldest_seq"], &session["oldest_unacknowledged"]], [8, 1, 1]);
    assert!(session["mtu"].as_u64() >= Some(1200) && session["round_trip"].as_f64() > Some(0.0), "{session}");
    assert_eq!(session["credit"]["max_messages"], 4096);
    relay.admin("inspect outbox/nobody").fails(3, "no actor");
}

#[test]
fn status_check_tells_health_by_its_exit_code() {
    let relay = Relay::with_peers();
    assert_eq!(relay.admin("status --check --json").ok().object()["status"], "healthy");
    relay.admin("pause").ok();
    assert_eq!(relay.admin("status --json").ok().object()["problems"][0]["problem"], "paused");
    relay.admin("status --check").fails(1, "the relay is paused");
}

#[test]
fn a_member_sees_nothing_a_viewer_no_bodies_and_a_grant_opens_one_address() {
    let relay = Relay::with_peers();
    relay.admin("send bob secret").ok();
    let views = [
        "status",
        "tree",
        "top --count 1",
        "inspect bob",
        "why bob",
        "trace bob:1",
        "events --past --count 1",
    ];
    for line in views {
        relay.run("alice", line).fails(3, "forbidden");
    }
    relay.admin("peer edit alice --role viewer").ok();
    for line in views {
        assert!(!relay.run("alice", line).ok().text().contains("secret"));
    }
    for line in ["peek bob", "watch bob", "watch"] {
        relay.run("alice", line).fails(3, "forbidden");
    }

    relay.admin("peer edit alice --role member").ok();
    relay.admin("grant alice read bob").ok();
    assert_eq!(relay.run("alice", "peek bob --raw").ok().text(), "secret");
    relay.run("alice", "watch bob admin").fails(3, "forbidden");
    let watch = following(relay.run("alice", "watch bob"));
    relay.admin("ungrant alice read bob").ok();
    relay.admin("send bob later").ok();
    assert_eq!(watch.wait().fails(3, "forbidden").text(), "");
}

#[test]
fn a_body_cannot_control_an_operators_terminal_or_pass_for_a_further_line() {
    let relay = Relay::with_peers();
    let (text, spelled) = ("\x1b[2J\nforged\u{9b}", r"\u001b[2J\u000aforged\u009b");
    let watch = following(relay.admin("watch --count 1"));
    relay.run("alice", "send bob").arg(text).arg("--header").arg(format!("k={text}")).ok();
    assert!(watch.wait().ok().text().ends_with(&format!("bob:1 from alice: {spelled}\n")));
    for line in ["peek bob", "peek bob --raw", "peek bob --json"] {
        let shown = on_terminal(relay.admin(line));
        assert!(shown.contains(r"\u001b[2J") && !shown.contains(['\x1b', '\u{9b}']), "{shown:?}");
    }
}

#[test]
fn logs_are_json_lines_on_request() {
    let mut relay = Relay::with_settings(&[("WAYPOST_LOG_FORMAT", "json")]);
    let log = relay.stop(Signal::TERM).ok().stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let issued = lines.iter().find(|line| line["message"] == "issued a certificate").unwrap();
    assert!(issued["level"] == "INFO" && issued["peer"].is_string() && issued["timestamp"].is_string());
}

#[test]
fn a_delayed_message_that_falls_due_behind_a_full_window_is_waiting() {
    let relay = Relay::with_settings(&[("WAYPOST_SERVICE__WINDOW_MESSAGES", "1")]);
    let state = |id: &str| relay.admin("trace --json").arg(id).ok().object()["state"].clone();
    let mut receiver = relay.run("bob", "recv --no-ack --json").spawn();
    // On a slow machine it is due before the next one passes it.
    let [late, early] = (1..)
        .find_map(|seconds| {
            let send =
                |line: &str| relay.run("alice", line).ok().text().replace("stored ", "").trim().to_owned();
            let ids = [send(&format!("send bob late --delay {seconds}s")), send("send bob early")];
            if receiver.line().contains("early") {
                return Some(ids);
            }
            relay.run("bob", &format!("ack {}", ids[0])).ok();
            receiver.line();
            relay.run("bob", &format!("ack {}", ids[1])).ok();
            None
        })
        .unwrap();
    assert_eq!(until(|| state(&late), |state| state != "delayed"), "waiting");
    assert_eq!(state(&early), "delivered");
    relay.run("bob", "ack").arg(&early).ok();
    until(|| state(&late), |state| state == "delivered");
}

#[test]
fn a_viewer_never_learns_a_reply_address_which_would_let_it_send_past_its_grants() {
    let relay = Relay::with_peers();
    relay.admin("peer add vera --role viewer").ok();
    let _asker = relay.run("alice", "request bob x --timeout 1h").spawn();
    let request = relay.run("bob", "recv --count 1 --json").ok().object();
    let (address, _) = request["headers"]["waypost-reply-to"].as_str().unwrap().split_once('/').unwrap();
    // This puts it among the events, and into `why`.
    relay.run("bob", "send --control").arg(address).fails(3, "forbidden");

    let veiled = format!("{}....", &address[.."reply:".len() + 8]);
    for line in ["tree", "top --count 1 --json --sort rate", "why bob"] {
        assert!(relay.admin(line).ok().text().contains(address), "{line}");
        let seen = relay.admin(line).arg("--as=vera").ok().text();
        assert!(seen.contains(&veiled) && !seen.contains(address), "{seen}");
    }
    let mut events = relay.admin("events --past --json --as vera").spawn();
    assert!(
        std::iter::repeat_with(|| events.line())
            .find(|event| event.contains("refused"))
            .unwrap()
            .contains(&veiled)
    );
}
