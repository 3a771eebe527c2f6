//! One pile's log. Each pile has its own, so one that is stuck pins no space of the others.
//!
//! A record is a message's number and its append's stamp, as little-endian `u64`s, and the encoded
//! [`Letter`].

use std::{io, ops::Range, path::PathBuf, sync::Arc};

use bytes::Buf;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use waypost_storage::{
    Damage, Error,
    disk::{Access, Disk, DiskFile},
    log::{Log, LogOptions, Position, Progress, Replayed, SegmentId},
};
use waypost_transport::codec;

use super::Letter;
use crate::{Key, Load};

/// Small, because every turn reads one, and a pile of one message takes one.
const SEGMENT_BYTES: u32 = 1 << 20;
/// More than a record and its framing take beyond what the message counts for.
const RECORD_OVERHEAD: u64 = 32;
const PREFIX: &str = "pile-";

/// The most disk that appending `load` takes. Large messages can leave half of each segment unused.
pub(super) fn growth(load: Load) -> u64 {
    2 * (load.bytes + load.count * RECORD_OVERHEAD) + u64::from(SEGMENT_BYTES)
}

/// Whether a file belongs to some shelf, present or past.
pub(super) fn is_shelved(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// A message's number, and a commit that is not after its own.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    commit: Position,
    pub(super) number: u64,
}

/// What it takes to let go of a message.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    pub(super) after: Cursor,
    pub(super) load: Load,
    /// Random for each append, so that a spool that was wiped, copied or restored never gives a
    /// new message the key of an old one.
    stamp: u64,
}

impl Place {
    /// The key of a message that has none of its own.
    pub(super) fn key(&self) -> Key {
        format!("{:016x}:{}", self.stamp, self.after.number).try_into().expect("a short key")
    }
}

/// Consecutive messages, and the place of each.
#[derive(Default)]
pub(super) struct Page {
    pub(super) letters: Vec<Letter>,
    pub(super) places: Vec<Place>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Shelf {
    /// Random, so that a new log never meets what a crash left of another.
    id: u64,
    /// No earlier segment is needed.
    oldest: SegmentId,
    /// The commit that closed the last append.
    closed: Option<Position>,
    /// Commits whose turn was cut short before the catalogue took them in. They never happened.
    voids: Vec<Range<Position>>,
}

impl Shelf {
    pub(super) fn new() -> Self {
        Self { id: rand::random(), oldest: SegmentId(0), closed: None, voids: Vec::new() }
    }

    fn prefix(&self) -> String {
        format!("{PREFIX}{:016x}.", self.id)
    }

    /// The names of the files that it needs. Segments sort by number, and spares after them.
    pub(super) fn files(&self) -> Range<String> {
        format!("{}{}", self.prefix(), self.oldest)..format!("{}~", self.prefix())
    }

    /// Notes that nothing before `head` will be read again.
    pub(super) fn release(&mut self, head: Cursor) {
        self.oldest = head.commit.segment;
        self.voids.retain(|void| void.end > head.commit);
    }

    fn open(
        &self,
        disk: &Arc<dyn Disk>,
        from: Option<Position>,
        replay: impl FnMut(Replayed) -> Result<(), Error>,
    ) -> Result<Log, Error> {
        let options = LogOptions {
            segment_bytes: SEGMENT_BYTES,
            cache_bytes: 0,
            create: from.is_none(),
            progress: Progress::default(),
        };
        let disk = Arc::new(Prefixed { disk: disk.clone(), prefix: self.prefix() });
        Log::open(disk, &options, from, replay).map(|(log, _)| log)
    }

    /// Syncs `letters`, numbered from `first`, and tells where they start. It blocks.
    pub(super) fn append(
        &mut self,
        disk: &Arc<dyn Disk>,
        first: u64,
        letters: &[Letter],
    ) -> Result<Cursor, Error> {
        Handle::current().block_on(async {
            let mut stray = None;
            let log = self.open(disk, self.closed, |replayed| {
                stray.get_or_insert(replayed.commit);
                Ok(())
            })?;
            let start = log.latest_commit();
            self.voids.extend(stray.map(|stray| stray..start));
            let (mut record, stamp) = (Vec::new(), rand::random::<u64>());
            for (number, letter) in (first..).zip(letters) {
                record.clear();
                record.extend([number, stamp].map(u64::to_le_bytes).as_flattened());
                codec::encode_into(letter, &mut record);
                log.append(&record, &[])?;
            }
            log.close().await?;
            self.closed = Some(log.latest_commit());
            Ok(Cursor { commit: start, number: first })
        })
    }

    /// The messages at `from` that fit `most`, and one at least. There must be `most.count` of
    /// them. What precedes damage is returned, and the next read meets it. It blocks.
    pub(super) fn read(&self, disk: &Arc<dyn Disk>, from: Cursor, most: Load) -> Result<Page, Error> {
        let damage = |at: Position, problem| {
            let file = disk.path(&format!("{}{}", self.prefix(), at.segment));
            Error::from(Damage { file, offset: at.offset.into(), problem })
        };
        let (mut page, mut taken) = (Page::default(), Load::ZERO);
        // The replay is ended early with `Closed`, and a log that fails to open writes nothing.
        let opened = self.open(disk, Some(from.commit), |Replayed { commit, mut record, .. }| {
            let expected = from.number + taken.count;
            let (letter, stamp): (Letter, _) = match (record.try_get_u64_le(), record.try_get_u64_le()) {
                _ if self.voids.iter().any(|void| void.contains(&commit)) => return Ok(()),
                (Ok(number), _) if number < from.number => return Ok(()),
                (Ok(number), Ok(stamp)) if number == expected => {
                    (codec::decode_stored(record).map_err(|error| damage(commit, error.to_string()))?, stamp)
                }
                _ => return Err(damage(commit, format!("message {expected} is not in its place"))),
            };
            let load = letter.load();
            taken += load;
            if taken.fits(most) || taken.count == 1 {
                page.letters.push(letter);
                page.places.push(Place { after: Cursor { commit, number: expected + 1 }, load, stamp });
            }
            if taken.count < most.count && taken.bytes < most.bytes { Ok(()) } else { Err(Error::Closed) }
        });
        match opened {
            _ if !page.letters.is_empty() => Ok(page),
            Ok(log) => {
                Err(damage(log.latest_commit(), format!("the log ends before message {}", from.number)))
            }
            Err(error) => Err(error),
        }
    }
}

/// The files of a disk that start with a prefix, as a disk of their own.
#[derive(Debug)]
struct Prefixed {
    disk: Arc<dyn Disk>,
    prefix: String,
}

impl Prefixed {
    fn full(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

impl Disk for Prefixed {
    fn path(&self, name: &str) -> PathBuf {
        self.disk.path(&self.full(name))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self
            .disk
            .list()?
            .iter()
            .filter_map(|name| name.strip_prefix(&self.prefix).map(Into::into))
            .collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        self.disk.open(&self.full(name), access)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(&self.full(from), &self.full(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(&self.full(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.disk.sync_names()
    }

    fn free(&self) -> io::Result<u64> {
        self.disk.free()
    }
}
