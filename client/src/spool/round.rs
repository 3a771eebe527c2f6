//! One round for one pile: note the doubt, transmit, and let go of what the relay has.
//!
//! Keys make a repeat harmless only while the relay remembers them. So the catalogue learns before
//! each transmission that it may happen, and afterwards what is known not to have been stored.

use std::{ops::AddAssign, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use super::{
    PAGE, Pile, Reason, Spool, SpoolError, Standing,
    shelf::{Page, Place},
    turn::{Intent, Turn},
};
use crate::{Client, Load, Message, NotStored, Refusal, Timestamp};

/// The window starts at one message and goes back to it after a failure, so that little is in
/// doubt behind a refusal or on a bad link.
pub(super) const PROBE: Load = Load::new(1, 4 << 10);
/// A round that succeeds within this time widens the window by `GROWTH`.
const BRISK: Duration = Duration::from_secs(5);
const GROWTH: u64 = 8;

/// What a forwarder has done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// Messages that the relay has.
    pub forwarded: u64,
    /// Messages that became dead letters.
    pub dead: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.forwarded += other.forwarded;
        self.dead += other.dead;
    }
}

/// What all rounds share.
#[derive(Debug)]
pub(super) struct Courier {
    pub(super) spool: Spool,
    pub(super) client: Client,
    /// Held from reading a page until the client has it, so that its limits bound memory.
    pub(super) loading: Mutex<()>,
    pub(super) sealing: super::sealing::Sealing,
}

enum Taken {
    /// A page, the end of what was in doubt before it, and the time.
    Page(Page, u64, Timestamp),
    /// So many became dead letters instead.
    Stale(u64),
}

impl Courier {
    /// Returns what it did, and the window for the next round.
    pub(super) async fn round(&self, pile: &Pile, window: Load) -> Result<(Tally, Load), SpoolError> {
        let (folder, loading) = (&self.spool.0, self.loading.lock().await);
        let own = pile.clone();
        let (page, doubted_end, now) =
            match folder.turn(Intent::Quiet, move |turn| take(turn, &own, window)).await? {
                Taken::Page(page, doubted_end, now) => (page, doubted_end, now),
                Taken::Stale(dead) => return Ok((Tally { forwarded: 0, dead }, window)),
            };
        let (began, mut chain, mut pending) = (Instant::now(), self.client.chain(&pile.to), Vec::new());
        let mut to_seal = Vec::new();
        for (letter, place) in page.letters.into_iter().zip(&page.places) {
            let key = letter.key.clone().unwrap_or_else(|| place.key());
            if letter.sealed {
                to_seal.push(super::Letter { key: Some(key), ..letter });
                continue;
            }
            let message = Message::new(&letter.body).headers(&letter.headers).lane(pile.lane).key(key);
            pending.push(chain.send(message.timing(letter.schedule.left_at(now))).await);
        }
        drop(loading);
        let mut failures = Vec::new();
        if !to_seal.is_empty() {
            failures = self.send_sealed(&pile.to, to_seal).await;
        }
        for pending in pending {
            failures.push(pending.await.into_result().err());
        }

        let verdict = Verdict::of(&failures, self.client.is_connected());
        let window = if verdict.stored + verdict.dead.map_or(0, |(count, _)| count) < failures.len() {
            PROBE
        } else if began.elapsed() < BRISK {
            Load::new(window.count * GROWTH, window.bytes * GROWTH).min(PAGE)
        } else {
            window
        };
        let own = pile.clone();
        let settle =
            folder.turn(Intent::Quiet, move |turn| settle(turn, &own, &page.places, doubted_end, &verdict));
        Ok((settle.await?, window))
    }
}

fn take(turn: &mut Turn, pile: &Pile, window: Load) -> Result<Taken, SpoolError> {
    let now = (turn.options().clock)();
    let stale = turn.catalogue.queues.get(pile).map_or(0, |queue| queue.stale(now));
    if stale > 0 {
        return bury(turn, pile, stale, Reason::Unknown).map(Taken::Stale);
    }
    let (mut page, mut doubted_end) = (turn.read(pile, None, window)?, 0);
    // A round is all plain or all sealed, which keeps the order between the two.
    let alike = page.letters.chunk_by(|a, b| a.sealed == b.sealed).next().map_or(0, <[_]>::len);
    page.letters.truncate(alike);
    page.places.truncate(alike);
    if let (Some(queue), Some(last)) = (turn.catalogue.queues.get_mut(pile), page.places.last()) {
        doubted_end = queue.doubted_end();
        queue.doubt(last.after.number, now);
    }
    Ok(Taken::Page(page, doubted_end, now))
}

/// What a round's outcomes add up to. A chain stores only a prefix.
struct Verdict {
    stored: usize,
    /// The first message from which on this round stored none.
    unknown_end: usize,
    /// Whether the relay has no record of the first message that is not stored.
    absent: bool,
    /// How many after the stored ones are refused for good.
    dead: Option<(usize, Reason)>,
}

impl Verdict {
    fn of(failures: &[Option<NotStored>], online: bool) -> Self {
        let stored = failures.iter().take_while(|failure| failure.is_none()).count();
        let may_be_stored = |failure: &Option<NotStored>| !matches!(failure, Some(NotStored::Refused(_)));
        let unknown_end = failures.iter().rposition(may_be_stored).map_or(0, |last| last + 1);
        let mut verdict = Self { stored, unknown_end, absent: false, dead: None };
        // A client that is denied access refuses everything, which says nothing of these messages.
        let Some(Some(NotStored::Refused(refusal))) = failures.get(stored).filter(|_| online) else {
            return verdict;
        };
        let rest = failures.len() - stored;
        match refusal {
            Refusal::UnknownRecipient => verdict.dead = Some((rest, Reason::UnknownRecipient)),
            Refusal::Forbidden => verdict.dead = Some((rest, Reason::Forbidden)),
            // The others failed only for being behind it.
            Refusal::TooLarge => verdict.dead = Some((1, Reason::TooLarge)),
            // A relay looks a key up before it gives one of these.
            Refusal::OutboxFull | Refusal::RelayFull | Refusal::RateLimited | Refusal::Paused => {
                verdict.absent = true;
            }
            Refusal::Unavailable => {}
        }
        verdict
    }
}

fn settle(
    turn: &mut Turn,
    pile: &Pile,
    places: &[Place],
    doubted_end: u64,
    verdict: &Verdict,
) -> Result<Tally, SpoolError> {
    let mut tally = Tally { forwarded: verdict.stored as u64, dead: 0 };
    // The pile may have been purged meanwhile, and even begun again.
    let is_unmoved = |head: u64| places.first().is_some_and(|first| first.after.number == head + 1);
    let Some(queue) = turn.catalogue.queues.get_mut(pile).filter(|queue| is_unmoved(queue.head.number))
    else {
        return Ok(tally);
    };
    let (first, earlier) = (queue.head.number, if verdict.absent { 0 } else { doubted_end });
    let doubted_end = earlier.max(first + verdict.unknown_end as u64);
    queue.acquit_from(doubted_end);
    turn.catalogue.release(pile, &places[..verdict.stored]);
    if let Some((count, reason)) = verdict.dead {
        // What may have been stored is never called refused.
        let unknown = (doubted_end - first - tally.forwarded).min(count as u64);
        tally.dead = bury(turn, pile, unknown, Reason::Unknown)?;
        if tally.dead == unknown {
            tally.dead += bury(turn, pile, count as u64 - unknown, reason)?;
        }
    }
    Ok(tally)
}

/// Makes dead letters of a pile's oldest messages, a page at most.
fn bury(turn: &mut Turn, pile: &Pile, count: u64, reason: Reason) -> Result<u64, SpoolError> {
    let buried = turn.shift(pile, Standing::Dead(reason), Load { count, ..PAGE })?;
    if buried > 0 {
        tracing::warn!(to = %pile.to, count = buried, %reason, "spooled messages became dead letters");
    }
    Ok(buried)
}
