//! A group's Raft log, kept as records of the commit log.

use std::{collections::BTreeMap, fmt::Debug, io, ops::RangeBounds, sync::Arc};

use openraft::{
    EntryPayload, LogState, OptionalSend, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use serde::{Deserialize, Serialize};
use waypost_transport::{Load, codec};

use super::{
    Core, GroupId,
    raft::{Entry, LogId, Types, Vote},
};
use crate::{
    Error,
    log::{Location, Position},
    state::{Bodies, Proposal},
};

/// The most that goes to a follower in one frame, unless it is one entry: commands, and bytes of bodies.
const PARCEL: Load = Load::new(1024, 1 << 20);

/// A record of the commit log. `E` is an entry or a reference to one.
#[derive(Serialize, Deserialize)]
pub(super) enum Record<E = Entry> {
    Entry(GroupId, E),
    /// The group's entries from this index on are void.
    Truncate(GroupId, u64),
    /// Copies of older bodies. They count only once a checkpoint refers to them.
    Copies,
    /// The group's last entries once more, each after the number of its bodies.
    Moved(GroupId, Vec<(usize, E)>),
}

/// The entries that are not purged. Their bodies stay in the commit log.
#[derive(Default)]
pub(super) struct Entries {
    by_index: BTreeMap<u64, Logged>,
    purged: Option<LogId>,
}

struct Logged {
    commit: Position,
    entry: Entry,
    /// A running count of commands, this entry's included.
    commands: u64,
}

fn proposal(entry: &Entry) -> Option<&Proposal> {
    if let EntryPayload::Normal(proposal) = &entry.payload { Some(proposal) } else { None }
}

impl Entries {
    pub(super) fn after(purged: Option<LogId>) -> Self {
        Self { by_index: BTreeMap::new(), purged }
    }

    pub(super) fn push(&mut self, commit: Position, mut entry: Entry, bodies: Vec<Location>) {
        if let EntryPayload::Normal(proposal) = &mut entry.payload {
            proposal.bodies = Bodies::Logged(bodies.into());
        }
        if self.purged.is_none_or(|purged| entry.log_id.index > purged.index) {
            let before = self.by_index.last_key_value().map_or(0, |(_, last)| last.commands);
            let commands = before + proposal(&entry).map_or(0, |proposal| proposal.commands.len() as u64);
            self.by_index.insert(entry.log_id.index, Logged { commit, entry, commands });
        }
    }

    pub(super) fn truncate(&mut self, from: u64) {
        self.by_index.split_off(&from);
    }

    /// The commit that holds the first entry after `log_id`.
    pub(super) fn commit_after(&self, log_id: Option<LogId>) -> Option<Position> {
        self.by_index
            .range(log_id.map_or(0, |log_id| log_id.index + 1)..)
            .next()
            .map(|(_, logged)| logged.commit)
    }

    /// About how many commands follow the entry `index`, and where they start; `None` if some are purged.
    pub(super) fn backlog_after(&self, index: Option<u64>) -> Option<(u64, Option<Position>)> {
        let mut rest =
            self.by_index.range(index.map_or(0, |index| index.saturating_add(1))..).map(|(_, logged)| logged);
        let first = rest.next();
        let commands = first.zip(rest.next_back()).map_or(0, |(first, last)| last.commands - first.commands);
        (index >= self.purged_index()).then_some((commands, first.map(|first| first.commit)))
    }

    pub(super) fn purged_index(&self) -> Option<u64> {
        self.purged.map(|purged| purged.index)
    }

    pub(super) fn get(&self, log_id: LogId) -> Option<Entry> {
        self.by_index
            .get(&log_id.index)
            .map(|logged| logged.entry.clone())
            .filter(|entry| entry.log_id == log_id)
    }

    pub(super) fn all(&self) -> Vec<Entry> {
        self.by_index.values().map(|logged| logged.entry.clone()).collect()
    }

    /// Each body, with the index of its entry.
    pub(super) fn bodies(&self) -> impl Iterator<Item = (u64, Location)> {
        self.by_index.iter().flat_map(|(index, logged)| {
            proposal(&logged.entry).into_iter().flat_map(Proposal::locations).map(|body| (*index, *body))
        })
    }

    pub(super) fn last(&self) -> Option<LogId> {
        self.by_index.last_key_value().map(|(_, logged)| logged.entry.log_id).or(self.purged)
    }

    /// The first index that is missing before the last, and the commit after the hole.
    pub(super) fn hole(&self) -> Option<(u64, Position)> {
        let expected = self.purged.map_or(0, |purged| purged.index + 1)..;
        let mut entries = self.by_index.iter().zip(expected);
        entries
            .find(|((index, _), expected)| *index != expected)
            .map(|((_, logged), expected)| (expected, logged.commit))
    }
}

#[derive(Clone)]
pub(super) struct RaftLog {
    core: Arc<Core>,
    id: GroupId,
}

impl RaftLog {
    pub(super) fn new(core: Arc<Core>, id: GroupId) -> Self {
        Self { core, id }
    }

    fn entries(&self) -> parking_lot::MutexGuard<'_, Entries> {
        self.core.replica(self.id).entries.lock()
    }

    fn push(&self, entry: Entry) -> Result<(), Error> {
        let (bodies, is_own) = match proposal(&entry).map(|proposal| &proposal.bodies) {
            Some(Bodies::Carried(bodies)) => (bodies.as_slice(), true),
            Some(Bodies::Copied(bodies)) => (bodies.as_slice(), false),
            Some(Bodies::Logged(_)) => unreachable!("an entry is appended with its bodies"),
            None => (&[][..], false),
        };
        let record = codec::encode(&Record::Entry(self.id, &entry));
        // Held across the append, so that a checkpoint sees every entry that is in the log.
        let mut entries = self.entries();
        let appended = self.core.log.append(&record, bodies)?;
        for (location, body) in appended.bodies.iter().zip(bodies).filter(|_| is_own) {
            self.core.log.remember(*location, body.bytes().clone());
        }
        entries.push(appended.commit, entry, appended.bodies);
        Ok(())
    }

    fn noted<T>(&self, outcome: Result<T, Error>) -> io::Result<T> {
        self.core.noted(outcome).map_err(io::Error::other)
    }
}

impl RaftLogReader<Types> for RaftLog {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        let entries = self.entries();
        let from = entries.by_index.range((range.start_bound(), std::ops::Bound::Unbounded));
        Ok(from
            .take_while(|(index, _)| range.contains(index))
            .map(|(_, logged)| logged.entry.clone())
            .collect())
    }

    /// Raft's own limit counts entries, however large.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (entries, mut load, mut batch) = (self.entries(), Load::ZERO, Vec::new());
        for (_, Logged { entry, .. }) in entries.by_index.range(start..end.max(start)) {
            load += proposal(entry).map_or(Load::ZERO, |proposal| {
                let bytes = proposal.locations().iter().map(|body| u64::from(body.len)).sum();
                Load::new(proposal.commands.len() as u64, bytes)
            });
            if !load.fits(PARCEL) && !batch.is_empty() {
                break;
            }
            batch.push(entry.clone());
        }
        Ok(batch)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.core.votes.get(self.id).vote)
    }
}

impl RaftLogStorage<Types> for RaftLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let entries = self.entries();
        Ok(LogState { last_purged_log_id: entries.purged, last_log_id: entries.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let (Self { core, id }, vote) = (self.clone(), *vote);
        // Raft's writes must last in the order they were made.
        self.noted(self.core.log.sync().await)?;
        self.noted(
            crate::blocking(move || {
                core.votes.change(&*core.options.disk, id, |ballot| ballot.vote = Some(vote))
            })
            .await,
        )
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + OptionalSend,
    {
        self.noted(entries.into_iter().try_for_each(|entry| self.push(entry)))?;
        let log = self.clone();
        self.core.log.when_synced(move |outcome| callback.io_completed(log.noted(outcome)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        {
            let mut entries = self.entries();
            self.noted(self.core.log.append(&codec::encode(&Record::<()>::Truncate(self.id, from)), &[]))?;
            entries.truncate(from);
        }
        self.noted(self.core.log.sync().await)
    }

    /// Needs no record: a start takes everything up to its checkpoint as purged.
    async fn purge(&mut self, log_id: LogId) -> io::Result<()> {
        let mut entries = self.entries();
        entries.by_index = entries.by_index.split_off(&(log_id.index + 1));
        entries.purged = Some(log_id);
        self.core.purged.notify_one();
        Ok(())
    }
}
