//! `waypost backup`, `restore` and `verify`.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    process::Running,
    relay::{Relay, numbered, tree},
};

/// The numbered lines from 0 on, without end.
struct Endless(u32, std::io::Cursor<String>);

impl Read for Endless {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.1.position() == self.1.get_ref().len() as u64 {
            // Keeps the load steady, and the backup small.
            std::thread::sleep(std::time::Duration::from_millis(5));
            *self = Self(self.0 + 100, std::io::Cursor::new(numbered(self.0..self.0 + 100)));
        }
        self.1.read(buffer)
    }
}

fn join(relay: &Relay, home: &str) -> Running {
    let invite = relay.admin("cluster invite").ok().text();
    let mut node = relay.run(home, "serve --tethered --listen 127.0.0.1:0 --join").arg(invite.trim()).spawn();
    assert!(node.line().starts_with("ready"));
    node
}

/// Gives the relay's place to a node restored from `file`. Peers find it at the same address.
fn restore_in_place(relay: &mut Relay, file: &Path) {
    relay.stop(Signal::KILL);
    fs::remove_dir_all(relay.path("node")).unwrap();
    relay.admin("restore").arg(file).ok();
    relay.start();
}

#[test]
fn a_backup_of_a_cluster_under_load_restores_all_that_was_stored_before_it_began() {
    let mut relay = Relay::with_peers();
    // These spread over the shards, so the channel copies from node to node during the backup.
    let peers: Vec<_> = (0..6).map(|number| format!("p{number}")).collect();
    relay.admin(&format!("peer add {}", peers.join(" "))).ok();
    relay.admin("channel add news").ok();
    relay.admin(&format!("channel join news {}", peers.join(" "))).ok();
    for peer in &peers {
        relay.run("alice", &format!("send {peer} {peer} --key once")).ok();
    }
    let large = vec![b'x'; 3 << 20];
    relay.run("bob", "send alice").feed(large.clone()).ok();
    let others = ["second", "third"].map(|home| join(&relay, home));
    while relay.admin("cluster status --json").ok().object()["tolerates"] != 1 {}

    let mut loads =
        ["bob", "channel:news"].map(|to| relay.run("alice", &format!("send {to} --lines --json")).spawn());
    loads.iter_mut().for_each(|load| load.feed(Endless(0, Default::default())));
    let mut store_more = || loads.iter_mut().for_each(|load| assert!(load.line().contains("stored")));
    let before = 500;
    (0..before).for_each(|_| store_more());
    let file = relay.path("backup");
    let backing_up = relay.run("third", "backup").arg(&file).spawn();
    let keeps_going = std::thread::spawn(move || backing_up.wait().ok());
    while !keeps_going.is_finished() {
        store_more();
    }
    keeps_going.join().unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    drop((loads, others));

    restore_in_place(&mut relay, &file);
    let assert_whole = |lines: &str| {
        let count = lines.lines().count() as u32;
        assert!(count >= before && lines == numbered(0..count), "{count} lines, of at least {before}");
    };
    assert_whole(&relay.drain());
    assert_eq!(relay.run("alice", "recv --wait 0s --raw").ok().stdout, large);
    relay.run("alice", "send channel:news end").ok();
    for peer in &peers {
        let mut recv = relay.admin(&format!("recv --as {peer}")).spawn();
        assert_eq!(recv.line(), *peer);
        let lines = std::iter::repeat_with(|| recv.line()).take_while(|line| line.starts_with("line"));
        assert_whole(&lines.map(|line| line + "\n").collect::<String>());
    }
    assert!(relay.run("alice", "send p0 p0 --key once").ok().text().starts_with("duplicate"));
    let _fourth = join(&relay, "fourth");
    assert_eq!(relay.admin("cluster status --json").ok().object()["nodes"].as_array().unwrap().len(), 2);
}

#[test]
fn what_comes_back_from_a_backup_is_marked_and_no_id_is_given_out_twice() {
    let mut relay = Relay::with_peers();
    let file = relay.path("backup");
    relay.run("alice", "send bob early").ok();
    relay.admin("backup").arg(&file).ok();
    let late = relay.run("alice", "send bob late --json").ok().object();
    assert_eq!(relay.drain(), "early\nlate\n");

    restore_in_place(&mut relay, &file);
    assert_ne!(relay.run("alice", "send bob new --json").ok().object()["id"], late["id"]);
    let got = relay.run("bob", "recv --wait 0s --json").ok();
    assert_eq!(
        (got.column("body"), got.column("redelivered")),
        (json!(["early", "new"]), json!([true, false]))
    );
}

#[test]
fn nothing_is_replaced_unasked_and_a_damaged_backup_restores_nothing() {
    let relay = Relay::with_peers();
    relay.run("alice", "send bob --lines").feed(numbered(0..1000)).ok();
    let file = relay.file("backup", "precious");
    relay.admin("backup").arg(&file).fails(1, "nothing was written");
    relay.admin("verify").arg(&file).fails(1, "is not a Waypost backup");
    relay.run("alice", "backup --force").arg(&file).fails(3, "forbidden");
    relay.admin("backup --force --as alice").arg(&file).fails(3, "administrator");
    relay.admin("backup").arg(relay.dir()).fails(1, "must name a regular file");
    assert_eq!(fs::read(&file).unwrap(), b"precious");
    assert!(tree(relay.dir()).iter().all(|path| !path.to_str().unwrap().contains("backup.")));

    relay.admin("backup --force").arg(&file).ok();
    relay.admin("verify").arg(&file).ok();
    relay.admin("restore").arg(&file).fails(1, "already running");
    relay.run("alice", "restore").arg(&file).fails(1, "restore into a new home");
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&flipped[..], &whole[..whole.len() - 8]] {
        let file = relay.file("damaged", damaged);
        relay.admin("verify").arg(&file).fails(1, "is damaged at byte");
        relay.run("new", "restore").arg(&file).fails(1, "is damaged at byte");
        assert!(tree(&relay.path("new")).is_empty());
    }
    relay.run("new", "restore").arg(&file).ok();
    assert_eq!(
        relay.run("new", "verify --json").ok().object()["messages"],
        json!({"sound": 1000, "lost": 0})
    );
}

/// A relay with five messages for bob, each in a write of its own, and the log file that holds them.
fn five_messages() -> (Relay, PathBuf) {
    let mut relay = Relay::new();
    relay.start_as(relay.serve().env("WAYPOST_SEGMENT", "1MiB"));
    relay.admin("peer add alice bob --into").arg(relay.dir()).ok();
    (1..=5).for_each(|number| drop(relay.run("alice", &format!("send bob message-{number}")).ok()));
    let log = relay.path("node/data/log-000000000001");
    (relay, log)
}

fn place_of(log: &Path, body: &str) -> usize {
    memchr::memmem::find(&fs::read(log).unwrap(), body.as_bytes()).unwrap()
}

/// The files that hold data, without the index that each start makes anew.
fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = tree(dir).into_iter().filter(|path| path.is_file() && path.parent() == Some(dir));
    files.map(|path| (path.strip_prefix(dir).unwrap().into(), fs::read(path).unwrap())).collect()
}

fn lost_ids(findings: &Value) -> Value {
    findings["losses"].as_array().unwrap().iter().map(|loss| loss["ids"].clone()).collect()
}

#[test]
fn a_truncated_log_is_diagnosed_exactly_and_salvage_keeps_the_original_and_lists_the_losses() {
    let (mut relay, log) = five_messages();
    assert_eq!(relay.admin("verify --json").ok().object()["running"], true);
    relay.admin("verify --salvage").fails(1, "already running");
    relay.stop(Signal::TERM).ok();
    assert_eq!(relay.admin("verify --salvage").ok().text(), "sound: no damage, and 5 messages waiting\n");

    let cut = place_of(&log, "message-4") + 3;
    fs::File::options().write(true).open(&log).unwrap().set_len(cut as u64).unwrap();
    let original = files(&relay.path("node/data"));
    let diagnosis = format!("{} is damaged at byte {cut}: the file was cut short", log.display());
    relay.serve().fails(1, &diagnosis).fails(1, "waypost verify");
    let report = relay.admin("verify").fails(1, "--salvage").text();
    assert!(report.contains(&diagnosis) && report.contains("lost bob:4-5: 2 from alice"), "{report}");

    let salvaged = relay.admin("verify --salvage --json").ok().object();
    assert_eq!((lost_ids(&salvaged), &salvaged["gap"]), (json!(["bob:4-5"]), &json!(true)));
    assert!(files(salvaged["original"].as_str().unwrap().as_ref()) == original);
    relay.admin("verify").ok();
    relay.start();
    relay.run("alice", "send bob afterwards").ok();
    assert_eq!(relay.drain(), "message-1\nmessage-2\nmessage-3\nafterwards\n");
    let dead = relay.admin("dead ls bob --json").ok();
    assert_eq!(
        (dead.column("id"), dead.column("reason")),
        (json!(["bob:4", "bob:5"]), json!(["damaged", "damaged"]))
    );
}

#[test]
fn without_its_checkpoints_a_log_is_salvaged_up_to_the_damage_and_what_follows_is_listed() {
    let (mut relay, log) = five_messages();
    relay.stop(Signal::TERM).ok();
    let checkpoint = relay.path("node/data/delta-000000000001");
    fs::write(&checkpoint, "scribble").unwrap();
    let findings = relay.admin("verify --json").fails(1, "damaged").object();
    assert_eq!(findings["faults"][0]["file"], checkpoint.to_str().unwrap());
    assert_eq!((&findings["messages"], &findings["gap"]), (&json!({"sound": 5, "lost": 0}), &json!(false)));

    let (mut bytes, commit) = (fs::read(&log).unwrap(), place_of(&log, "message-3") / 4096 * 4096);
    bytes[commit] ^= 1;
    fs::write(&log, bytes).unwrap();
    let salvaged = relay.admin("verify --salvage --json").ok().object();
    assert_eq!((&salvaged["faults"][1]["offset"], &salvaged["gap"]), (&json!(commit), &json!(true)));
    assert_eq!(
        (lost_ids(&salvaged), &salvaged["messages"]),
        (json!([null]), &json!({"sound": 2, "lost": 2}))
    );
    relay.start();
    assert_eq!(relay.drain(), "message-1\nmessage-2\n");
}

#[test]
fn one_damaged_body_is_found_while_the_node_runs_and_costs_one_message() {
    let (mut relay, log) = five_messages();
    let file = fs::File::options().write(true).open(&log).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"M", place_of(&log, "message-2") as u64).unwrap();
    file.sync_all().unwrap();
    relay.admin("verify").fails(1, "1 batches");
    relay.admin("backup").arg(relay.path("backup")).fails(0, "warning: it lacks 1 batches");
    relay.stop(Signal::KILL);
    let salvaged = relay.admin("verify --salvage --json").ok().object();
    assert_eq!((lost_ids(&salvaged), &salvaged["gap"]), (json!(["bob:2"]), &json!(false)));
    relay.start();
    assert_eq!(relay.drain(), "message-1\nmessage-3\nmessage-4\nmessage-5\n");
}

#[test]
fn a_certificate_from_after_the_backup_is_denied_also_when_its_name_is_added_again() {
    let mut relay = Relay::with_peers();
    let file = relay.path("backup");
    relay.admin("backup").arg(&file).ok();
    relay.admin("peer add carol --into").arg(relay.path("carol")).ok();
    restore_in_place(&mut relay, &file);
    relay.admin("peer add carol").ok();
    relay.run("carol", "send bob hello").fails(3, "revoked or removed");
}
