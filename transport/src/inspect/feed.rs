//! What operators follow as it happens. A reader that falls behind misses some, and is told so.

use serde::{Deserialize, Serialize};

use crate::{Lane, MessageId, Name, Seq, Timestamp, message::Headers, words::words};

/// A place in one node's feed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// Tells the feed from any that the node had before.
    pub feed: u64,
    /// The number of the next item.
    pub next: u64,
}

/// The next items of a feed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Instalment<T> {
    /// In order.
    pub items: Vec<T>,
    /// How many before them were dropped unread. `None` if the feed began anew, so that nobody knows.
    pub missed: Option<u64>,
    /// Where to go on.
    pub bookmark: Bookmark,
}

words! {
    /// What kind of thing happened.
    EventKind {
        /// A peer connected.
        #[default]
        Connected = "connected",
        /// A connection ended.
        Disconnected = "disconnected",
        /// A sender was refused.
        Refused = "refused",
        /// An operator paused a peer or the relay.
        Paused = "paused",
        /// An operator ended a pause.
        Resumed = "resumed",
        /// An operator changed the directory.
        Changed = "changed",
        /// An operator purged an outbox.
        Purged = "purged",
        /// An actor failed.
        Failed = "failed",
        /// The node began to lead a shard or the directory.
        Leading = "leading",
    }
}

/// Something that happened on a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RelayEvent {
    /// When.
    pub at: Timestamp,
    /// What.
    pub kind: EventKind,
    /// To which address or actor.
    pub subject: String,
    /// More about it, which may quote a peer.
    pub detail: String,
}

/// A message as an onlooker sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excerpt {
    /// The outbox.
    pub to: Name,
    /// Its place there.
    pub seq: Seq,
    /// The sender.
    pub from: Name,
    /// The lane.
    pub lane: Lane,
    /// When the relay took it.
    pub sent_at: Timestamp,
    /// Its headers.
    pub headers: Headers,
    /// The size of its whole body.
    pub size: u64,
    /// Its body, or a part of it.
    pub body: Vec<u8>,
}

impl Excerpt {
    /// The message's id.
    pub fn id(&self) -> MessageId {
        MessageId { to: self.to.clone(), seq: self.seq }
    }

    /// Whether it has all of the body.
    pub fn is_whole(&self) -> bool {
        self.body.len() as u64 == self.size
    }
}
