//! A bounded ring that readers follow. Writing never waits: the oldest entries go, and a reader
//! who had not seen them is told how many.

use std::{collections::VecDeque, pin::pin};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use waypost_transport::{
    Load,
    inspect::{Bookmark, Instalment},
};

use super::PARKED;

/// A reply takes no further item past this many bytes, so that it holds up no acknowledgement.
pub(super) const REPLY_BYTES: usize = 24 << 10;
/// More than a reply can hold.
const ENTRIES_PER_READ: usize = 512;

/// One or more numbered items.
pub(super) trait Entry: Clone {
    type Item;

    /// How many items, and the memory that they keep.
    fn load(&self) -> Load;

    /// Each with the bytes that it takes in a reply.
    fn items(&self, skip: usize) -> impl Iterator<Item = (Self::Item, usize)>;
}

pub(super) struct Feed<E> {
    pub(super) id: u64,
    limit: Load,
    ring: Mutex<Ring<E>>,
    news: Notify,
}

struct Ring<E> {
    /// Each with the number of its first item.
    entries: VecDeque<(u64, E)>,
    held: Load,
    end: u64,
}

impl<E: Entry> Feed<E> {
    pub(super) fn new(limit: Load) -> Self {
        // From 1, so that a bookmark of 0 can mean "whatever is kept".
        let ring = Ring { entries: VecDeque::new(), held: Load::ZERO, end: 1 };
        Self { id: rand::random(), limit, ring: Mutex::new(ring), news: Notify::new() }
    }

    pub(super) fn push(&self, entry: E) {
        let (ring, load) = (&mut *self.ring.lock(), entry.load());
        while !(ring.held + load).fits(self.limit)
            && let Some((_, oldest)) = ring.entries.pop_front()
        {
            ring.held -= oldest.load();
        }
        ring.entries.push_back((ring.end, entry));
        ring.held += load;
        ring.end += load.count;
        self.news.notify_waiters();
    }

    /// Waits a while for what follows `bookmark`. Without one, it only tells where the feed ends.
    pub(super) async fn read(&self, bookmark: Option<Bookmark>) -> Instalment<E::Item> {
        let news = pin!(self.news.notified());
        let end = self.ring.lock().end;
        match bookmark {
            None => self.instalment(end, false),
            Some(Bookmark { feed, .. }) if feed != self.id => {
                Instalment { missed: None, ..self.instalment(0, true) }
            }
            Some(Bookmark { next, .. }) => {
                if next >= end {
                    timeout(PARKED, news).await.ok();
                }
                self.instalment(next.min(end), true)
            }
        }
    }

    fn instalment(&self, from: u64, with_items: bool) -> Instalment<E::Item> {
        let ring = self.ring.lock();
        let start = ring.entries.front().map_or(ring.end, |(first, _)| *first).max(from);
        let passed = ring.entries.partition_point(|(first, entry)| first + entry.load().count <= start);
        let most = if with_items { ENTRIES_PER_READ } else { 0 };
        let entries: Vec<_> = ring.entries.range(passed..).take(most).cloned().collect();
        drop(ring);
        let items = fill(
            entries.iter().flat_map(|(first, entry)| entry.items(start.saturating_sub(*first) as usize)),
        );
        let bookmark = Bookmark { feed: self.id, next: start + items.len() as u64 };
        Instalment { items, missed: Some(if from == 0 { 0 } else { start - from }), bookmark }
    }
}

/// The leading items that make one reply.
fn fill<T>(items: impl Iterator<Item = (T, usize)>) -> Vec<T> {
    let mut bytes = 0;
    items
        .map_while(|(item, size)| {
            let fits = bytes < REPLY_BYTES;
            bytes += size;
            fits.then_some(item)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    impl Entry for Range<u64> {
        type Item = u64;

        fn load(&self) -> Load {
            Load::new(self.end - self.start, 0)
        }

        fn items(&self, skip: usize) -> impl Iterator<Item = (u64, usize)> {
            self.clone().skip(skip).map(|item| (item, REPLY_BYTES / 3))
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_reader_that_falls_behind_is_told_exactly_what_it_missed() {
        let feed = Feed::new(Load::new(6, 0));
        feed.push(0..1);
        let opening = feed.read(None).await;
        [1..3, 3..5, 5..9].into_iter().for_each(|entry| feed.push(entry));

        let first = feed.read(Some(opening.bookmark)).await;
        assert_eq!((first.missed, &first.items[..]), (Some(2), &[3, 4, 5][..]));
        let second = feed.read(Some(first.bookmark)).await;
        assert_eq!((second.missed, &second.items[..]), (Some(0), &[6, 7, 8][..]));
        let (third, ()) = tokio::join!(feed.read(Some(second.bookmark)), async { feed.push(9..10) });
        assert_eq!(third.items, [9]);
        assert_eq!(feed.read(Some(Bookmark { feed: !feed.id, next: 99 })).await.missed, None);
    }
}
