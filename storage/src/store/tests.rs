//! Tests that need the store's insides.

use std::{ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use openraft::{
    RaftLogReader, StorageError,
    storage::{RaftLogStorage, RaftLogStorageExt},
    testing::{
        blank_ent,
        log::{StoreBuilder, Suite},
    },
};
use tempfile::TempDir;
use waypost_transport::{Lane, Name, Seq, Timestamp, frame::Incarnation};

use super::{
    Core, GroupId, Import, Store, StoreOptions,
    machine::Machine,
    raft::{Types, Vote},
    raft_log::RaftLog,
    snapshot::Image,
};
use crate::{
    disk::{Access, Disk, MemoryDisk},
    log::{Location, LogOptions},
    state::{Command, Intake, OutboxCommand, Proposal},
};

pub(super) fn options(disk: &MemoryDisk, dir: &TempDir) -> StoreOptions {
    StoreOptions {
        disk: Arc::new(disk.clone()),
        index_dir: dir.path().join("index"),
        node_id: 0.into(),
        founds: true,
        network: None,
        election_timeout: std::time::Duration::from_millis(600),
        log: LogOptions {
            segment_bytes: 64 << 10,
            cache_bytes: 0,
            create: true,
            progress: Default::default(),
        },
        checkpoint_bytes: 1 << 20,
        index_cache_bytes: 1 << 20,
    }
}

async fn core_on(disk: &MemoryDisk) -> (TempDir, Arc<Core>) {
    let dir = TempDir::new().unwrap();
    let options = options(disk, &dir);
    (dir, Arc::new(crate::blocking(|| Core::open(options)).await.unwrap().0))
}

struct Fresh;

impl StoreBuilder<Types, RaftLog, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, RaftLog, Machine), StorageError<Types>> {
        let (dir, core) = core_on(&MemoryDisk::default()).await;
        Ok((dir, RaftLog::new(core.clone(), GroupId::DIRECTORY), Machine::new(core, GroupId::DIRECTORY)))
    }
}

#[tokio::test]
async fn passes_the_storage_suite_of_openraft() {
    Suite::test_all(Fresh).await.unwrap();
}

fn bob() -> Name {
    "bob".parse().unwrap()
}

/// A store with one run in bob's outbox for each of `count` messages, the first two acknowledged.
async fn store_with(disk: &MemoryDisk, dir: &TempDir, sender: &str, count: u64) -> Store {
    let (store, _) = Store::open(options(disk, dir)).await.unwrap();
    let group = store.group(GroupId::of(&bob()));
    for first in 0..count {
        let intake = Intake {
            from: sender.parse().unwrap(),
            incarnation: Incarnation([1; 16]),
            lane: Lane::Normal,
            first,
            oldest: first,
            count: 1,
            admitted: 1,
            stale: false,
            blockable: true,
            keys: Vec::new(),
            at: Timestamp(0),
            schedule: Default::default(),
        };
        let (command, body) = (OutboxCommand::Store(intake), Bytes::from(format!("{sender} says {first}")));
        let proposal = Proposal::new(vec![Command::Outbox(bob(), command)], vec![body.into()]);
        group.propose(proposal).await.unwrap().await.unwrap();
        if first % 70 == 69 {
            store.checkpoint().await.unwrap();
        }
    }
    group.apply(Command::Outbox(bob(), OutboxCommand::Ack((1..3).into()))).await.unwrap();
    store
}

fn live(core: &Core) -> Vec<(Seq, Location)> {
    let (applied, mut live) = (core.replica(GroupId::of(&bob())).applied.lock(), Vec::new());
    let visit = applied.state.visit_live(&bob(), Lane::Normal, 0, |slice| {
        live.push((slice.seqs.start, slice.run.body));
        ControlFlow::Continue(())
    });
    visit.map(|()| live).unwrap()
}

async fn messages(core: &Core) -> Vec<(Seq, Bytes)> {
    let (seqs, locations): (Vec<_>, _) = live(core).into_iter().unzip();
    seqs.into_iter().zip(core.log.read(locations).await.unwrap().into_iter().map(Result::unwrap)).collect()
}

async fn install(from: &Store, on: &Arc<Core>) -> u64 {
    let id = GroupId::of(&bob());
    let (mut export, mut import) = (from.export(id).await.unwrap(), Import::begin(on).await.unwrap());
    while let Some((part, payload)) = export.next().await.unwrap() {
        import = import.take(part, payload).await.unwrap();
    }
    let (reached, image) = (export.reached.clone(), Image(Some(import)));
    on.keep(move |keeper, core| keeper.install(core, id, reached, image)).await.unwrap();
    export.damaged()
}

#[tokio::test]
async fn a_snapshot_brings_its_live_bodies_replaces_what_was_there_and_outlasts_a_power_cut() {
    let [(source_disk, source_dir), (disk, dir)] =
        [(); 2].map(|()| (MemoryDisk::default(), TempDir::new().unwrap()));
    let source = store_with(&source_disk, &source_dir, "alice", 150).await;
    store_with(&disk, &dir, "dave", 100).await.close().await.unwrap();
    let (_dir, target) = core_on(&disk).await;
    assert_eq!(install(&source, &target).await, 0);

    let expected: Vec<_> = (2..150).map(|n| (n + 1, Bytes::from(format!("alice says {n}")))).collect();
    assert_eq!(messages(&target).await, expected);
    assert_eq!(target.live_bytes.load(std::sync::atomic::Ordering::Relaxed), source.live_bytes());

    let (restarted, _) = Store::open(options(&disk.cut_power(0), &dir)).await.unwrap();
    assert_eq!(messages(&restarted.core).await, expected);
    assert_eq!(restarted.live_bytes(), source.live_bytes());
    let share =
        restarted.group(GroupId::of(&bob())).read(|state| state.share(&bob(), &"dave".parse().unwrap()));
    assert_eq!(share.unwrap(), Default::default());
}

#[tokio::test]
async fn a_body_that_is_damaged_at_the_source_of_a_snapshot_never_passes_for_sound() {
    let (disk, dir) = (MemoryDisk::default(), TempDir::new().unwrap());
    let source = store_with(&disk, &dir, "alice", 5).await;
    let at = live(&source.core)[1].1.at;
    disk.open(&at.segment.to_string(), Access::Write).unwrap().write_at(b"?", at.offset.into()).unwrap();

    let (_dir, target) = core_on(&MemoryDisk::default()).await;
    assert_eq!(install(&source, &target).await, 1);
    let read = target.log.read(live(&target).into_iter().map(|(_, body)| body).collect()).await.unwrap();
    assert_eq!(read.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
}

#[tokio::test]
async fn a_checkpoint_keeps_entries_that_are_logged_and_not_yet_applied() {
    let disk = MemoryDisk::default();
    let (_dir, core) = core_on(&disk).await;
    let mut log = RaftLog::new(core.clone(), GroupId::DIRECTORY);
    log.save_vote(&Vote::new(1, 0.into())).await.unwrap();
    for index in 0..3 {
        log.blocking_append([blank_ent::<Types>(1, 0.into(), index)]).await.unwrap();
    }
    crate::blocking(move || core.with_keeper(|keeper| keeper.checkpoint(&core))).await.unwrap();

    let (_dir, core) = core_on(&disk.cut_power(0)).await;
    assert_eq!(RaftLog::new(core, GroupId::DIRECTORY).try_get_log_entries(..).await.unwrap().len(), 3);
}
