//! What was confirmed outlasts a power cut, and damage is reported, never served.

use std::sync::Arc;

use futures_util::FutureExt;
use waypost_client::{Error, HoldEnd};
use waypost_storage::{
    disk::{Access, Disk, MemoryDisk},
    log::{Log, LogOptions},
};
use waypost_tests::{Crowd, Oracle, Relay, body, numbers, ready, store};

fn log_files(disk: &MemoryDisk) -> Vec<String> {
    disk.list().unwrap().into_iter().filter(|file| file.starts_with("log-")).collect()
}

fn contents(disk: &MemoryDisk, file: &str) -> Vec<u8> {
    let file = disk.open(file, Access::Read).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    bytes
}

/// The log file that holds these bytes, and where.
pub(crate) fn find(disk: &MemoryDisk, wanted: &[u8]) -> (String, u64) {
    let search = |file: String| {
        let offset = contents(disk, &file).windows(wanted.len()).position(|bytes| bytes == wanted)?;
        Some((file, offset as u64))
    };
    log_files(disk).into_iter().find_map(search).expect("the bytes are in the log")
}

#[tokio::test(flavor = "multi_thread")]
async fn power_cuts_under_load_lose_repeat_and_reorder_nothing() {
    let mut relay = Relay::start().await;
    let mut crowd = Crowd::gather(&relay).await;
    for _ in 0..5 {
        crowd.progress().await;
        let seed = rand::random();
        println!("cutting the power with seed {seed}");
        relay.cut_power(seed).await;
        relay.restart().await.unwrap();
    }
    crowd.progress().await;
    crowd.disperse().await;
}

#[tokio::test]
async fn a_stored_message_and_a_confirmed_acknowledgement_outlast_a_power_cut_that_follows_at_once() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let mut oracle = Oracle::default();
    for round in 0..3 {
        store(&alice, bob.name(), round..round + 1, 100).await;
        relay.cut_power(2 * round).await;
        relay.restart().await.unwrap();

        // A new receiver each time, since one that lasts would hide a repeat.
        let deliveries = ready(&mut bob.receive().await.unwrap()).await;
        assert_eq!(numbers(&deliveries), [round]);
        oracle.check(&deliveries[0]);
        deliveries[0].ack();
        bob.confirm_acks().await.unwrap();
        relay.cut_power(2 * round + 1).await;
        relay.restart().await.unwrap();
    }
    oracle.take_all(&mut bob.receive().await.unwrap(), 0).await;
}

#[tokio::test]
async fn what_was_unacknowledged_at_a_power_cut_comes_back_marked_and_with_the_same_id() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let ids = store(&alice, bob.name(), 0..3, 8).await;
    let mut receiver = bob.receive().await.unwrap();
    ready(&mut receiver).await[1].ack();
    bob.confirm_acks().await.unwrap();
    relay.cut_power(1).await;
    drop(receiver);
    relay.restart().await.unwrap();

    let later = store(&alice, bob.name(), 3..4, 8).await.remove(0);
    let again = ready(&mut bob.receive().await.unwrap()).await;
    let again: Vec<_> = again.iter().map(|delivery| (delivery.id(), delivery.redelivered())).collect();
    assert_eq!(again, [(ids[0].clone(), true), (ids[2].clone(), true), (later, false)]);
}

#[tokio::test]
async fn a_truncated_log_file_stops_the_start_by_name_and_is_left_as_it_is() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    store(&alice, bob.name(), 0..10, 100).await;
    relay.stop().await;
    let (file, offset) = find(&relay.disk, &body(5, 100));
    relay.disk.truncate(&file, offset);

    let (disk, left) = (relay.disk.clone(), contents(&relay.disk, &file));
    let error = relay.restart().await.unwrap_err().to_string();
    assert!(error.contains(&format!("{file} is damaged at byte {offset}")), "{error}");
    assert!(contents(&disk, &file) == left);
    assert_eq!(relay.restart().await.unwrap_err().to_string(), error);
}

#[tokio::test]
async fn a_damaged_body_is_reported_after_the_sound_ones_and_acknowledging_its_position_moves_past_it() {
    for stops_cleanly in [true, false] {
        let mut relay = Relay::start().await;
        let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
        store(&alice, bob.name(), 0..3, 100).await;
        let seq = store(&alice, bob.name(), 3..4, 100).await[0].seq;
        store(&alice, bob.name(), 4..6, 100).await;
        if stops_cleanly {
            relay.stop().await
        } else {
            relay.cut_power(0).await
        }
        let (file, offset) = find(&relay.disk, &body(3, 100));
        relay.disk.open(&file, Access::Write).unwrap().write_at(b"!", offset + 50).unwrap();
        relay.restart().await.unwrap();

        let damaged = Error::HoldEnded(HoldEnd::Damaged { first: seq, last: seq });
        let mut receiver = bob.receive().await.unwrap();
        Oracle::default().take(&mut receiver, 3).await;
        assert_eq!(receiver.next().await.unwrap_err(), damaged);
        drop(receiver);
        let next_receiver = async { bob.receive().await?.next().await };
        assert_eq!(next_receiver.await.unwrap_err(), damaged, "it is never skipped unasked");

        bob.ack(seq..seq + 1);
        assert_eq!(numbers(&ready(&mut bob.receive().await.unwrap()).await), [4, 5]);
    }
}

/// A runtime waits for its blocking threads as it ends, so a checkpoint that waited for a sync that
/// never comes would keep the program from exiting.
#[test]
fn a_sync_that_its_runtime_can_no_longer_perform_fails_instead_of_waiting() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let options =
        LogOptions { segment_bytes: 64 << 10, cache_bytes: 0, create: true, progress: Default::default() };
    let open = async { Log::open(Arc::new(MemoryDisk::default()), &options, None, |_| Ok(())) };
    let (log, _) = runtime.block_on(open).unwrap();
    drop(runtime);

    log.append(b"late", &[]).unwrap();
    assert!(matches!(log.sync().now_or_never(), Some(Err(waypost_storage::Error::Closed))));
}
