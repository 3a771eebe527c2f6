//! What a spool holds. It has an entry for each pile and none for a message, so it stays small.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};
use waypost_transport::frame::MEMORY_SPAN;

use super::shelf::{Cursor, Place, Shelf};
use crate::{Lane, Load, Name, Timestamp};

/// Allows for clocks that disagree about when a relay forgets, and for the time that a round takes.
const DOUBT_MARGIN: Duration = Duration::from_secs(3600);

/// The messages for one destination and lane that stand alike. They keep their order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pile {
    /// The destination.
    pub to: Name,
    /// The lane.
    pub lane: Lane,
    /// Whether they are still to be sent.
    pub standing: Standing,
}

impl Pile {
    /// Whether these are dead letters.
    pub fn is_dead(&self) -> bool {
        self.standing != Standing::Waiting
    }
}

/// Whether messages are still to be sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Standing {
    /// A forwarder will pass them on.
    Waiting,
    /// They stay until they are replayed or purged.
    Dead(Reason),
}

/// Why a message is a dead letter. It displays as a stable word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Reason {
    /// It may have been stored, and the relay can no longer tell. Replaying it may repeat it.
    Unknown,
    /// No peer has that name.
    UnknownRecipient,
    /// It is past the relay's size limit.
    TooLarge,
    /// The sender may not send to that peer, or on that lane.
    Forbidden,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.pad("unknown"),
            Self::UnknownRecipient => crate::Refusal::UnknownRecipient.fmt(f),
            Self::TooLarge => crate::Refusal::TooLarge.fmt(f),
            Self::Forbidden => crate::Refusal::Forbidden.fmt(f),
        }
    }
}

/// Random, so that a process notices when its spool was wiped under it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SpoolId(u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Catalogue {
    pub(super) id: SpoolId,
    /// Messages ever appended. A new queue numbers on from here, past any earlier one for its pile.
    pub(super) numbered: u64,
    /// None is empty.
    pub(super) queues: BTreeMap<Pile, Queue>,
}

impl Catalogue {
    pub(super) fn new() -> Self {
        Self { id: SpoolId(rand::random()), numbered: 0, queues: BTreeMap::new() }
    }

    /// What one destination holds, or all of them.
    pub(super) fn load(&self, to: Option<&Name>) -> Load {
        let queues = self.queues.iter().filter(|(pile, _)| to.is_none_or(|to| *to == pile.to));
        queues.fold(Load::ZERO, |sum, (_, queue)| sum + queue.load)
    }

    /// Lets go of a pile's oldest messages.
    pub(super) fn release(&mut self, pile: &Pile, places: &[Place]) {
        let (Some(queue), Some(last)) = (self.queues.get_mut(pile), places.last()) else { return };
        queue.head = last.after;
        places.iter().for_each(|place| queue.load -= place.load);
        queue.doubts.retain(|doubt| doubt.end > last.after.number);
        queue.shelf.release(last.after);
        if queue.load.count == 0 {
            self.queues.remove(pile);
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Queue {
    pub(super) shelf: Shelf,
    /// Its oldest message.
    pub(super) head: Cursor,
    pub(super) load: Load,
    /// Oldest first. A relay stores only prefixes, so doubt always starts at the head.
    pub(super) doubts: Vec<Doubt>,
}

/// The messages numbered below `end` may have been stored, at `since` or later.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Doubt {
    pub(super) end: u64,
    pub(super) since: Timestamp,
}

impl Queue {
    /// The number of the next message to be appended.
    pub(super) fn end(&self) -> u64 {
        self.head.number + self.load.count
    }

    /// The number of the first message that cannot have been stored.
    pub(super) fn doubted_end(&self) -> u64 {
        self.doubts.last().map_or(self.head.number, |doubt| doubt.end)
    }

    /// How many leading messages the relay may have stored and forgotten.
    pub(super) fn stale(&self, now: Timestamp) -> u64 {
        let stale = self.doubts.iter().rfind(|doubt| now.since(doubt.since) >= MEMORY_SPAN - DOUBT_MARGIN);
        stale.map_or(0, |doubt| doubt.end - self.head.number)
    }

    /// Notes that the messages below `end` are about to be transmitted. Older doubts keep their age.
    pub(super) fn doubt(&mut self, end: u64, now: Timestamp) {
        if end > self.doubted_end() {
            self.doubts.push(Doubt { end, since: now });
        }
    }

    /// Notes that no message from `end` on was stored.
    pub(super) fn acquit_from(&mut self, end: u64) {
        self.doubts.iter_mut().for_each(|doubt| doubt.end = doubt.end.min(end));
        self.doubts.dedup_by_key(|doubt| doubt.end);
        self.doubts.retain(|doubt| doubt.end > self.head.number);
    }
}
