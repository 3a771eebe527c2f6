//! What the clients of a fault run saw, in the order that they saw it in.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use waypost_client::{MessageId, Name, Outcome};

/// A message as its sender knows it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Message {
    /// The sender.
    pub from: Name,
    /// The recipient.
    pub to: Name,
    /// Counts the sender's messages to that recipient.
    pub number: u64,
}

/// One observation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    /// An attempt to send has ended. A message with a key may have several.
    Sent(Message, Outcome),
    /// A message has reached a receiver.
    Delivered {
        /// Its sender's name for it.
        message: Message,
        /// The relay's.
        id: MessageId,
        /// Counts the recipient's receivers.
        receiver: u64,
        /// Its mark.
        redelivered: bool,
    },
    /// The relay has confirmed an acknowledgement.
    Confirmed(MessageId),
    /// The nemesis has struck.
    Fault(String),
}

/// Clones share it.
#[derive(Debug, Clone, Default)]
pub struct History(Arc<Mutex<Vec<Entry>>>);

impl History {
    pub(super) fn record(&self, entry: Entry) {
        if let Entry::Fault(fault) = &entry {
            tracing::info!("nemesis: {fault}");
        }
        self.0.lock().push(entry);
    }

    /// All of it so far.
    pub fn entries(&self) -> Vec<Entry> {
        self.0.lock().clone()
    }

    /// How much there was of each kind.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for entry in self.0.lock().iter() {
            *match entry {
                Entry::Sent(_, Outcome::Stored(_) | Outcome::Duplicate(_)) => &mut totals.stored,
                Entry::Sent(_, Outcome::Refused(_)) => &mut totals.refused,
                Entry::Sent(_, Outcome::Unknown) => &mut totals.unknown,
                Entry::Delivered { redelivered: true, .. } => &mut totals.redelivered,
                Entry::Fault(_) => &mut totals.faults,
                _ => continue,
            } += 1;
        }
        totals
    }
}

/// The size of a history.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    /// Attempts that ended as stored or duplicate.
    pub stored: u64,
    refused: u64,
    unknown: u64,
    redelivered: u64,
    faults: u64,
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stored, refused, unknown, redelivered, faults } = self;
        write!(
            f,
            "{faults} faults, {stored} stored, {refused} refused, {unknown} unknown, {redelivered} redelivered"
        )
    }
}
