//! Looking inside a running relay: what an operator asks, and what it is told.

mod actor;
mod diagnosis;
mod feed;
mod summary;

pub use actor::{ActorRow, Fact, Failure, Family, Portrait, Value};
pub use diagnosis::{Cause, Diagnosis, Reason, Stage, Trace, roughly};
pub use feed::{Bookmark, EventKind, Excerpt, Instalment, RelayEvent};
use serde::{Deserialize, Serialize};
pub use summary::{Backlog, Order, OutboxRow, Summary};

use crate::{Name, Seq};

/// A question that changes nothing. The node that the client is connected to finds the answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Inquiry {
    /// The members of the cluster.
    Nodes,
    /// A question for one of them. Asking each apart keeps replies small, and lets none wait for another.
    Of(Name, Probe),
    /// What keeps messages from this address.
    Why(Name),
    /// Where one message is.
    Trace(Name, Seq),
    /// Messages that wait in an outbox.
    Peek(Name, Span),
}

/// Which waiting messages to show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The lowest place.
    pub from: Seq,
    /// How much of the body at that place the asker has already.
    pub offset: u64,
    /// The most messages.
    pub most: u64,
}

/// A question about one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Probe {
    /// Its totals, and this many outboxes.
    Summary(Order, usize),
    /// Its actors, with this many of each family.
    Tree(usize),
    /// The actors at this path.
    Actor(String),
    /// Its events. With a bookmark, the answer waits until there are some.
    Events(Option<Bookmark>),
    /// What it stores for these addresses, or for all. Likewise.
    Watch(Vec<Name>, Option<Bookmark>),
}

/// The answer to an [`Inquiry`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Insight {
    /// The node that knows did not answer in time.
    Silence,
    /// For [`Inquiry::Nodes`].
    Nodes(Vec<Name>),
    /// For [`Probe::Summary`].
    Summary(Box<Summary>),
    /// For [`Probe::Tree`]: each actor follows its supervisor.
    Tree(Vec<ActorRow>),
    /// For [`Probe::Actor`].
    Actors(Vec<Portrait>),
    /// For [`Probe::Events`].
    Events(Instalment<RelayEvent>),
    /// For [`Probe::Watch`].
    Watched(Instalment<Excerpt>),
    /// For [`Inquiry::Why`].
    Diagnosis(Diagnosis),
    /// For [`Inquiry::Trace`].
    Trace(Trace),
    /// For [`Inquiry::Peek`]. Only the last can be cut short, and none means that there are no more.
    Excerpts(Vec<Excerpt>),
    /// The next message cannot be read from the relay's disk.
    Unreadable(Seq),
}
