//! Reads the log after a stop, and tells a torn last write from damage.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{
    Location, LogOptions, Position, SegmentId,
    commit::{Kind, Written},
    segment::Segments,
};
use crate::{
    Damage, Error,
    disk::{Access, BLOCK},
};

/// A record that recovery found.
#[derive(Debug)]
pub struct Replayed<'a> {
    /// The commit that holds it.
    pub commit: Position,
    /// Its bytes.
    pub record: &'a [u8],
    /// Its bodies.
    pub bodies: Vec<Location>,
}

/// What recovery has to say.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    /// Where a log that was not closed ends. What followed, if anything, was one write that is
    /// not whole.
    pub cut: Option<Position>,
    /// Synced commits that hold a damaged body. Reading that body fails; all else is whole.
    pub damaged_bodies: Vec<Damage>,
}

/// Bytes to recover, and how many are done. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Progress(Arc<[AtomicU64; 2]>);

impl Progress {
    /// Bytes done.
    pub fn done(&self) -> u64 {
        self.0[0].load(Relaxed)
    }

    /// Bytes known to need reading.
    pub fn total(&self) -> u64 {
        self.0[1].load(Relaxed)
    }

    /// Counts more bytes as done.
    pub fn advance(&self, bytes: u64) {
        self.0[0].fetch_add(bytes, Relaxed);
    }

    /// Counts more bytes as needing to be read.
    pub fn expect(&self, bytes: u64) {
        self.0[1].fetch_add(bytes, Relaxed);
    }
}

/// A segment from some offset to its end.
pub(super) struct Stretch {
    pub(super) start: Position,
    pub(super) salt: u32,
    pub(super) bytes: Vec<u8>,
}

impl Stretch {
    fn read(segments: &Segments, start: Position, mut bytes: Vec<u8>) -> Result<Self, Error> {
        let (disk, name) = (&segments.disk, start.segment.to_string());
        let header =
            segments.header(start.segment).ok_or_else(|| disk.damage(&name, 0, "the file is missing"))?;
        bytes.resize(header.size.saturating_sub(start.offset) as usize, 0);
        disk.at(&name, || disk.open(&name, Access::Read)?.read_at(&mut bytes, start.offset.into()))?;
        Ok(Self { start, salt: header.salt, bytes })
    }

    pub(super) fn commit_at(&self, at: Position) -> Option<Written<'_>> {
        Written::parse(self.salt, at, self.bytes.get((at.offset - self.start.offset) as usize..)?)
    }

    pub(super) fn has_commit_from(&self, from: Position) -> bool {
        let end = self.start.plus(self.bytes.len());
        (from.offset..end.offset)
            .step_by(BLOCK)
            .any(|offset| self.commit_at(Position { offset, ..from }).is_some())
    }
}

/// Replays the log, and returns where the next commit goes. It only reads.
pub(super) fn recover(
    segments: &Segments,
    options: &LogOptions,
    from: Option<Position>,
    mut replay: impl FnMut(Replayed) -> Result<(), Error>,
) -> Result<(Position, Report), Error> {
    let (disk, sizes) = (&segments.disk, segments.sizes());
    let mut at = from.unwrap_or(Position::first_in(SegmentId(1)));
    if options.create && from.is_none() && sizes.is_empty() {
        return Ok((at, Report::default()));
    }
    options.progress.expect(sizes.range(at.segment..).map(|(_, size)| u64::from(*size)).sum());
    let damage = |at: Position, problem| disk.damage(&at.segment.to_string(), at.offset.into(), problem);

    let (mut report, mut last) = (Report::default(), None);
    let mut stretch = Stretch::read(segments, at, Vec::new())?;
    while let Some(commit) = stretch.commit_at(at) {
        let Some(records) = commit.records() else { break };
        if !commit.has_sound_bodies() {
            if from != Some(at) && !stretch.has_commit_from(commit.end()) {
                break;
            }
            report.damaged_bodies.push(damage(at, "a body in this commit fails its checksum"));
        }
        records.into_iter().try_for_each(&mut replay)?;
        (at, last) = (commit.end(), Some(commit.kind));
        if commit.kind == Kind::Next {
            options.progress.advance(sizes[&at.segment].into());
            at = Position::first_in(at.segment.next());
            stretch = Stretch::read(segments, at, stretch.bytes)?;
        }
    }

    let mut was_synced = from == Some(at) || stretch.has_commit_from(at.plus(BLOCK));
    for start in sizes.range(at.segment.next()..).map(|(id, _)| Position::first_in(*id)) {
        was_synced |= Stretch::read(segments, start, Vec::new())?.has_commit_from(start);
    }
    if was_synced {
        return Err(damage(at, "a commit that was synced fails its checksum").into());
    }

    options.progress.advance(sizes.range(at.segment..).map(|(_, size)| u64::from(*size)).sum());
    report.cut = (last != Some(Kind::Close)).then_some(at);
    Ok((at, report))
}

/// Readies the files for commits from `end` on.
pub(super) fn prepare(segments: &Segments, end: Position, segment_bytes: u32) -> Result<(), Error> {
    let (disk, sizes) = (&segments.disk, segments.sizes());
    if sizes.is_empty() {
        return segments.create(end.segment, segment_bytes).map(drop);
    }
    // After a killed process, what recovery read may be only in the kernel's cache. The last
    // commit is in the segment before if it is the one that points here.
    for name in sizes.range(..=end.segment).rev().take(2).map(|(id, _)| id.to_string()) {
        disk.at(&name, || disk.open(&name, Access::Write)?.sync())?;
    }
    disk.at("", || disk.sync_names())?;
    // A segment that no commit points to was being made when the log stopped.
    sizes.range(end.segment.next()..).try_for_each(|(id, _)| segments.retire(*id))
}
