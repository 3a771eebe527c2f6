//! The commit log: preallocated segments, written by one writer with one sync per group commit.
//!
//! A record is opaque bytes plus any number of bodies. Records are read back only by recovery;
//! a body can be read at any time by its [`Location`].

mod bodies;
mod commit;
mod recovery;
#[cfg(feature = "store")]
mod remnants;
mod runway;
mod segment;
mod vigil;
mod writer;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use bodies::{Cache, Mender};
pub use bodies::{Unreadable, step, steps};
use bytes::Bytes;
use commit::Kind;
use parking_lot::Mutex;
pub use recovery::{Progress, Replayed, Report};
#[cfg(feature = "store")]
pub(crate) use remnants::Remnants;
pub(crate) use segment::SPARE;
use segment::Segments;
use serde::{Deserialize, Serialize};
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
};
use writer::{Queue, Writer};

use crate::{
    Error,
    disk::{BLOCK, Disk},
};

/// Numbers the segments. No number is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentId(pub u64);

impl SegmentId {
    fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Displays as the segment's file name.
impl fmt::Display for SegmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "log-{:012}", self.0)
    }
}

/// A place in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    /// The segment.
    pub segment: SegmentId,
    /// The offset in its file.
    #[serde(deserialize_with = "crate::bounds::offset")]
    pub offset: u32,
}

impl Position {
    fn first_in(segment: SegmentId) -> Self {
        Self { segment, offset: BLOCK as u32 }
    }

    fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u32, ..self }
    }
}

/// Where a body lies, and how to know it. It means something only on this node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    /// Its first byte.
    pub at: Position,
    /// Its length.
    #[serde(deserialize_with = "crate::bounds::length")]
    pub len: u32,
    checksum: u32,
}

impl Location {
    /// What the body is known by on every node.
    pub fn shape(self) -> Shape {
        Shape { len: self.len, checksum: self.checksum }
    }
}

/// A body's length and checksum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    #[serde(deserialize_with = "crate::bounds::length")]
    len: u32,
    checksum: u32,
}

impl Shape {
    /// Whether these are the body's bytes.
    pub fn fits(self, bytes: &[u8]) -> bool {
        bytes.len() == self.len as usize && crc32fast::hash(bytes) == self.checksum
    }

    /// Stands in for a body that is lost, and fails its checksum.
    pub fn blank(self) -> Bytes {
        vec![0; self.len as usize].into()
    }
}

/// Bytes to store, with their checksum.
#[derive(Debug, Clone)]
pub struct Body {
    bytes: Bytes,
    checksum: u32,
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self { checksum: crc32fast::hash(&bytes), bytes }
    }
}

impl Body {
    /// Cuts bodies off the front of `bytes`, unless those end too soon. Each keeps the checksum that
    /// it had where it came from, so damage on the way is found when it is read.
    pub fn cut(bytes: &mut Bytes, shapes: impl IntoIterator<Item = Shape>) -> Option<Vec<Self>> {
        let cut = |Shape { len, checksum }| {
            (bytes.len() >= len as usize).then(|| Self { bytes: bytes.split_to(len as usize), checksum })
        };
        shapes.into_iter().map(cut).collect()
    }

    /// The bytes.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

/// Where an appended record will be.
#[derive(Debug)]
pub struct Appended {
    /// Recovery from here replays it.
    pub commit: Position,
    /// Its bodies, in order.
    pub bodies: Vec<Location>,
}

/// How a log is opened.
#[derive(Debug, Clone)]
pub struct LogOptions {
    /// The size of a segment, a multiple of [`BLOCK`] up to 1 GiB. A larger record gets a larger segment.
    pub segment_bytes: u32,
    /// How much of [`Log::remember`]ed bodies stays in memory.
    pub cache_bytes: u64,
    /// Whether a disk without a log gets one. Otherwise that is damage.
    pub create: bool,
    /// Tells how far recovery has come.
    pub progress: Progress,
}

/// A handle on a log. Clones share it.
#[derive(Clone)]
pub struct Log(Arc<Inner>);

struct Inner {
    segments: Segments,
    queue: Mutex<Queue>,
    writer: Mutex<Writer>,
    cache: Mutex<Cache>,
    mender: OnceLock<Mender>,
    activity: Notify,
    runtime: Handle,
}

/// A log that was read and not yet written to: the two halves of [`Log::open`], for a caller with
/// checks of its own to make before any file changes.
pub(crate) struct Recovered<'a> {
    pub(crate) report: Report,
    options: &'a LogOptions,
    segments: Segments,
    end: Position,
}

impl<'a> Recovered<'a> {
    pub(crate) fn read(
        disk: Arc<dyn Disk>,
        options: &'a LogOptions,
        from: Option<Position>,
        replay: impl FnMut(Replayed) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let segments = Segments::scan(disk, options.segment_bytes)?;
        let (end, report) = recovery::recover(&segments, options, from, replay)?;
        Ok(Self { report, options, segments, end })
    }

    #[cfg(feature = "store")]
    pub(crate) fn has(&self, segment: SegmentId) -> bool {
        self.segments.header(segment).is_some()
    }

    pub(crate) fn resume(self) -> Result<(Log, Report), Error> {
        let Self { report, options, segments, end } = self;
        recovery::prepare(&segments, end, options.segment_bytes)?;
        let (mut writer, size) = Writer::resume(&segments, end.segment)?;
        // The seal covers a closing commit, so that a crash from here on is known as one.
        let mut queue = Queue::new(end, size, options.segment_bytes);
        queue.push_marker(Kind::Seal);
        while let Some(commit) = queue.next_commit() {
            queue.finished(writer.write(&segments, &commit).map(|()| commit.end()));
        }
        queue.check()?;
        let inner = Inner {
            segments,
            queue: Mutex::new(queue),
            writer: Mutex::new(writer),
            cache: Mutex::new(Cache::new(options.cache_bytes)),
            mender: OnceLock::new(),
            activity: Notify::new(),
            runtime: Handle::current(),
        };
        Ok((Log(Arc::new(inner)), report))
    }
}

impl Log {
    /// Recovers a log, handing `replay` every record from the commit at `from` on, or all of them.
    /// It blocks, and needs a tokio runtime in context. If it finds damage it changes nothing.
    pub fn open(
        disk: Arc<dyn Disk>,
        options: &LogOptions,
        from: Option<Position>,
        replay: impl FnMut(Replayed) -> Result<(), Error>,
    ) -> Result<(Self, Report), Error> {
        Recovered::read(disk, options, from, replay)?.resume()
    }

    /// Queues a record. It is written once someone waits for it: see [`Log::when_synced`].
    /// The caller bounds how much is queued.
    pub fn append(&self, record: &[u8], bodies: &[Body]) -> Result<Appended, Error> {
        let mut queue = self.0.queue.lock();
        queue.check().map(|()| queue.push_record(record, bodies))
    }

    /// Calls `done` when all that was appended so far is synced, or can no longer be.
    ///
    /// The writer runs while there are commits, each holding whatever gathered during the sync
    /// before. It is a blocking task rather than a thread of its own, so that tokio's paused
    /// clock waits for it in tests.
    pub fn when_synced(&self, done: impl FnOnce(Result<(), Error>) + Send + 'static) {
        let mut queue = self.0.queue.lock();
        if let Some(outcome) = queue.outcome_now() {
            drop(queue);
            return done(outcome);
        }
        let starts_writer = queue.wait(Box::new(done));
        drop(queue);
        if starts_writer {
            let job = WriteJob(Some(self.clone()));
            self.0.runtime.spawn_blocking(move || job.run());
        }
    }

    fn write_all(&self) {
        let Inner { segments, queue, writer, activity, .. } = &*self.0;
        activity.notify_one();
        let mut writer = writer.lock();
        while let Some(commit) = { queue.lock().next_commit() } {
            writer.vigil.end();
            let outcome = writer.write(segments, &commit).map(|()| commit.end());
            let waiters = queue.lock().finished(outcome.clone());
            waiters.into_iter().for_each(|done| done(outcome.clone().map(drop)));
            writer.vigil.keep(|| queue.try_lock().is_some_and(|queue| queue.has_commits()));
        }
    }

    /// Waits until all that was appended so far is synced.
    pub async fn sync(&self) -> Result<(), Error> {
        let (done, synced) = oneshot::channel();
        self.when_synced(|outcome| drop(done.send(outcome)));
        synced.await.unwrap_or(Err(Error::Closed))
    }

    /// As [`Log::sync`], for a thread that may block.
    pub fn sync_blocking(&self) -> Result<(), Error> {
        self.0.runtime.block_on(self.sync())
    }

    /// Follows the last records with an empty commit, so that damage to them cannot be taken for a
    /// torn write. Worth calling when writes pause.
    pub async fn seal(&self) -> Result<(), Error> {
        self.0.queue.lock().seal();
        self.sync().await
    }

    /// Syncs what is queued, marks the end as clean, and takes nothing more.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.queue.lock().close();
        self.sync().await
    }

    /// Returns when the writer has started since the last call.
    pub async fn activity(&self) {
        self.0.activity.notified().await;
    }

    /// The latest commit. Once it is synced, recovery from it replays all that is appended from now on.
    pub fn latest_commit(&self) -> Position {
        self.0.queue.lock().latest()
    }

    /// The room that commits have taken since the log was opened, with the ends of segments that they skipped.
    pub fn appended_bytes(&self) -> u64 {
        self.0.queue.lock().appended_bytes()
    }

    /// The segments and their sizes.
    pub fn segments(&self) -> BTreeMap<SegmentId, u32> {
        self.0.segments.sizes()
    }

    /// The bytes that segments and spares take.
    pub fn disk_bytes(&self) -> u64 {
        self.0.segments.disk_bytes()
    }

    /// Turns a segment that nothing needs into a spare.
    pub fn retire(&self, segment: SegmentId) -> Result<(), Error> {
        assert!(segment < self.latest_commit().segment, "retired the open segment");
        self.0.segments.retire(segment)
    }

    /// How many spare segments there are.
    pub fn spares(&self) -> usize {
        self.0.segments.spares()
    }

    /// Removes a spare segment, if there is one, so that another file fits on a full disk.
    pub fn give_up_spare(&self) -> Result<(), Error> {
        self.keep_spares(0..=self.spares().saturating_sub(1))
    }

    /// Makes or removes spare segments until their number is within `range`.
    pub fn keep_spares(&self, range: std::ops::RangeInclusive<usize>) -> Result<(), Error> {
        self.0.segments.keep_spares(range)
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Log").field(&self.0.segments.disk).finish()
    }
}

/// A runtime that is ending drops this unrun, and then waits for the threads that wait for it.
struct WriteJob(Option<Log>);

impl WriteJob {
    fn run(mut self) {
        self.0.take().iter().for_each(Log::write_all);
    }
}

impl Drop for WriteJob {
    fn drop(&mut self) {
        if let Some(log) = &self.0 {
            let waiters = log.0.queue.lock().finished(Err(Error::Closed));
            waiters.into_iter().for_each(|done| done(Err(Error::Closed)));
        }
    }
}
