//! Reads what is left of a log that may be damaged. It notes each fault, reads on, and writes nothing.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;

use super::{
    Location, Position, Progress, Replayed, SegmentId,
    commit::Kind,
    recovery::Stretch,
    segment::{self, Header},
};
use crate::{
    Damage, Error,
    disk::{Access, BLOCK, Disk, DiskFile},
};

pub(crate) struct Remnants {
    disk: Arc<dyn Disk>,
    names: Vec<String>,
    /// The segments whose headers are sound, and the lengths that their files have now.
    headers: BTreeMap<SegmentId, (Header, u64)>,
    /// The first fault of each file.
    pub(crate) faults: BTreeMap<SegmentId, Damage>,
    /// Whether records that were synced may be missing.
    pub(crate) has_gap: bool,
    open: Option<(SegmentId, Box<dyn DiskFile>)>,
}

impl Remnants {
    pub(crate) fn find(disk: Arc<dyn Disk>) -> Result<Self, Error> {
        let (names, mut headers, mut faults) = (disk.names()?, BTreeMap::new(), BTreeMap::new());
        for id in segment::ids(&names) {
            match segment::read_header(&*disk, id) {
                Ok(_) => {}
                Err(Error::Damaged(damage)) => _ = faults.insert(id, damage),
                Err(error) => return Err(error),
            }
            headers.extend(segment::parse_header(&*disk, id).ok().map(|found| (id, found)));
        }
        Ok(Self { disk, names, headers, faults, has_gap: false, open: None })
    }

    fn note(&mut self, Position { segment, offset }: Position, problem: &str) {
        let name = segment.to_string();
        let damage = match self.names.contains(&name) {
            true => self.disk.damage(&name, offset.into(), problem),
            false => self.disk.damage(&name, 0, "the file is missing"),
        };
        self.faults.entry(segment).or_insert(damage);
    }

    fn note_gap(&mut self, at: Position) {
        self.has_gap = true;
        self.note(at, "a commit that was synced fails its checksum");
    }

    /// What the file lacks, or the disk cannot read, is left as zeros, which pass no checksum.
    fn read(&mut self, at: Position, len: usize) -> Result<Vec<u8>, Error> {
        let (name, mut bytes) = (at.segment.to_string(), vec![0; len]);
        if self.open.as_ref().is_none_or(|(open, _)| *open != at.segment) {
            let open = || self.disk.at(&name, || self.disk.open(&name, Access::Read));
            self.open = self.names.contains(&name).then(open).transpose()?.map(|file| (at.segment, file));
        }
        if let Some((_, file)) = &self.open {
            let left = self.disk.at(&name, || file.size())?.saturating_sub(at.offset.into());
            let there = &mut bytes[..len.min(left as usize)];
            if file.read_at(there, at.offset.into()).is_err() {
                for (block, offset) in there.chunks_mut(BLOCK).zip((u64::from(at.offset)..).step_by(BLOCK)) {
                    file.read_at(block, offset).unwrap_or_else(|_| block.fill(0));
                }
            }
        }
        Ok(bytes)
    }

    /// A body, if it is sound.
    pub(crate) fn body(&mut self, location: Location) -> Result<Option<Bytes>, Error> {
        let bytes = self.read(location.at, location.len as usize)?;
        Ok(location.shape().fits(&bytes).then(|| bytes.into()))
    }

    pub(crate) fn note_lost(&mut self, body: Location) {
        self.note(body.at, "a body fails its checksum");
    }

    /// Hands `replay` every record that is sound, from the commit at `from` on.
    pub(crate) fn replay(
        &mut self,
        from: Option<Position>,
        progress: &Progress,
        mut replay: impl FnMut(Replayed) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let first = from.unwrap_or(Position::first_in(SegmentId(1)));
        let headers: Vec<_> =
            self.headers.range(first.segment..).map(|(id, (header, _))| (*id, *header)).collect();
        progress.expect(headers.iter().map(|(_, header)| u64::from(header.size)).sum());
        // Where the next commit should be, and whether one was begun there.
        let (mut due, mut is_begun) = (first, false);
        for (id, Header { salt, size }) in headers {
            let start = first.max(Position::first_in(id));
            let stretch =
                Stretch { start, salt, bytes: self.read(start, size.saturating_sub(start.offset) as usize)? };
            let mut at = start;
            while at.offset < size {
                let commit = stretch.commit_at(at);
                // A last commit with a bad body is a torn write, which was never confirmed.
                let whole = commit.as_ref().filter(|commit| {
                    commit.has_sound_bodies() || from == Some(at) || stretch.has_commit_from(commit.end())
                });
                let Some((commit, records)) = whole.and_then(|commit| Some((commit, commit.records()?)))
                else {
                    is_begun |= at == due && commit.is_some();
                    at = at.plus(BLOCK);
                    continue;
                };
                if at != due {
                    self.note_gap(due);
                }
                records.into_iter().try_for_each(&mut replay)?;
                (at, is_begun) = (commit.end(), false);
                due = if commit.kind == Kind::Next { Position::first_in(id.next()) } else { at };
            }
            progress.advance(size.into());
        }
        // The log ends here only if the file has room for more, and shows that none was written.
        let ends_here = self.headers.get(&due.segment).is_some_and(|(header, length)| {
            *length >= header.size.into() || (!is_begun && u64::from(due.plus(BLOCK).offset) <= *length)
        });
        if !ends_here || from == Some(due) {
            self.note_gap(due);
        }
        Ok(())
    }
}
