//! A node in numbers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Failure;
use crate::{Load, Name, Timestamp, peer::Flow, words::words};

words! {
    /// Which outboxes come first.
    Order {
        /// Those with the most messages.
        #[default]
        Backlog = "backlog",
        /// Those whose oldest message has waited longest.
        Age = "age",
        /// Those that store and deliver the most.
        Rate = "rate",
    }
}

/// Messages that are stored and have not ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    /// How much.
    pub load: Load,
    /// Since when the oldest waits: its arrival, or the end of its delay, which may be yet to come.
    pub oldest: Option<Timestamp>,
}

impl std::iter::Sum for Backlog {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |all, part| Self {
            load: all.load + part.load,
            oldest: all.oldest.into_iter().chain(part.oldest).min(),
        })
    }
}

/// A node, and the shards that it leads. Counts run from its start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Its release.
    pub version: String,
    /// For how long it has run.
    pub uptime: Duration,
    /// How many shards it leads.
    pub leads: u64,
    /// The shards, and perhaps the directory, for which it can reach no leader.
    pub leaderless: Vec<String>,
    /// What else keeps the cluster from being healthy, as it sees it.
    pub unsettled: Vec<String>,
    /// The pause of the whole relay.
    pub flow: Flow,
    /// Its clients' connections.
    pub connections: u64,
    /// Outboxes that hold messages.
    pub backlogged: u64,
    /// What they hold.
    pub backlog: Backlog,
    /// Dead letters.
    pub dead: u64,
    /// Messages stored.
    pub stored: u64,
    /// Messages acknowledged.
    pub acknowledged: u64,
    /// Batches refused.
    pub refusals: u64,
    /// Free disk, in bytes.
    pub free: u64,
    /// Whether that is too little to take messages, or two thirds of its budget are used, soon after
    /// which the largest outboxes are refused.
    pub is_full: bool,
    /// The path of an actor that is stuck, and for how long.
    pub stuck: Option<(String, Duration)>,
    /// The path of the actor that failed last.
    pub failed: Option<(String, Failure)>,
    /// The first outboxes in the order that was asked for.
    pub outboxes: Vec<OutboxRow>,
}

/// An outbox in numbers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OutboxRow {
    /// Its address.
    pub name: Name,
    /// What it holds.
    pub backlog: Backlog,
    /// The part that receivers have and have not acknowledged, if there are receivers.
    pub unacknowledged: Option<u64>,
    /// Messages stored per second, lately.
    pub incoming: f64,
    /// Messages delivered per second, lately.
    pub outgoing: f64,
}

impl Order {
    /// Puts the first in this order first.
    pub fn sort(self, rows: &mut [OutboxRow]) {
        let age = |row: &OutboxRow| row.backlog.oldest.unwrap_or(Timestamp(u64::MAX));
        rows.sort_by(|a, b| {
            match self {
                Self::Backlog => b.backlog.load.count.cmp(&a.backlog.load.count),
                Self::Age => age(a).cmp(&age(b)),
                Self::Rate => (b.incoming + b.outgoing).total_cmp(&(a.incoming + a.outgoing)),
            }
            .then_with(|| a.name.cmp(&b.name))
        });
    }
}
