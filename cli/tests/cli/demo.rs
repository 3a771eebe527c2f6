//! `demo`.

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    process::{Run, waypost},
    relay::tree,
};

// The node shares the demo's standard error, and waiting reads that to its end. So each of these
// also shows that no node is left.
fn demo(dir: &TempDir) -> Run {
    waypost(&dir.path().join("unused"), "demo --json").env("TMPDIR", dir.path()).env("WAYPOST_NO_SUCH", "1")
}

#[test]
fn it_counts_every_message_across_the_kill_and_leaves_nothing() {
    let dir = TempDir::new().unwrap();
    let all = 200_000;
    let expected =
        json!({ "sent": all, "stored": all, "received": all, "lost": 0, "repeated": 0, "out_of_order": 0 });
    assert_eq!(demo(&dir).fails(0, "with SIGKILL").object(), expected);
    assert!(tree(dir.path()).is_empty());
}

#[test]
fn its_nodes_go_with_it() {
    for signal in [Signal::TERM, Signal::KILL] {
        let dir = TempDir::new().unwrap();
        let mut running = demo(&dir).spawn();
        running.says("started n2");
        running.signal(signal);
        running.wait();
        assert!(signal == Signal::KILL || tree(dir.path()).is_empty());
    }
}
