//! Group commit: the queue gives each record its place at once, and the writer follows.

use std::collections::VecDeque;

use super::{
    Appended, Body, Position, SegmentId,
    commit::{Blocks, Commit, Kind},
    runway::Runway,
    segment::{Created, Segments},
    vigil::Vigil,
};
use crate::{
    Error,
    disk::{Access, BLOCK, DiskFile},
};

/// A commit takes no further record past this size, which bounds the writer's buffer.
const FULL: usize = 4 << 20;

type Waiter = Box<dyn FnOnce(Result<(), Error>) + Send>;

pub(super) struct Queue {
    /// The last one still takes records.
    commits: VecDeque<Commit>,
    /// Each is done when the commit at its position is.
    waiters: VecDeque<(Position, Waiter)>,
    latest: (Position, Kind),
    end: Position,
    synced: Position,
    segment_size: u32,
    usual_segment_size: u32,
    appended_bytes: u64,
    writing: bool,
    /// A failed sync may have dropped its data, so nothing is written after one.
    failure: Option<Error>,
}

impl Queue {
    pub(super) fn new(end: Position, segment_size: u32, usual_segment_size: u32) -> Self {
        Self {
            commits: VecDeque::new(),
            waiters: VecDeque::new(),
            latest: (end, Kind::Seal),
            end,
            synced: end,
            segment_size,
            usual_segment_size,
            appended_bytes: 0,
            writing: false,
            failure: None,
        }
    }

    /// Whether it takes records.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.failure.clone().or((self.latest.1 == Kind::Close).then_some(Error::Closed)).map_or(Ok(()), Err)
    }

    pub(super) fn latest(&self) -> Position {
        self.latest.0
    }

    pub(super) fn is_synced(&self, at: Position) -> bool {
        at < self.synced
    }

    pub(super) fn appended_bytes(&self) -> u64 {
        self.appended_bytes
    }

    pub(super) fn push_record(&mut self, record: &[u8], bodies: &[Body]) -> Appended {
        let cost = Commit::cost(record, bodies);
        let takes_it = |open: &Commit| {
            let size = open.size_with(cost);
            open.kind == Kind::Records && size <= FULL && self.fits(open.at, size)
        };
        if !self.commits.back().is_some_and(takes_it) {
            self.start(Kind::Records, Commit::size_for(cost));
        }
        let commit = self.commits.back_mut().expect("just started");
        let appended = Appended { commit: commit.at, bodies: commit.push(record, bodies) };
        self.appended_bytes += u64::from(commit.end().offset - self.end.offset);
        self.end = commit.end();
        appended
    }

    pub(super) fn push_marker(&mut self, kind: Kind) {
        self.start(kind, BLOCK);
    }

    pub(super) fn seal(&mut self) {
        if self.latest.1 == Kind::Records && self.check().is_ok() {
            self.push_marker(Kind::Seal);
        }
    }

    pub(super) fn close(&mut self) {
        if self.check().is_ok() {
            self.push_marker(Kind::Close);
        }
    }

    /// A segment's last block is kept for the commit that points to the next.
    fn fits(&self, at: Position, size: usize) -> bool {
        at.offset as usize + size + BLOCK <= self.segment_size as usize
    }

    fn start(&mut self, kind: Kind, size: usize) {
        if !self.fits(self.end, size) {
            self.appended_bytes += u64::from(self.segment_size - self.end.offset) + BLOCK as u64;
            self.segment_size = self.usual_segment_size.max((size + 2 * BLOCK) as u32);
            self.commits.push_back(Commit::new(self.end, Kind::Next, self.segment_size));
            self.end = Position::first_in(self.end.segment.next());
        }
        self.commits.push_back(Commit::new(self.end, kind, self.segment_size));
        self.latest = (self.end, kind);
        self.end = self.end.plus(BLOCK);
        self.appended_bytes += BLOCK as u64;
    }

    /// What a waiter would be told, if there is nothing to wait for.
    pub(super) fn outcome_now(&self) -> Option<Result<(), Error>> {
        self.failure.clone().map(Err).or((self.synced == self.end).then_some(Ok(())))
    }

    /// Returns whether the caller must start the writer.
    pub(super) fn wait(&mut self, waiter: Waiter) -> bool {
        self.waiters.push_back((self.latest.0, waiter));
        !std::mem::replace(&mut self.writing, true)
    }

    pub(super) fn has_commits(&self) -> bool {
        !self.commits.is_empty()
    }

    /// With `None`, the writer has stopped.
    pub(super) fn next_commit(&mut self) -> Option<Commit> {
        let next = self.commits.pop_front();
        self.writing = next.is_some();
        next
    }

    /// Takes the end of the commit that was synced, and returns who was waiting for it.
    pub(super) fn finished(&mut self, outcome: Result<Position, Error>) -> Vec<Waiter> {
        let done = match outcome {
            Ok(end) => {
                self.synced = end;
                self.waiters.partition_point(|(commit, _)| *commit < end)
            }
            Err(error) => {
                self.failure = Some(error);
                self.commits.clear();
                self.waiters.len()
            }
        };
        self.waiters.drain(..done).map(|(_, waiter)| waiter).collect()
    }
}

/// Writes a commit only after the one before it is synced. So a sound commit proves that all
/// before it were whole once, and only the last can be torn.
pub(super) struct Writer {
    file: Box<dyn DiskFile>,
    salt: u32,
    blocks: Blocks,
    runway: Runway,
    pub(super) vigil: Vigil,
}

impl Writer {
    /// Goes on in a segment, and tells its size.
    pub(super) fn resume(segments: &Segments, id: SegmentId) -> Result<(Self, u32), Error> {
        let (disk, name) = (&segments.disk, id.to_string());
        let header = segments.header(id).expect("recovery ends in a segment");
        let file = disk.at(&name, || disk.open(&name, Access::WriteBlocks))?;
        let (blocks, runway, vigil) = Default::default();
        Ok((Self { file, salt: header.salt, blocks, runway, vigil }, header.size))
    }

    pub(super) fn write(&mut self, segments: &Segments, commit: &Commit) -> Result<(), Error> {
        let next = (commit.kind == Kind::Next)
            .then(|| segments.create(commit.at.segment.next(), commit.segment_size));
        let next = next.transpose()?;
        let zeros = match commit.kind {
            Kind::Records => self.runway.extend(commit.at.offset..commit.end().offset, commit.segment_size),
            _ => 0,
        };
        let bytes = commit.encode(self.salt, zeros as usize, &mut self.blocks);
        if let Err(error) = self.file.write_at(bytes, commit.at.offset.into()).and_then(|()| self.file.sync())
        {
            return segments.disk.at(&commit.at.segment.to_string(), || Err(error));
        }
        if let Some(Created { file, header, is_worn }) = next {
            self.runway.enter(is_worn);
            (self.file, self.salt) = (file, header.salt);
        }
        Ok(())
    }
}
