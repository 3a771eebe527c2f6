//! `bench`.

use crate::relay::Relay;

#[test]
fn it_reuses_its_peers_and_leaves_the_others_alone() {
    let relay = Relay::with_peers();
    relay.run("alice", "send bob mine").ok();
    let report = relay.admin("bench --count 5000 --recipients 3 --json").ok().object();
    assert_eq!(report["messages"], 5000);
    assert!(report["p99_seconds"].as_f64().unwrap() > 0.0);
    let table = relay.admin("bench --count 40000 --backlog").ok().text();
    assert!(table.contains("40000, each received once") && table.contains("drain"), "{table}");
    assert_eq!(relay.admin("recv --as bench-recipient-1 --wait 0s").ok().text(), "");
    assert_eq!(relay.drain(), "mine\n");
}

#[test]
fn it_clears_what_an_interrupted_run_left_but_no_one_elses_message() {
    let relay = Relay::with_peers();
    relay.admin("peer add bench-sender bench-recipient-1").ok();
    // More than one ack window.
    relay.admin("send --as bench-sender bench-recipient-1 --lines").feed("left\n".repeat(40_000)).ok();
    relay.admin("bench --count 10").ok();

    relay.run("alice", "send bench-recipient-1 mine").ok();
    relay.admin("bench --count 10").fails(1, "is from alice");
    assert_eq!(relay.admin("recv --as bench-recipient-1 --wait 0s").ok().text(), "mine\n");
}

#[test]
fn a_workload_that_cannot_run_says_why() {
    let relay = Relay::with_peers();
    relay.admin("bench --size 15B").fails(1, "too small");
    relay.admin("bench --size 1GiB").fails(1, "too large");
    relay.admin("bench --count 2 --recipients 3").fails(1, "needs a message");
    relay.admin("bench --backlog").fails(2, "--count");
    relay.run("alice", "bench").fails(3, "only an operator");
}
