//! How many messages have ended in each way since the store was opened. It is not replicated.

use std::collections::BTreeMap;

use waypost_transport::{Kind, Name, Seqs, inspect::Stage};

use super::{State, page::Freed};
use crate::Error;

#[derive(Default)]
pub(crate) struct Tally {
    /// Set while an entry that this node proposed is applied. So an ending counts on one node of a
    /// cluster, and not again when the log is replayed.
    pub(crate) is_counting: bool,
    endings: BTreeMap<Stage, u64>,
    copies: u64,
}

/// How a message ends that nothing went wrong with.
pub(super) fn success(outbox: &Name) -> Stage {
    if outbox.kind() == Kind::Channel { Stage::Forwarded } else { Stage::Acknowledged }
}

impl Tally {
    pub(super) fn count_copies(&mut self, copies: u64) {
        self.copies += if self.is_counting { copies } else { 0 };
    }

    pub(super) fn count(&mut self, ending: Stage, messages: u64) {
        if self.is_counting {
            *self.endings.entry(ending).or_default() += messages;
        }
    }
}

impl State {
    /// How many copies of channels' messages this node has stored while it led the shard.
    pub fn copies(&self) -> u64 {
        self.tally.copies
    }

    /// Settles messages that their recipient is done with.
    pub(super) fn acknowledge(&mut self, name: &Name, seqs: &Seqs) -> Result<Vec<Freed>, Error> {
        let freed = self.settle(name, seqs)?;
        let ranges = freed.iter().flat_map(|freed| &freed.seqs);
        self.tally.count(success(name), ranges.map(|seqs| seqs.end - seqs.start).sum());
        Ok(freed)
    }

    /// How many messages this node has seen end in this way while it led the shard.
    pub fn ended(&self, ending: Stage) -> u64 {
        self.tally.endings.get(&ending).copied().unwrap_or(0)
    }
}
