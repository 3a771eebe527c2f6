//! Copies of stored batches for those who watch. With nobody watching, a batch costs one atomic load.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;
use waypost_transport::{
    Lane, Load, Name, Seq, Timestamp,
    inspect::{Bookmark, Excerpt, Instalment},
    message::records,
};

use super::{
    PARKED,
    feed::{Entry, Feed},
};

/// One more displaces the watcher that has been silent longest.
const MOST_TAPS: usize = 16;
/// What is kept for a watcher who is behind.
const BUFFER: Load = Load::new(1 << 16, 4 << 20);
/// The most of a body that one reply carries.
const BODY_BYTES: usize = 32 << 10;
/// What an entry or an excerpt takes beside its records, names included.
const OVERHEAD: usize = 192;

/// Consecutive messages of one batch.
#[derive(Clone)]
pub(super) struct Stretch {
    pub(super) to: Name,
    pub(super) from: Name,
    pub(super) lane: Lane,
    pub(super) sent_at: Timestamp,
    pub(super) first: Seq,
    pub(super) count: u64,
    /// The whole batch's, which it shares with the log's cache.
    pub(super) payload: Bytes,
    /// The records of the payload before the first of these.
    pub(super) passed: usize,
}

impl Stretch {
    /// Each with its body from `offset` on.
    pub(super) fn excerpts(&self, skip: usize, offset: usize) -> impl Iterator<Item = (Excerpt, usize)> {
        let numbered = records(&self.payload).skip(self.passed).zip(self.first..self.first + self.count);
        numbered.skip(skip).map(move |(record, seq)| {
            let rest = self.payload[record.body.clone()].get(offset..).unwrap_or_default();
            let body = rest[..rest.len().min(BODY_BYTES)].to_vec();
            let bytes = OVERHEAD + record.headers.len() + body.len();
            let Self { to, from, lane, sent_at, .. } = self.clone();
            // They were checked when they arrived.
            let headers = record.decode_headers(&self.payload).unwrap_or_default();
            (Excerpt { to, seq, from, lane, sent_at, headers, size: record.body.len() as u64, body }, bytes)
        })
    }
}

impl Entry for Stretch {
    type Item = Excerpt;

    fn load(&self) -> Load {
        Load::new(self.count, (OVERHEAD + self.payload.len()) as u64)
    }

    fn items(&self, skip: usize) -> impl Iterator<Item = (Excerpt, usize)> {
        self.excerpts(skip, 0)
    }
}

struct Tap {
    /// Sorted. None means all.
    addresses: Vec<Name>,
    feed: Arc<Feed<Stretch>>,
    asked: Instant,
}

impl Tap {
    fn covers(&self, name: &Name) -> bool {
        self.addresses.is_empty() || self.addresses.binary_search(name).is_ok()
    }
}

#[derive(Default)]
pub(super) struct Taps {
    any: AtomicBool,
    taps: Mutex<Vec<Tap>>,
}

impl Taps {
    pub(super) fn is_watched(&self, name: &Name, now: Instant) -> bool {
        self.any.load(Relaxed) && {
            let mut taps = self.taps.lock();
            taps.retain(|tap| now - tap.asked < 3 * PARKED);
            self.any.store(!taps.is_empty(), Relaxed);
            taps.iter().any(|tap| tap.covers(name))
        }
    }

    pub(super) fn show(&self, stretch: &Stretch) {
        self.taps
            .lock()
            .iter()
            .filter(|tap| tap.covers(&stretch.to))
            .for_each(|tap| tap.feed.push(stretch.clone()));
    }

    pub(super) async fn read(&self, addresses: Vec<Name>, bookmark: Option<Bookmark>) -> Instalment<Excerpt> {
        self.feed(addresses, bookmark).read(bookmark).await
    }

    fn feed(&self, mut addresses: Vec<Name>, bookmark: Option<Bookmark>) -> Arc<Feed<Stretch>> {
        addresses.sort();
        let mut taps = self.taps.lock();
        // The addresses too, because they are what the asker's rights were checked against.
        let own = |tap: &Tap| bookmark.is_some_and(|at| at.feed == tap.feed.id) && tap.addresses == addresses;
        let known = taps.iter().position(own).map(|place| taps.remove(place).feed);
        let feed = known.unwrap_or_else(|| Arc::new(Feed::new(BUFFER)));
        if taps.len() == MOST_TAPS {
            taps.remove(0);
        }
        taps.push(Tap { addresses, feed: feed.clone(), asked: Instant::now() });
        self.any.store(true, Relaxed);
        feed
    }
}
