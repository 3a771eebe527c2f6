//! What a node notes as it works: events, refusals, meters, and copies for watchers.

use std::{
    fmt::Display,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use hashlink::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use waypost_transport::{
    Lane, Load, Name, Refusal, Timestamp,
    ending::Hangup,
    frame::{Answer, Rest},
    inspect::{Bookmark, EventKind, Instalment, RelayEvent},
};

use super::{
    feed::{Entry, Feed},
    meters::Meters,
    tap::{Stretch, Taps},
};
use crate::site::Site;

const EVENTS: Load = Load::new(4096, 1 << 20);
/// The most pairs of sender and recipient whose last refusal is remembered, and for how long.
const REBUFFS: usize = 4096;
const REBUFF_MEMORY: Duration = Duration::from_secs(600);
/// The most characters of a text that comes from elsewhere.
const BRIEF: usize = 200;

pub(crate) fn brief(text: impl Display) -> String {
    text.to_string().chars().take(BRIEF).collect()
}

impl Entry for RelayEvent {
    type Item = Self;

    fn load(&self) -> Load {
        Load::one(size_of::<Self>() + self.subject.len() + self.detail.len())
    }

    fn items(&self, _: usize) -> impl Iterator<Item = (Self, usize)> {
        std::iter::once((self.clone(), self.load().bytes as usize))
    }
}

/// A sender's last refusal by one outbox, which has stored nothing of its since.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Rebuff {
    pub(super) from: Name,
    pub(super) to: Name,
    pub(super) reason: Refusal,
    pub(super) at: Timestamp,
    /// Only the node that refused knows it.
    #[serde(skip)]
    pub(super) lane: Option<Lane>,
}

pub(crate) struct Observer {
    pub(crate) meters: Meters,
    pub(super) started: Instant,
    pub(super) taps: Taps,
    /// For a scrape, which has no session to bring it.
    pub(crate) site: Mutex<Weak<Site>>,
    events: Feed<RelayEvent>,
    /// By sender and recipient.
    rebuffs: Mutex<LruCache<(Name, Name), Rebuff>>,
    /// Spares stored batches that lock.
    any_rebuffs: AtomicBool,
}

impl Default for Observer {
    fn default() -> Self {
        let (meters, taps, site, any_rebuffs) = Default::default();
        let (events, rebuffs) = (Feed::new(EVENTS), Mutex::new(LruCache::new(REBUFFS)));
        Self { meters, started: Instant::now(), taps, site, events, rebuffs, any_rebuffs }
    }
}

impl Observer {
    /// Adds a line to `waypost events`.
    pub(crate) fn note(&self, kind: EventKind, subject: impl Display, detail: impl Display) {
        self.events.push(RelayEvent {
            at: Timestamp::now(),
            kind,
            subject: brief(subject),
            detail: brief(detail),
        });
    }

    pub(super) async fn events_after(&self, bookmark: Option<Bookmark>) -> Instalment<RelayEvent> {
        self.events.read(bookmark).await
    }

    pub(crate) fn disconnected(&self, peer: &Name, hangup: &Hangup) {
        let reason = self.meters.session_ended(hangup);
        match reason {
            "done" => self.note(EventKind::Disconnected, peer, reason),
            _ => self.note(EventKind::Disconnected, peer, format_args!("{reason}: {hangup}")),
        }
    }

    pub(crate) fn refused(&self, from: &Name, to: &Name, reason: Refusal) {
        self.meters.refused(reason);
        self.holds_back(from, to, reason);
    }

    /// A sender is refused, or still waits for room. Only a change of reason is an event.
    pub(crate) fn holds_back(&self, from: &Name, to: &Name, reason: Refusal) {
        self.remember(from, to, None, reason);
    }

    fn remember(&self, from: &Name, to: &Name, lane: Option<Lane>, reason: Refusal) {
        let (mut rebuffs, at) = (self.rebuffs.lock(), Timestamp::now());
        self.any_rebuffs.store(true, Relaxed);
        let rebuff = Rebuff { from: from.clone(), to: to.clone(), reason, at, lane };
        let before = rebuffs.insert((from.clone(), to.clone()), rebuff);
        if before.is_none_or(|before| before.reason != reason || at.since(before.at) >= REBUFF_MEMORY) {
            self.note(EventKind::Refused, to, format_args!("{reason}: from {from}"));
        }
    }

    fn accepted(&self, from: &Name, to: &Name) {
        if self.any_rebuffs.load(Relaxed) {
            let mut rebuffs = self.rebuffs.lock();
            rebuffs.remove(&(from.clone(), to.clone()));
            if rebuffs
                .iter()
                .next()
                .is_some_and(|(_, oldest)| Timestamp::now().since(oldest.at) >= REBUFF_MEMORY)
            {
                rebuffs.remove_lru();
            }
            self.any_rebuffs.store(!rebuffs.is_empty(), Relaxed);
        }
    }

    /// The latest refusals of sends from or to `name`.
    pub(super) fn rebuffs(&self, name: &Name, most: usize) -> Vec<Rebuff> {
        let (rebuffs, now) = (self.rebuffs.lock(), Timestamp::now());
        let latest = rebuffs.iter().rev().map(|(_, rebuff)| rebuff);
        let recent = latest.take_while(|rebuff| now.since(rebuff.at) < REBUFF_MEMORY);
        recent.filter(|Rebuff { from, to, .. }| from == name || to == name).take(most).cloned().collect()
    }

    pub(crate) fn sight(self: &Arc<Self>, to: &Name, payload: &Bytes, now: Instant) -> Sighting {
        let watched = self.taps.is_watched(to, now).then(|| (payload.clone(), Timestamp::now()));
        Sighting { observer: self.clone(), arrived: now, watched }
    }
}

/// A batch between its arrival at an outbox and its answer.
pub(crate) struct Sighting {
    observer: Arc<Observer>,
    arrived: Instant,
    watched: Option<(Bytes, Timestamp)>,
}

impl Sighting {
    pub(crate) fn answered(self, from: &Name, Answer { to, lane, kept, rest, .. }: &Answer) {
        let Self { observer, arrived, watched } = self;
        let mut passed = 0;
        for span in kept {
            let count = span.count.into();
            if span.duplicate {
                observer.meters.duplicates.inc_by(count);
            } else {
                observer.meters.stored.inc_by(count);
                if let Some((payload, sent_at)) = watched.clone() {
                    let (to, from, lane, first) = (to.clone(), from.clone(), *lane, span.seq);
                    observer.taps.show(&Stretch { to, from, lane, sent_at, first, count, payload, passed });
                }
            }
            passed += count as usize;
        }
        if !kept.is_empty() {
            observer.meters.storing.observe(arrived.elapsed().as_secs_f64());
        }
        match rest {
            Some(Rest::Refused(reason)) => {
                observer.meters.refused(*reason);
                observer.remember(from, to, Some(*lane), *reason);
            }
            None => observer.accepted(from, to),
            Some(_) => {}
        }
    }
}
