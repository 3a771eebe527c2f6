//! `why`: each cause is brought about, named, and gone once the advice is taken.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::relay::{Relay, numbered, tree};

/// Asks until the answer will do. Some causes take a second to count as one, and no event tells.
#[track_caller]
pub(crate) fn until(ask: impl Fn() -> Value, will_do: impl Fn(&Value) -> bool) -> Value {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let answer = ask();
        if will_do(&answer) {
            return answer;
        }
        assert!(Instant::now() < deadline, "it still answers {answer:#}");
        sleep(Duration::from_millis(100));
    }
}

pub(crate) fn causes(answer: &Value) -> Vec<&str> {
    answer["causes"].as_array().unwrap().iter().map(|reason| reason["cause"].as_str().unwrap()).collect()
}

impl Relay {
    /// Waits until `why` names exactly these causes, and returns the last of them.
    #[track_caller]
    fn names(&self, name: &str, expected: &[&str]) -> Value {
        let answer =
            until(|| self.admin("why --json").arg(name).ok().object(), |answer| causes(answer) == expected);
        answer["causes"].as_array().unwrap().last().cloned().unwrap_or_default()
    }

    fn follow(&self, reason: &Value) {
        self.admin(reason["help"].as_str().unwrap().strip_prefix("waypost ").unwrap()).ok();
    }

    pub(crate) fn with_settings(settings: &[(&str, &str)]) -> Self {
        let mut relay = Self::new();
        relay.start_as(settings.iter().fold(relay.serve(), |serve, (name, value)| serve.env(name, value)));
        relay.admin("peer add alice bob --into").arg(relay.dir()).ok();
        relay
    }
}

#[track_caller]
fn says(reason: &Value, words: &str) {
    assert!(reason["text"].as_str().unwrap().contains(words), "no {words:?} in {reason}");
}

#[test]
fn a_peer_is_offline_or_connected_and_not_receiving_or_served() {
    let relay = Relay::with_peers();
    says(&relay.names("bob", &["offline"]), "never been seen");
    let receiver = relay.receiver("");
    relay.names("bob", &[]);
    assert_eq!(
        relay.admin("why bob").ok().text(),
        "Nothing keeps messages from bob.\nBacklog: nothing waits.\n"
    );
    receiver.signal(Signal::TERM);
    receiver.wait().ok();
    says(&relay.names("bob", &["offline"]), "offline since 2");

    let _sender = relay.run("bob", "send alice --lines").spawn();
    relay.names("bob", &["not_receiving"]);
    relay.admin("why carol").fails(3, "no peer is named carol");
}

#[test]
fn a_pause_is_named_with_who_made_it_also_after_a_restart() {
    let mut relay = Relay::with_peers();
    relay.admin("peer add olga --role operator").ok();
    relay.admin("peer pause bob --as olga").ok();
    relay.stop(Signal::TERM).ok();
    relay.start();
    let _receiver = relay.run("bob", "recv").spawn();
    let paused = relay.names("bob", &["paused"]);
    says(&paused, "bob was paused by olga");
    relay.follow(&paused);

    relay.admin("pause --refuse").ok();
    let paused = relay.names("bob", &["paused"]);
    says(&paused, "The relay was paused by admin");
    says(&paused, "sends are refused");
    relay.follow(&paused);
    relay.names("bob", &[]);
}

#[test]
fn withheld_acknowledgements_are_named_through_several_timeouts_and_the_outbox_then_drains() {
    let relay =
        Relay::with_settings(&[("WAYPOST_SERVICE__WINDOW_MESSAGES", "3"), ("WAYPOST_SERVICE__STALL", "1s")]);
    let mut receiver = relay.run("bob", "recv --no-ack").spawn();
    relay.run("alice", "send bob first").ok();
    assert_eq!(receiver.line(), "first");
    says(&relay.names("bob", &["not_acknowledging"]), "has 1 unacknowledged");

    relay.run("alice", "send bob --lines").feed("2\n3\n4\n5").ok();
    let window = || relay.admin("inspect outbox/bob --json").ok().object();
    let full = until(window, |outbox| {
        assert!(outbox["window"]["messages"].as_u64() <= Some(3), "{outbox}");
        outbox["held_for"].as_f64() > Some(3.0)
    });
    assert_eq!((&full["window"]["messages"], &full["cursor"]), (&json!(3), &json!(4)));
    says(&relay.names("bob", &["window_full"]), "window is full and it is not acknowledging: it has 3");

    relay.run("bob", "ack bob:1-3").ok();
    assert_eq!([(); 4].map(|()| receiver.line()), ["2", "3", "4", "5"]);
    relay.run("bob", "ack bob:4-5").ok();
    relay.names("bob", &[]);
}

#[test]
fn a_stopped_receiver_is_named_as_stalled() {
    let relay = Relay::with_settings(&[("WAYPOST_SERVICE__STALL", "5m"), ("WAYPOST_SERVICE__SILENCE", "5m")]);
    let receiver = relay.receiver("");
    receiver.signal(Signal::STOP);
    relay.run("alice", "send bob hello").ok();
    says(&relay.names("bob", &["stalled"]), "has taken no bytes");
    receiver.signal(Signal::CONT);
    relay.names("bob", &[]);
}

#[test]
fn a_rate_limit_is_named_for_the_recipient_and_for_the_sender_until_it_is_lifted() {
    let relay = Relay::with_peers();
    relay.admin("rate alice --burst 1 --per-second 0.001").ok();
    let mut send = relay.run("alice", "send bob --lines --timeout 5m").spawn();
    send.feed(&b"a\nb\n"[..]);
    says(&relay.names("bob", &["offline", "rate_limited"]), "from alice to bob");
    let limited = relay.names("alice", &["not_receiving", "rate_limited"]);
    assert!(limited["help"].as_str().unwrap().starts_with("waypost rate alice"));
    relay.admin("rate alice --unlimited").ok();
    send.wait().ok();
    relay.names("bob", &["offline"]);
}

#[test]
fn a_full_outbox_and_a_full_relay_are_named() {
    let relay = Relay::with_settings(&[("WAYPOST_NODE_BYTES", "64KiB")]);
    relay.admin("peer edit bob --max-backlog 1").ok();
    relay.run("alice", "send bob one").ok();
    says(&relay.names("bob", &["offline", "outbox_full"]), "1 of 1 messages");
    let mut send = relay.run("alice", "send bob two --timeout 5m").spawn();
    send.says("waiting: outbox_full");
    says(&relay.names("bob", &["offline", "outbox_full"]), "from alice to bob");
    relay.admin("peer edit bob --max-backlog 1000").ok();
    send.wait().ok();
    relay.names("bob", &["offline"]);

    relay.run("alice", "send bob").feed(vec![0; 44 << 10]).ok();
    let mut send = relay.run("alice", "send bob --timeout 5m").spawn();
    send.feed(std::io::Cursor::new(vec![0; 30 << 10]));
    relay.names("bob", &["offline", "relay_full"]);
    relay.admin("status --check").fails(1, "two thirds of its budget");
}

#[test]
fn refusals_for_good_and_blocks_are_named() {
    let relay = Relay::with_peers();
    relay.admin("peer add sensor lamp --profile device").ok();
    relay.admin("send lamp on --as sensor").fails(3, "forbidden");
    relay.follow(&relay.names("lamp", &["offline", "forbidden"]));
    relay.admin("send lamp on --as sensor").ok();
    relay.names("lamp", &["offline"]);

    // With the right to send, and without it.
    for sender in ["sensor", "lamp"] {
        let order = format!("send lamp off --control --as {sender}");
        relay.admin(&order).fails(3, "forbidden");
        let forbidden = relay.names("lamp", &["offline", "forbidden"]);
        assert_eq!(forbidden["help"], format!("waypost grant {sender} control lamp"));
        relay.follow(&forbidden);
        relay.admin(&order).ok();
    }

    relay.admin("peer edit lamp --max-backlog 1KiB").ok();
    relay.admin("send lamp").feed(vec![0; 2048]).fails(3, "too_large");
    relay.names("lamp", &["offline", "too_large"]);

    relay.run("alice", "send bbo hello").fails(3, "unknown_recipient");
    says(&relay.names("alice", &["offline", "unknown_recipient"]), "from alice to bbo");

    relay.run("alice", "sealed require").ok();
    relay.admin("send alice plain").fails(3, "forbidden");
    assert!(relay.admin("why alice").ok().text().contains("takes only sealed messages"));

    relay.run("bob", "block alice").ok();
    relay.run("alice", "send bob hello").ok();
    let blocked = relay.names("bob", &["offline", "blocked"]);
    says(&blocked, "blocks alice, which has discarded 1");
    relay.admin("peer add vera --role viewer").ok();
    assert_eq!(relay.info("vera")["profile"], "device");
    assert!(!causes(&relay.admin("why bob --json --as vera").ok().object()).contains(&"blocked"));
    let states = ["admin", "vera"]
        .map(|who| relay.admin("trace bob:1 --json --as").arg(who).ok().object()["state"].clone());
    assert_eq!(states, ["blocked", "ended"]);
    relay.follow(&blocked);
    relay.names("bob", &["offline"]);
}

#[test]
fn a_damaged_message_is_named_with_the_command_that_moves_past_it() {
    let mut relay = Relay::with_settings(&[("WAYPOST_SEGMENT", "256KiB")]);
    relay.run("alice", "send bob a-body-to-damage").ok();
    relay.run("alice", "send bob sound").ok();
    relay.stop(Signal::TERM).ok();
    for path in tree(&relay.path("node")).into_iter().filter(|path| path.is_file()) {
        let mut bytes = std::fs::read(&path).unwrap();
        if let Some(place) = bytes.windows(16).position(|window| window == b"a-body-to-damage") {
            bytes[place] ^= 1;
            std::fs::write(path, bytes).unwrap();
        }
    }
    relay.start_as(relay.serve().env("WAYPOST_SEGMENT", "256KiB"));
    relay.names("bob", &["damaged", "offline"]);
    relay.admin("peek bob").fails(1, "damaged");
    relay.follow(&relay.admin("why bob --json").ok().object()["causes"][0]);
    assert_eq!(relay.drain(), "sound\n");
}

#[test]
fn status_and_why_show_the_age_of_an_agents_unread_messages_also_after_a_restart() {
    let mut relay = Relay::with_peers();
    relay.admin("peer add coder --profile agent").ok();
    relay.run("alice", "send coder --lines").feed(numbered(0..48)).ok();
    let first_stored = Instant::now();
    relay.stop(Signal::TERM).ok();
    relay.start();
    relay.run("alice", "send coder --lines").feed(numbered(48..96)).ok();

    let sent_at = relay.admin("peek coder --count 1 --json").ok().object()["sent_at"].clone();
    for line in ["status", "why coder"] {
        let least = first_stored.elapsed().as_secs_f64() - 0.002;
        let backlog = relay.admin(line).arg("--json").ok().object()["backlog"].clone();
        assert_eq!((&backlog["messages"], &backlog["oldest_at"]), (&json!(96), &sent_at));
        assert!(backlog["age_seconds"].as_f64().unwrap() >= least, "{backlog}");
        let text = relay.admin(line).ok().text();
        assert!(text.contains("96 messages") && text.contains("the oldest"), "{text}");
    }
    relay.admin("status --check --max-age 1h --max-backlog 96").ok();
    relay.admin("status --check --max-age 1ms").fails(1, "a message has waited");
    relay.admin("status --check --max-backlog 95").fails(1, "96 messages waiting");
}

#[test]
fn delays_and_dead_letters_are_named_and_a_delay_is_no_age() {
    let relay = Relay::with_peers();
    let trace = |id: &str| relay.admin("trace --json").arg(id).ok().object();
    relay.run("alice", "send bob later --delay 2h").ok();
    let delayed = relay.names("bob", &["offline", "delayed"]);
    says(&delayed, "holds 1 of its messages; the next is due in 1h 59m");
    assert_eq!(trace("bob:1")["state"], "delayed");
    relay.admin("status --check --max-age 1ms").ok();

    relay.run("alice", "send bob brief --ttl 1ms").ok();
    relay.follow(&relay.names("bob", &["offline", "delayed", "dead_letters"]));
    assert_eq!([&trace("bob:2")["state"], &trace("bob:2")["kept"]], [&json!("expired"), &json!(true)]);
    assert_eq!(relay.admin("status --json").ok().object()["dead_letters"], 1);
    relay.admin("dead purge bob --force").ok();
    relay.names("bob", &["offline", "delayed"]);
    assert_eq!(trace("bob:2")["kept"], false);

    relay.run("alice", "send bob now").ok();
    relay.admin("status --check --max-age 1ms").fails(1, "a message has waited");
}

#[test]
fn a_lost_quorum_is_named_with_the_nodes_that_do_not_answer() {
    // Long enough that a loaded machine causes no election.
    let patient = ("WAYPOST_ELECTION_TIMEOUT", "2s");
    let first = Relay::with_settings(&[patient]);
    let mut others = ["second", "third"].map(|name| {
        let (mut node, invite) = (Relay::new(), first.admin("cluster invite").ok().text());
        node.start_as(
            node.serve().arg("--name").arg(name).arg("--join").arg(invite.trim()).env(patient.0, patient.1),
        );
        node
    });
    let status = || first.admin("status --json").ok().object();
    until(status, |status| status["status"] == "healthy");
    first.run("alice", "send bob hello").ok();
    others[0].names("bob", &["offline"]);

    others[0].stop(Signal::KILL);
    until(status, |status| status["status"] == "degraded" && status["backlog"]["messages"] == 1);
    first.admin("status --check").fails(1, "node second does not answer");
    others[1].stop(Signal::KILL);
    until(status, |status| status["status"] == "unavailable");
    until(status, |status| status["uncounted_shards"] == 8);
    assert!(first.admin("status").ok().text().contains("unknown in 8 shards without a leader"));
    first.names("bob", &["no_quorum", "offline"]);
    let text = first.admin("why bob").ok().text();
    assert!(
        text.contains("No answer from") && text.contains("third") && text.contains("waypost cluster status"),
        "{text}"
    );
    first.admin("status --check").fails(4, "no leader for");
    assert!(first.admin("tree").ok().text().contains("node third: no answer"));
}

#[test]
fn a_queue_lacks_workers_or_they_are_busy_or_capped_or_its_job_keeps_failing() {
    let relay = Relay::with_peers();
    relay.admin("queue add jobs --backoff 1h").ok();
    relay.run("alice", "send queue:jobs --lines").feed("a\nb").ok();
    says(&relay.names("queue:jobs", &["no_workers"]), "(2)");

    // The first job fails once the file is there.
    let script = r#"read job; echo $job; until [ -e "$GO" ] || [ ! -d "${GO%/*}" ]; do sleep 0.05; done; [ $job = b ]"#;
    let work = relay.run("bob", "work queue:jobs -- /bin/sh -c").arg(script);
    let mut worker = work.env("PATH", "/usr/bin:/bin").env("GO", relay.path("go")).spawn();
    assert_eq!(worker.line(), "a");
    relay.names("queue:jobs", &["workers_busy"]);
    let trace = |id: &str| relay.admin("trace --json").arg(id).ok().object();
    assert_eq!([&trace("queue:jobs:1")["state"], &trace("queue:jobs:1")["worker"]], ["leased", "bob"]);
    relay.admin("queue edit jobs --max-leased 1").ok();
    relay.names("queue:jobs", &["lease_limit"]);

    relay.file("go", "");
    relay.follow(&relay.names("queue:jobs", &["failing"]));
    assert_eq!(
        [&trace("queue:jobs:1")["state"], &trace("queue:jobs:1")["attempts"]],
        [&json!("delayed"), &json!(1)]
    );
    until(|| trace("queue:jobs:2"), |trace| trace["state"] == "acknowledged");
    relay.admin("cancel queue:jobs:1").ok();
    assert_eq!([&trace("queue:jobs:1")["state"], &trace("queue:jobs:1")["reason"]], ["dead", "cancelled"]);

    relay.admin("peer pause queue:jobs").ok();
    relay.names("queue:jobs", &["paused", "dead_letters"]);
    relay.follow(&relay.admin("why queue:jobs --json").ok().object()["causes"][0]);
    relay.names("queue:jobs", &["dead_letters"]);
}

#[test]
fn a_channel_lacks_members_or_waits_for_a_full_one_and_a_member_holds_or_mutes_it() {
    let relay = Relay::with_peers();
    let state = |id: &str| relay.admin("trace --json").arg(id).ok().object()["state"].clone();
    relay.admin("channel add ops").ok();
    relay.names("channel:ops", &["no_members"]);
    relay.admin("channel join ops bob").ok();
    relay.admin("peer edit bob --max-backlog 1").ok();
    relay.run("alice", "send channel:ops first --wait-ack").ok();
    relay.run("alice", "send channel:ops second").ok();
    says(&relay.names("channel:ops", &["members_full"]), "full: bob");
    assert_eq!([state("channel:ops:1"), state("channel:ops:2")], ["forwarded", "waiting"]);
    relay.admin("peer edit bob --max-backlog 1000").ok();
    until(|| state("channel:ops:2"), |state| state == "forwarded");
    relay.names("channel:ops", &[]);

    for (setting, because) in
        [("attention dnd", "its attention is dnd"), ("channel mode ops quiet", "channel:ops quiet")]
    {
        relay.run("bob", setting).ok();
        let held = relay.names("bob", &["offline", "attention"]);
        says(&held, because);
        assert_eq!(state("bob:2"), "held");
        relay.follow(&held);
    }
    assert_eq!(relay.drain(), "first\nsecond\n");
    relay.run("bob", "channel mode ops muted").ok();
    relay.follow(&relay.names("bob", &["offline", "muted"]));
    relay.names("bob", &["offline"]);
}
