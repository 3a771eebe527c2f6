//! `send --sealed`, `recv` and `sealed`.

use rustix::process::Signal;
use serde_json::json;

use crate::{
    gateway::ask,
    process::Running,
    relay::{Relay, numbered, tree},
};

fn fingerprint(relay: &Relay, home: &str) -> String {
    relay.run(home, "sealed fingerprint").ok().text().trim().into()
}

fn is_in_a_file(relay: &Relay, home: &str, words: &str) -> bool {
    let mut files = tree(&relay.path(home)).into_iter().filter_map(|path| std::fs::read(path).ok());
    files.any(|bytes| memchr::memmem::find(&bytes, words.as_bytes()).is_some())
}

#[test]
fn no_file_or_log_of_the_relay_has_a_sealed_message_and_the_same_search_finds_a_plain_one() {
    let mut relay = Relay::new();
    relay.start_as(relay.serve().env("WAYPOST_LOG", "warn,waypost=trace").env("WAYPOST_SEGMENT", "256KiB"));
    relay.admin("peer add alice bob --into").arg(relay.dir()).ok();
    relay.run("alice", "send bob body-under-seal --header note=header-under-seal --sealed").ok();
    relay.run("alice", "send bob body-in-clear --header note=header-in-clear").ok();
    let received = relay.run("bob", "recv --count 2 --json").ok();
    assert_eq!(received.column("body"), json!(["body-under-seal", "body-in-clear"]));
    assert_eq!(received.column("sealed"), json!([true, null]));
    assert_eq!(received.objects()[0]["headers"], json!({ "note": "header-under-seal" }));
    relay.run("alice", "sealed sync").ok();

    let log = relay.stop(Signal::TERM).stderr;
    relay.file("node/stderr", log);
    for part in ["body", "header"] {
        assert!(is_in_a_file(&relay, "node", &format!("{part}-in-clear")));
        for home in ["node", "alice", "bob"] {
            assert!(!is_in_a_file(&relay, home, &format!("{part}-under-seal")), "{home}");
        }
    }
}

#[test]
fn processes_that_share_homes_share_one_group_in_each_direction() {
    let relay = Relay::with_peers();
    let lines = |sender: usize| (0..200).map(move |line| format!("{sender} {line}"));
    let receivers = ["alice", "bob"].map(|home| relay.run(home, "recv --count 400").spawn());
    std::thread::scope(|scope| {
        for (sender, (home, to)) in [("alice", "bob"), ("bob", "alice")].repeat(2).into_iter().enumerate() {
            let mut send = relay.run(home, "send --sealed --lines --json").arg(to).spawn();
            scope.spawn(move || {
                for lines in lines(sender).collect::<Vec<_>>().chunks(20) {
                    send.write(lines.join("\n") + "\n");
                    lines.iter().for_each(|_| assert!(send.line().contains("stored")));
                }
            });
        }
    });
    for (receiver, (home, senders)) in receivers.into_iter().zip([("alice", [1, 3]), ("bob", [0, 2])]) {
        let text = receiver.wait().ok().text();
        for sender in senders {
            assert!(text.lines().filter(|line| line.starts_with(&format!("{sender} "))).eq(lines(sender)));
        }
        let contact = relay.run(home, "sealed ls --json").ok().object();
        let counts =
            ["groups_made", "groups_joined", "sealed", "opened", "failed"].map(|field| &contact[field]);
        assert_eq!(json!(counts), json!([1, 1, 400, 400, 0]));
    }
}

#[test]
fn keys_and_the_spool_work_as_for_plain_messages() {
    let mut relay = Relay::with_peers();
    let keyed =
        |lines| relay.run("alice", "send bob --sealed --lines --key k").feed(numbered(0..lines)).ok().text();
    assert_eq!([keyed(2), keyed(3)], ["stored 2, duplicate 0\n", "stored 1, duplicate 2\n"]);
    relay.stop(Signal::TERM);
    relay.run("alice", "send bob --sealed --spool --lines").feed(numbered(3..20)).ok();
    relay.run("alice", "send bob --spool --lines").feed(numbered(20..21)).ok();
    relay.run("alice", "send bob --sealed --spool --lines").feed(numbered(21..22)).ok();
    relay.run("alice", "send nobody hello --sealed --spool").ok();
    relay.start();
    assert_eq!(
        relay.run("alice", "forward --drain").fails(3, "dead letters").text(),
        "forwarded 19, dead 1\n"
    );

    // The administrator has no keys of bob's, and so takes only the plain one.
    let looked = relay.admin("recv --as bob --wait 0s --no-ack").fails(0, "left in the outbox");
    assert_eq!(looked.text(), numbered(20..21));
    relay.admin("send bob hello --sealed --as alice").fails(3, "another home");
    assert_eq!(relay.drain(), numbered(0..22));
    assert_eq!(relay.run("alice", "sealed ls --json").ok().object()["sealed"], 21);
}

#[test]
fn a_changed_identity_stops_traffic_until_it_is_trusted() {
    let relay = Relay::with_peers();
    let old = fingerprint(&relay, "bob");
    relay.run("alice", "send bob one --sealed").ok();
    assert_eq!(relay.run("alice", "sealed fingerprint bob").ok().text().trim(), old);
    std::fs::remove_dir_all(relay.path("bob/sealed-bob")).unwrap();
    relay.run("alice", "send bob plain").ok();
    assert_eq!(relay.run("bob", "recv --count 1").fails(0, "not opened").text(), "plain\n");

    let new = fingerprint(&relay, "bob");
    let refused =
        relay.run("alice", "send bob two --sealed --json").fails(3, &format!("from {old} to {new}"));
    assert_eq!(refused.object()["reason"], "forbidden");
    assert!(relay.run("alice", "sealed ls").ok().text().contains("changed"));
    relay.run("bob", "send alice back --sealed").ok();
    assert_eq!(relay.run("alice", "recv --wait 0s").fails(0, "sealed trust bob").text(), "");

    relay.run("alice", "sealed trust bob 1234").fails(2, "64 hex digits");
    relay.run("alice", "sealed trust bob").arg(&new).ok();
    assert_eq!(relay.run("alice", "recv --wait 0s").ok().text(), "back\n");
    let receiver = relay.run("bob", "recv --count 2").spawn();
    relay.run("alice", "send bob two --sealed --wait-ack").ok();
    assert_eq!(receiver.wait().ok().text(), "one\ntwo\n");
}

#[test]
fn what_cannot_be_sealed_or_must_be_is_refused_with_the_cause() {
    let relay = Relay::with_peers();
    relay.admin("peer add carol").ok();
    relay.run("alice", "send carol hello --sealed").fails(3, "carol has published no keys");
    relay.run("alice", "send nobody hello --sealed").fails(3, "unknown_recipient");
    relay.run("alice", "send queue:jobs hello --sealed").fails(2, "no peer");
    relay.admin("send bob hello --sealed --control").fails(2, "--control");
    relay.run("alice", "request bob hello --sealed").fails(2, "--sealed");
    relay.run("alice", "send bob hello --sealed --delay 1s").fails(2, "--delay");
    relay.run("alice", "send bob --sealed").feed(vec![0; 9 << 20]).fails(3, "too_large");
    relay.run("bob", "sealed require").ok();
    relay.run("alice", "send bob plain").fails(3, "only --sealed");
    relay.run("alice", "send bob secret --sealed").ok();
    assert_eq!(relay.drain(), "secret\n");
    relay.admin("steer bob left").ok();
    assert_eq!(relay.drain(), "left\n");
}

#[test]
fn mcp_seals_and_opens_for_an_agent() {
    let relay = Relay::with_peers();
    let call = |server: &mut Running, tool: &str, arguments: serde_json::Value| {
        let result = ask(server, "tools/call", json!({ "name": tool, "arguments": arguments }));
        result["result"]["content"][0]["text"].as_str().unwrap().to_owned()
    };
    relay.run("alice", "send bob the-question --sealed").ok();
    let mut server = relay.run("bob", "mcp").spawn();
    let mail = call(&mut server, "inbox", json!({}));
    assert!(mail.contains("sealed=\"true\">\nthe-question\n"), "{mail}");
    call(&mut server, "send", json!({ "to": "alice", "body": "asked for", "sealed": true }));
    call(&mut server, "send", json!({ "to": "alice", "body": "plain" }));
    server.feed(std::io::empty());
    server.wait().ok();

    let mut server = relay.run("bob", "mcp --sealed").spawn();
    call(&mut server, "send", json!({ "to": "alice", "body": "always", "sealed": false }));
    let refusal = call(&mut server, "send", json!({ "to": "channel:ops", "body": "leak" }));
    assert!(refusal.contains("only messages to a peer can be sealed"), "{refusal}");
    let received = relay.run("alice", "recv --count 3 --json").ok();
    assert_eq!(received.column("body"), json!(["asked for", "plain", "always"]));
    assert_eq!(received.column("sealed"), json!([true, null, true]));

    // The server seals again by itself what its recipient could not open.
    std::fs::remove_file(relay.path("alice/sealed-alice/peer+bob+inbound")).unwrap();
    call(&mut server, "send", json!({ "to": "alice", "body": "twice" }));
    assert_eq!(relay.run("alice", "recv --count 1").fails(0, "not opened").text(), "twice\n");
}

#[test]
fn work_gets_sealed_jobs_opened_and_in_order_through_a_retry_and_a_replay() {
    let relay = Relay::with_peers();
    relay.run("alice", "send bob --sealed --lines").feed("put-off\nrejected\nlast\n").ok();
    // Each of the first two fails once. A command's standard error is the worker's.
    let script = r#"read -r job; echo "job $job" >&2; [ -e "$0/$job" ] && exit; : >"$0/$job"
        case $job in put-off) exit 75;; rejected) exit 65;; esac"#;
    let mut worker =
        relay.run("bob", "work --throttle-delay 50ms -- /bin/sh -c").arg(script).arg(relay.dir()).spawn();
    let mut next_job = || loop {
        if let Some(job) = worker.says("job ").strip_prefix("job ") {
            break job.to_owned();
        }
    };
    assert_eq!([(); 4].map(|()| next_job()), ["put-off", "put-off", "rejected", "last"]);
    relay.run("alice", "send bob settled --sealed --wait-ack").ok();
    relay.admin("dead replay bob").ok();
    assert_eq!([(); 2].map(|()| next_job()), ["settled", "rejected"]);
    worker.signal(Signal::TERM);
    worker.wait().ok();
    assert!(!is_in_a_file(&relay, "bob", "rejected"));
}

#[test]
fn wait_ack_fails_for_a_line_that_was_lost_before_the_input_ended() {
    let relay = Relay::with_peers();
    let mut send = relay.run("alice", "send bob --sealed --lines --wait-ack --json").spawn();
    send.write("one\n");
    assert!(send.line().contains("stored"));
    for file in ["alice/sealed-alice/to+bob+0", "bob/sealed-bob/packages"] {
        std::fs::remove_file(relay.path(file)).unwrap();
    }
    relay.run("bob", "recv --wait 0s").fails(0, "not opened");
    send.says("cannot be sealed again");
    send.feed(std::io::empty());
    send.wait().fails(5, "stored, but");
}
