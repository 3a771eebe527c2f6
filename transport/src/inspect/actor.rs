//! Actors, as the tree and a close look show them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Load, Timestamp};

/// One line of a node's supervision tree.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ActorRow {
    /// Such as `outbox/bob`.
    pub path: String,
    /// 0 for a child of the root.
    pub depth: usize,
    /// False for an outbox that holds messages and needs no actor now.
    pub running: bool,
    /// Letters that it has yet to handle.
    pub mailbox: u64,
    /// What is used of the budget that bounds its work, and the limit.
    pub budget: Option<(Load, Load)>,
    /// For how long it has been in one handler or waited for one write, if that is over a second.
    pub stuck: Option<Duration>,
    /// Its last failure.
    pub failure: Option<Failure>,
    /// Its children that have no line of their own.
    pub unlisted: Family,
}

/// Actors, summed up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Family {
    /// How many run.
    pub running: u64,
    /// The letters in their mailboxes.
    pub mailbox: u64,
    /// Outboxes that hold messages, running or not.
    pub backlogged: u64,
}

/// How the actors at a path have failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// How often, since the node started.
    pub count: u64,
    /// When the last did.
    pub at: Timestamp,
    /// Why.
    pub cause: String,
}

/// One actor's state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Portrait {
    /// Such as `session/bob`.
    pub path: String,
    /// What is known of it.
    pub facts: Vec<Fact>,
}

/// A value under a stable name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fact(pub String, pub Value);

impl Fact {
    /// Names a value.
    pub fn new(name: &str, value: impl Into<Value>) -> Self {
        Self(name.into(), value.into())
    }
}

/// A value that knows its unit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Value {
    /// There is none.
    Absent,
    /// Yes or no.
    Flag(bool),
    /// A number.
    Count(u64),
    /// A size.
    Bytes(u64),
    /// A length of time.
    Span(Duration),
    /// A moment.
    Time(Timestamp),
    /// Messages and their bytes.
    Load(Load),
    /// What is used, and the limit.
    Usage((Load, Load)),
    /// Words, which may be a peer's.
    Text(String),
}

macro_rules! values {
    ($($variant:ident($from:ty)),+) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value)
            }
        }
    )+};
}

values!(
    Flag(bool),
    Count(u64),
    Span(Duration),
    Time(Timestamp),
    Load(Load),
    Usage((Load, Load)),
    Text(String)
);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}
