//! The store's decoders, laid open for fuzzing. They stop short of applying commands, which trusts its input.

use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use openraft::raft::{AppendEntriesRequest, SnapshotResponse, StreamAppendResult, VoteRequest, VoteResponse};
use waypost_transport::codec::{decode, decode_stored, encode};

use super::{
    Core, GroupId, Part, StoreOptions,
    network::{Call, SnapshotFrame},
    open::replay,
    parcel,
    raft::{Reached, Types, Vote},
    raft_log::{Entries, Record},
};
use crate::{
    Error,
    disk::{Disk, MemoryDisk},
    log::{LogOptions, Recovered, Remnants, Replayed, Shape},
};

fn log_options() -> LogOptions {
    LogOptions { segment_bytes: 64 << 10, cache_bytes: 0, create: false, progress: Default::default() }
}

/// Reads a log without a checkpoint, as `verify` does and as a start does.
pub fn read_log(disk: MemoryDisk) -> Result<(), Error> {
    let (disk, options): (Arc<dyn Disk>, _) = (Arc::new(disk), log_options());
    let mut logs: Vec<_> = GroupId::all().map(|_| Entries::default()).collect();
    let mut take = |record: Replayed| replay(&*disk, &mut logs, record);
    let mut remnants = Remnants::find(disk.clone())?;
    remnants.replay(None, &options.progress, &mut take)?;
    Recovered::read(disk.clone(), &options, None, take)?;
    for entries in logs {
        entries.hole();
        entries.commit_after(entries.last());
        entries.bodies().try_for_each(|(_, body)| remnants.body(body).map(drop))?;
    }
    Ok(())
}

/// Recovers a store as a start does, and reads the bodies that its rows name. It needs a runtime in context.
pub fn open(disk: MemoryDisk, index_dir: &Path) -> Result<(), Error> {
    let (core, _) = Core::open(StoreOptions {
        disk: Arc::new(disk),
        index_dir: index_dir.join("index"),
        node_id: 1.into(),
        founds: false,
        network: None,
        election_timeout: Duration::from_secs(1),
        log: log_options(),
        checkpoint_bytes: 1 << 20,
        index_cache_bytes: 1 << 20,
    })?;
    let mut remnants = Remnants::find(core.options.disk.clone())?;
    core.with_keeper(|keeper| {
        let mut bodies = Vec::new();
        GroupId::all().try_for_each(|id| keeper.index.visit_bodies(id, |_, more| bodies.extend(more)))?;
        bodies.into_iter().try_for_each(|body| remnants.body(body).map(drop))
    })
}

/// Whether the bytes are anything that one store says to another. Entries follow two bytes of their length.
pub fn hear(bytes: &[u8]) -> bool {
    let unpacks = |(head, payload): (&[u8; 2], &[u8])| {
        parcel::unpack(u16::from_le_bytes(*head).into(), Bytes::copy_from_slice(payload)).is_ok()
    };
    decode::<Call>(bytes).is_ok()
        | decode::<SnapshotFrame>(bytes).is_ok()
        | decode::<VoteResponse<Types>>(bytes).is_ok()
        | decode::<SnapshotResponse<Types>>(bytes).is_ok()
        | decode::<StreamAppendResult<Types>>(bytes).is_ok()
        | bytes.split_first_chunk().is_some_and(unpacks)
}

/// Some of what [`hear`] takes.
pub fn sample_calls() -> Vec<Vec<u8>> {
    let (id, vote) = (GroupId::DIRECTORY, Vote::new(2, 9.into()));
    let calls = [Call::Vote(id, VoteRequest::new(vote, None)), Call::Snapshot(id, vote, Reached::default())];
    calls.iter().map(encode).chain([encode(&Some(Part::Rows))]).collect()
}

/// The entry in a record of the log, as [`hear`] takes it.
pub fn parcel_of(record: &[u8]) -> Option<Vec<u8>> {
    let Record::Entry(_, entry) = decode_stored::<Record>(record).ok()? else { return None };
    let (vote, entries) = (Vote::new_committed(2, 9.into()), vec![entry]);
    let request = AppendEntriesRequest::<Types> { vote, prev_log_id: None, entries, leader_commit: None };
    let shape: Shape = decode(&[4, 0]).ok()?;
    let head = encode(&(request, vec![vec![shape]]));
    Some([&(head.len() as u16).to_le_bytes()[..], &head, b"body"].concat())
}
