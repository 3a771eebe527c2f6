//! A durable outbox on the sending device. `docs/spool.md` is its manual.
//!
//! [`Spool::send`] returns once messages are synced locally, and a [`Forwarder`] passes them on
//! whenever a relay can be reached. Any number of processes may use one spool: they take turns
//! under a file lock, and none keeps anything of it in memory between turns.

mod bell;
mod catalogue;
mod error;
mod forwarder;
mod letter;
mod round;
mod sealing;
mod shelf;
mod turn;

use std::{path::Path, sync::Arc};

pub use catalogue::{Pile, Reason, Standing};
pub use error::{Rejection, SpoolError};
pub use forwarder::{Forwarder, Until};
pub use letter::Letter;
pub use round::Tally;
use shelf::Cursor;
use turn::{Folder, Intent};
use waypost_storage::{admission::Usage, disk::Disk};

use crate::{Lane, Load, Name, SizeLimit, Timestamp};

/// The most that one turn reads, unless it is a single message.
const PAGE: Load = Load::new(16_384, 4 << 20);

/// A spool's limits. They are not stored: each sender applies its own.
#[derive(Debug, Clone)]
pub struct SpoolOptions {
    /// What all destinations may hold together, dead letters included: 10 million messages and
    /// 1 GiB. One destination gets 71% of it at most.
    pub cap: Load,
    /// The bytes that sends leave free on the disk: 64 MiB. Forwarding needs a little of them.
    pub min_free: u64,
    /// The largest message: what a relay takes by default.
    pub size_limit: SizeLimit,
    /// Where messages go instead of the spool's directory, which still holds the locks.
    pub disk: Option<Arc<dyn Disk>>,
    /// Tells the time, by which transmissions that got no answer age.
    pub clock: fn() -> Timestamp,
}

impl Default for SpoolOptions {
    fn default() -> Self {
        Self {
            cap: Load::new(10_000_000, 1 << 30),
            min_free: 64 << 20,
            size_limit: SizeLimit::DEFAULT,
            disk: None,
            clock: Timestamp::now,
        }
    }
}

/// How many leading messages of a send are synced, and why the rest are not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Spooled {
    /// The messages that were kept.
    pub count: usize,
    /// Why the next was not. No later one was either.
    pub rejection: Option<Rejection>,
}

impl Spooled {
    /// Fails unless all were kept.
    pub fn into_result(self) -> Result<(), Rejection> {
        self.rejection.map_or(Ok(()), Err)
    }
}

/// A handle on one peer's spool. Clones share it.
///
/// A call that is cancelled, or fails for the disk, takes effect wholly or not at all.
#[derive(Debug, Clone)]
pub struct Spool(Arc<Folder>);

impl Spool {
    /// Opens the spool of the peer `owner` in `home`, and makes it if there is none.
    pub async fn open(
        home: impl AsRef<Path>,
        owner: &Name,
        options: SpoolOptions,
    ) -> Result<Self, SpoolError> {
        Folder::open(home.as_ref(), owner, options).await.map(Self)
    }

    /// Keeps messages for `to`, in order. A call costs the same few syncs however many it brings.
    pub async fn send(&self, to: &Name, lane: Lane, letters: Vec<Letter>) -> Result<Spooled, SpoolError> {
        let pile = Pile { to: to.clone(), lane, standing: Standing::Waiting };
        let send = self.0.turn(Intent::Announce, move |turn| {
            let SpoolOptions { cap, min_free, size_limit, .. } = *turn.options();
            let (total, own) = (turn.catalogue.load(None), turn.catalogue.load(Some(&pile.to)));
            let above_floor = turn.free_bytes()?.saturating_sub(min_free);
            let (mut taken, mut count, mut rejection) = (Load::ZERO, 0, None);
            for letter in &letters {
                let size = letter.load();
                let room = Usage { limit: cap, total: total + taken, own: own + taken }.room(size.bytes);
                rejection = if !letter.fits(size_limit.on(lane)) {
                    Some(Rejection::TooLarge)
                } else if !size.fits(room) {
                    Some(Rejection::SpoolFull)
                } else {
                    (shelf::growth(taken + size) > above_floor).then_some(Rejection::DiskFull)
                };
                if rejection.is_some() {
                    break;
                }
                (taken, count) = (taken + size, count + 1);
            }
            turn.append(&pile, &letters[..count])?;
            Ok(Spooled { count, rejection })
        });
        send.await
    }

    /// What it holds, ordered by destination.
    pub async fn piles(&self) -> Result<Vec<(Pile, Load)>, SpoolError> {
        let list = self.0.turn(Intent::Quiet, |turn| {
            Ok(turn.catalogue.queues.iter().map(|(pile, queue)| (pile.clone(), queue.load)).collect())
        });
        list.await
    }

    /// Reads a pile's messages, oldest first, without taking them.
    pub fn read(&self, pile: &Pile) -> Reader {
        Reader { spool: self.clone(), pile: pile.clone(), after: None }
    }

    /// Puts a pile of dead letters behind what waits for their destination, and tells how many
    /// they were. If it is interrupted, each is in one place or the other.
    pub async fn replay(&self, pile: &Pile) -> Result<u64, SpoolError> {
        let dead = self.piles().await?.into_iter().find(|(found, _)| found == pile && pile.is_dead());
        // Counted first, because a forwarder may be sending them straight back.
        let (count, mut moved) = (dead.map_or(0, |(_, load)| load.count), 0);
        while moved < count {
            let (pile, most) = (pile.clone(), PAGE.min(Load::new(count - moved, u64::MAX)));
            match self
                .0
                .turn(Intent::Announce, move |turn| turn.shift(&pile, Standing::Waiting, most))
                .await?
            {
                0 => break,
                more => moved += more,
            }
        }
        Ok(moved)
    }

    /// Discards a pile unread, so also a damaged one, and tells how many messages it had. Those that
    /// a forwarder has in hand may still arrive.
    pub async fn purge(&self, pile: &Pile) -> Result<u64, SpoolError> {
        let pile = pile.clone();
        let purge = self.0.turn(Intent::Announce, move |turn| {
            Ok(turn.catalogue.queues.remove(&pile).map_or(0, |queue| queue.load.count))
        });
        purge.await
    }
}

/// Goes through a pile, a few MiB at a time.
#[derive(Debug)]
pub struct Reader {
    spool: Spool,
    pile: Pile,
    after: Option<Cursor>,
}

impl Reader {
    /// The next messages; none at the end.
    pub async fn next_page(&mut self) -> Result<Vec<Letter>, SpoolError> {
        let (pile, after) = (self.pile.clone(), self.after);
        let page = self.spool.0.turn(Intent::Quiet, move |turn| turn.read(&pile, after, PAGE)).await?;
        self.after = page.places.last().map(|place| place.after).or(after);
        Ok(page.letters)
    }
}
