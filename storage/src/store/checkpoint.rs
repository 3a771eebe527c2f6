//! Checkpoint files: a base that holds every row, then deltas that hold what changed.
//!
//! Each is a [`framed`](crate::framed) file of a [`Manifest`] and then chunks of rows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{GroupId, raft::Reached};
use crate::{
    Error,
    bounds::LARGEST_COUNTER,
    disk::Disk,
    framed::{FrameReader, FrameWriter},
    log::Position,
};

const BASE: &str = "base-";
const DELTA: &str = "delta-";
const CHUNK_BYTES: usize = 256 << 10;
/// A new base is written after this many deltas, or when they outweigh the old one.
const MAX_DELTAS: u64 = 64;
const MIN_DELTA_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The log from this commit on holds every entry that the rows do not.
    pub(super) replay_from: Position,
    /// By group.
    pub(super) reached: Vec<Reached>,
}

/// Rows of one group; `None` is a removal.
pub(super) type Chunk = (GroupId, Vec<(ByteBuf, Option<ByteBuf>)>);

/// The files that make up the latest checkpoint.
#[derive(Debug, Clone, Default)]
pub(super) struct Chain {
    /// The number of the base. The first deltas build on 0, which is empty and has no file.
    base: u64,
    last: u64,
    base_bytes: u64,
    delta_bytes: u64,
}

fn file_name(kind: &str, number: u64) -> String {
    format!("{kind}{number:012}")
}

fn numbers(names: &[String], kind: &str) -> impl Iterator<Item = u64> {
    names.iter().filter_map(move |name| name.strip_prefix(kind)?.parse().ok())
}

impl Chain {
    /// The chain that files of these names should make up.
    pub(super) fn named_in(names: &[String]) -> Self {
        let base = numbers(names, BASE).max().unwrap_or(0);
        Self { base, last: numbers(names, DELTA).fold(base, u64::max), ..Self::default() }
    }

    /// Finds the chain, and opens its files in order.
    pub(super) fn find(disk: &Arc<dyn Disk>) -> Result<(Self, Vec<FrameReader>), Error> {
        let names = disk.names()?;
        let mut chain @ Self { base, .. } = Self::named_in(&names);
        // A base takes the number of the last delta that it replaces.
        if let Some(first) = numbers(&names, DELTA).min().filter(|first| base == 0 && *first > 1) {
            let problem = "the file is missing, or else the deltas that it replaces are";
            return Err(disk.damage(&file_name(BASE, first - 1), 0, problem).into());
        }
        if let Some(missing) = chain.files().find(|name| !names.contains(name)) {
            return Err(disk.damage(&missing, 0, "the file is missing").into());
        }
        let files = chain.open(disk)?;
        let (base_file, deltas) = files.split_at(usize::from(base > 0));
        [chain.base_bytes, chain.delta_bytes] =
            [base_file, deltas].map(|files| files.iter().map(FrameReader::size).sum());
        Ok((chain, files))
    }

    pub(super) fn files(&self) -> impl Iterator<Item = String> {
        let base = (self.base > 0).then(|| file_name(BASE, self.base));
        base.into_iter().chain((self.base + 1..=self.last).map(|number| file_name(DELTA, number)))
    }

    fn open(&self, disk: &Arc<dyn Disk>) -> Result<Vec<FrameReader>, Error> {
        self.files().map(|name| FrameReader::open(disk, &name)).collect()
    }

    /// After a failure the file may exist all the same. The next delta replaces it, and must hold
    /// all that this one did.
    pub(super) fn add_delta(
        &mut self,
        disk: &dyn Disk,
        manifest: &Manifest,
        rows: impl RowSource,
    ) -> Result<(), Error> {
        self.delta_bytes += write(disk, &file_name(DELTA, self.last + 1), manifest, rows)?;
        self.last += 1;
        Ok(())
    }

    pub(super) fn wants_base(&self) -> bool {
        self.last - self.base >= MAX_DELTAS || self.delta_bytes > self.base_bytes.max(MIN_DELTA_BYTES)
    }

    /// At most what a new base takes.
    pub(super) fn bytes(&self) -> u64 {
        self.base_bytes + self.delta_bytes
    }

    /// Replaces the chain with one file that holds the same state.
    pub(super) fn rebase(
        &mut self,
        disk: &dyn Disk,
        manifest: &Manifest,
        rows: impl RowSource,
    ) -> Result<(), Error> {
        let base_bytes = write(disk, &file_name(BASE, self.last), manifest, rows)?;
        *self = Self { base: self.last, last: self.last, base_bytes, delta_bytes: 0 };
        self.remove_older(disk)
    }

    /// Replaces the chain with one file that holds another state.
    pub(super) fn replace(
        &mut self,
        disk: &dyn Disk,
        manifest: &Manifest,
        rows: impl RowSource,
    ) -> Result<(), Error> {
        self.last += 1;
        self.rebase(disk, manifest, rows)
    }

    pub(super) fn remove_older(&self, disk: &dyn Disk) -> Result<(), Error> {
        let names = disk.names()?;
        let bases =
            numbers(&names, BASE).filter(|number| *number < self.base).map(|number| file_name(BASE, number));
        let deltas = numbers(&names, DELTA)
            .filter(|number| *number <= self.base)
            .map(|number| file_name(DELTA, number));
        bases.chain(deltas).try_for_each(|name| disk.at(&name, || disk.remove(&name)))
    }
}

/// Rows in the order of their groups: the group, the key and the value.
pub(super) trait RowSource:
    Iterator<Item = Result<(GroupId, Vec<u8>, Option<Vec<u8>>), Error>>
{
}
impl<I: Iterator<Item = Result<(GroupId, Vec<u8>, Option<Vec<u8>>), Error>>> RowSource for I {}

fn write(disk: &dyn Disk, name: &str, manifest: &Manifest, rows: impl RowSource) -> Result<u64, Error> {
    let mut file = FrameWriter::create(disk, name)?;
    file.push(manifest)?;
    let (mut chunk, mut bytes): (Chunk, _) = ((GroupId::DIRECTORY, Vec::new()), 0);
    for row in rows {
        let (group, key, value) = row?;
        if group != chunk.0 || bytes >= CHUNK_BYTES {
            file.push(&std::mem::replace(&mut chunk, (group, Vec::new())))?;
            bytes = 0;
        }
        bytes += key.len() + value.as_ref().map_or(0, Vec::len);
        chunk.1.push((key.into(), value.map(ByteBuf::from)));
    }
    file.push(&chunk)?;
    file.commit()
}

/// Shows `take` the chunks of one file, and returns its manifest.
pub(super) fn read(
    file: &mut FrameReader,
    mut take: impl FnMut(Chunk) -> Result<(), Error>,
) -> Result<Manifest, Error> {
    let is_possible = |Manifest { reached, .. }: &Manifest| {
        let mut log_ids = reached.iter().filter_map(|reached| reached.log_id);
        reached.len() == GroupId::all().count() && log_ids.all(|log_id| log_id.index <= LARGEST_COUNTER)
    };
    let manifest =
        file.read::<Manifest>()?.filter(is_possible).ok_or_else(|| file.damage("it has no manifest"))?;
    while let Some(chunk) = file.read::<Chunk>()? {
        if chunk.0.index() >= manifest.reached.len() || chunk.1.iter().any(|(key, _)| key.is_empty()) {
            return Err(file.damage("it holds a row that belongs nowhere"));
        }
        take(chunk)?;
    }
    Ok(manifest)
}
