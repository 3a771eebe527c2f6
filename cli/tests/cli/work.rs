//! `work`.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    process::{Run, Running},
    relay::Relay,
};

/// Says that it has started, and ends when the file `go` is there.
const SLOW: &str =
    r#"echo "started $(cat) $WAYPOST_JOB_ATTEMPT"; until [ -e "$GO" ]; do sleep 0.02; done; echo done"#;

fn with_queue(flags: &str) -> Relay {
    let relay = Relay::with_peers();
    relay.admin(&format!("queue add jobs --backoff 1ms {flags}")).ok();
    relay
}

fn work(relay: &Relay, flags: &str, script: &str) -> Run {
    let run = relay.run("bob", &format!("work {flags} -- /bin/sh -c")).arg(script);
    run.env("PATH", "/usr/bin:/bin").env("GO", relay.path("go"))
}

fn queue(relay: &Relay) -> Value {
    relay.admin("queue ls --json").ok().object()
}

fn drain(worker: Running) -> String {
    worker.signal(Signal::TERM);
    worker.wait().ok().text()
}

#[test]
fn of_200_jobs_with_every_tenth_failing_exactly_20_die_across_a_restart_and_are_replayed() {
    let mut relay = with_queue("");
    let lines: String = (1..=200).map(|number| format!("{number}\n")).collect();
    relay.run("alice", "send queue:jobs --lines").feed(lines).ok();
    let mut worker =
        work(&relay, "queue:jobs --concurrency 4", r#"read n; echo $n; [ $((n % 10)) != 0 ]"#).spawn();
    for run in 0..180 + 20 * 5 {
        assert_ne!(worker.line(), "");
        if run == 50 {
            relay.stop(Signal::KILL);
            relay.start();
        }
    }
    assert_eq!(drain(worker), "");
    let dead = relay.admin("dead ls queue:jobs --json").ok();
    assert_eq!(dead.column("body"), (1..=20).map(|tenth| format!("{tenth}0")).collect::<Value>());
    let first = &dead.objects()[0];
    assert_eq!(
        json!([first["reason"], first["attempts"], first["detail"]]),
        json!(["failed", 5, "exit status: 1"])
    );

    assert_eq!(relay.admin("dead replay queue:jobs").ok().text(), "replayed 20 from queue:jobs\n");
    let mut worker = work(&relay, "queue:jobs", "cat; echo").spawn();
    assert!((1..=20).all(|tenth| worker.line() == format!("{tenth}0")));
    drain(worker);
    assert_eq!(json!([queue(&relay)["backlog"]["messages"], queue(&relay)["dead"]]), json!([0, 0]));
}

#[test]
fn a_killed_workers_job_goes_to_another_long_before_its_lease_ends() {
    let mut relay = Relay::new();
    relay.start_as(
        relay.serve().env("WAYPOST_SERVICE__HEARTBEAT", "200ms").env("WAYPOST_SERVICE__SILENCE", "3s"),
    );
    relay.admin("peer add alice bob --into").arg(relay.dir()).ok();
    relay.admin("queue add jobs --lease 1h --backoff 0s").ok();
    relay.run("alice", "send queue:jobs one").ok();
    let mut doomed = work(&relay, "queue:jobs", SLOW).spawn();
    assert_eq!(doomed.line(), "started one 1");
    doomed.signal(Signal::KILL);
    doomed.exited();
    relay.file("go", "");
    let mut heir = work(&relay, "queue:jobs", SLOW).spawn();
    assert_eq!(heir.line(), "started one 2");
    drain(heir);
}

#[test]
fn a_signal_drains_and_a_second_hands_the_job_back_at_no_cost() {
    let relay = with_queue("--attempts 1");
    relay.run("alice", "send queue:jobs --lines").feed("one\ntwo").ok();
    let mut aborted = work(&relay, "queue:jobs", SLOW).spawn();
    assert_eq!(aborted.line(), "started one 1");
    aborted.signal(Signal::TERM);
    aborted.says("draining");
    assert_eq!(drain(aborted), "");

    let mut drained = work(&relay, "queue:jobs", SLOW).spawn();
    assert_eq!(drained.line(), "started one 1");
    drained.signal(Signal::TERM);
    drained.says("draining");
    relay.file("go", "");
    assert_eq!(drained.wait().ok().text(), "done\n");
    let queue = queue(&relay);
    assert_eq!(json!([queue["backlog"]["messages"], queue["leased"], queue["dead"]]), json!([1, 0, 0]));
}

#[test]
fn the_exit_code_is_the_outcome_and_jobs_that_are_put_off_free_their_slots() {
    let relay = with_queue("--attempts 1 --max-leased 2");
    relay.run("alice", "send queue:jobs --lines").feed("75\n75\n65\n3\nhang\n0").ok();
    let script =
        r#"read code; echo "$WAYPOST_JOB_ID $WAYPOST_JOB_FROM"; [ $code != hang ] || sleep 600; exit $code"#;
    let mut worker = work(&relay, "queue:jobs --throttle-delay 1h --job-timeout 2s", script).spawn();
    assert!((1..=6).all(|seq| worker.line() == format!("queue:jobs:{seq} alice")));
    drain(worker);
    let dead = relay.admin("dead ls --json").ok();
    assert_eq!(dead.column("reason"), json!(["rejected", "failed", "failed"]));
    assert_eq!(dead.objects()[2]["detail"], "it ran past --job-timeout");
    assert_eq!(queue(&relay)["backlog"]["messages"], 2);
}

#[test]
fn cancelling_stops_the_command_and_a_command_that_cannot_start_costs_no_attempt() {
    let relay = with_queue("--attempts 1");
    relay.run("alice", "send queue:jobs one").ok();
    relay.run("bob", "work queue:jobs -- /no/such/program").fails(1, "cannot run /no/such/program");
    relay.run("bob", "work queue:other -- true").fails(3, "no queue is named other");
    let mut worker = work(&relay, "queue:jobs", SLOW).spawn();
    assert_eq!(worker.line(), "started one 1");
    relay.run("alice", "cancel queue:jobs:1").ok();
    worker.says("its lease was lost");
    assert_eq!(drain(worker), "");
}

#[test]
fn stdout_answers_a_request_and_the_body_meets_no_shell() {
    let relay = with_queue("");
    for (source, to) in [("queue:jobs", "queue:jobs"), ("", "bob")] {
        let worker = relay.run("bob", &format!("work {source} -- /usr/bin/tr a-z A-Z")).spawn();
        let reply = relay.run("alice", &format!("request {to}")).arg("$(echo hi); `x`").ok();
        assert_eq!(reply.text().trim_end(), "$(ECHO HI); `X`");
        assert_eq!(drain(worker), "");

        let worker = work(&relay, source, "exit 65").spawn();
        relay.run("alice", &format!("request {to} x")).fails(1, "exit status: 65");
        drain(worker);
    }
}

#[test]
fn a_peers_own_outbox_is_worked_in_order_around_a_message_that_keeps_failing() {
    let mut relay = Relay::new();
    relay.start_as(relay.serve().env("WAYPOST_BACKOFF", "5ms").env("WAYPOST_ATTEMPTS", "3"));
    relay.admin("peer add alice bob --into").arg(relay.dir()).ok();
    relay.run("alice", "send bob --lines").feed("a\nbad\nb").ok();
    let mut worker =
        work(&relay, "", r#"read word; echo $word$WAYPOST_JOB_ATTEMPT; [ $word != bad ]"#).spawn();
    assert_eq!([(); 5].map(|()| worker.line()), ["a1", "bad1", "bad2", "bad3", "b1"]);
    drain(worker);
    assert_eq!(relay.run("bob", "dead ls --json").ok().object()["body"], "bad");
    assert_eq!(relay.drain(), "");
}

#[test]
fn bad_poll_settings_are_refused_with_their_key_and_a_drain_ends_the_sleep() {
    let relay = with_queue("");
    work(&relay, "--poll-wait 30", "").fails(2, "poll.wait is \"30\", and needs a unit");
    work(&relay, "--poll-interval -1s", "").fails(2, "poll.interval is \"-1s\", and must not be negative");
    work(&relay, "", "").env("WAYPOST_POLL__WAIT", "0s").fails(2, "at least 1s");
    let file = relay.file("work.toml", "[poll]\nwait = '0s'\ninterval = 5");
    let flags = format!("queue:jobs --config {}", file.display());
    work(&relay, &flags, "").fails(2, "poll.interval is \"5\", and needs a unit");

    relay.run("alice", "send queue:jobs --lines").feed("one\ntwo").ok();
    let mut worker = work(&relay, &format!("{flags} --poll-interval 1h"), "cat; echo").spawn();
    assert_eq!([worker.line(), worker.line()], ["one", "two"]);
    assert_eq!(queue(&relay)["waiting_workers"], 0);
    drain(worker);
}

#[test]
fn a_takeover_stops_the_command_and_costs_no_attempt() {
    let relay = Relay::with_peers();
    relay.run("alice", "send bob one").ok();
    let mut old = work(&relay, "", SLOW).spawn();
    assert_eq!(old.line(), "started one 1");
    let mut new = work(&relay, "", SLOW).spawn();
    assert_eq!(new.line(), "started one 1");
    old.says("its lease was lost");
    relay.file("go", "");
    assert_eq!(drain(new), "done\n");
}

#[test]
fn a_child_that_keeps_stdout_open_does_not_hold_up_the_reply() {
    let relay = Relay::with_peers();
    let worker = work(&relay, "", r#"printf hi; until [ -e "$GO" ]; do sleep 0.02; done &"#).spawn();
    let reply = relay.run("alice", "request bob x").spawn().wait();
    relay.file("go", "");
    drain(worker);
    assert_eq!(reply.ok().text().trim_end(), "hi");
}

#[test]
fn no_message_is_started_while_another_receiver_may_have_taken_over() {
    let mut relay = Relay::with_peers();
    relay.run("alice", "send bob one").ok();
    // It hands the message back, which needs no relay, until the relay is said to be back.
    let script = format!(r#"[ -e "$GO.back" ] && echo connected && exit; {SLOW}; exit 75"#);
    let mut worker = work(&relay, "--throttle-delay 0s", &script).spawn();
    assert_eq!(worker.line(), "started one 1");
    relay.stop(Signal::TERM);
    worker.says("offline");
    relay.file("go", "");
    assert_eq!(worker.line(), "done");
    // No event tells that nothing starts.
    std::thread::sleep(std::time::Duration::from_millis(300));
    relay.file("go.back", "");
    relay.start();
    assert_eq!(worker.line(), "connected");
}
