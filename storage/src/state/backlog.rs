//! Totals over a shard's outboxes and the worst of them, kept up to date so that no question
//! needs a scan. None of it is replicated.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
    ops::ControlFlow,
};

use waypost_transport::{Lane, Load, Name, Seq, Timestamp, inspect::Backlog};

use super::{OutboxSummary, Slice, State, outbox::Outbox, rows::Key};
use crate::Error;

/// Applying only notes which outboxes changed. They are looked at when somebody asks, or when there
/// are this many, which bounds what a question costs.
const MOST_STALE: usize = 1024;
/// The most delayed batches that are looked past for an older message.
const MOST_DELAYED: usize = 256;

#[derive(Default)]
pub(crate) struct Ledger {
    stale: HashSet<Name>,
    /// The last to become stale. A command changes its outbox several times.
    latest: Option<Name>,
    entries: HashMap<Name, Entry>,
    by_count: BTreeSet<(Reverse<u64>, Name)>,
    by_age: BTreeSet<(Timestamp, Name)>,
    total: Load,
    dead: u64,
}

/// An outbox that holds messages or dead letters.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    backlog: Backlog,
    dead: u64,
    /// Each lane's first live place. Looking on from there skips the pages that were emptied.
    first: [Seq; 2],
}

impl Ledger {
    pub(super) fn touch(&mut self, name: &Name) {
        if self.latest.as_ref() != Some(name) {
            self.stale.insert(self.latest.insert(name.clone()).clone());
        }
    }

    pub(super) fn set(&mut self, name: Name, entry: Option<Entry>) {
        if let Some(Entry { backlog: Backlog { load, oldest }, dead, .. }) = self.entries.remove(&name) {
            if let Some(oldest) = oldest {
                self.by_count.remove(&(Reverse(load.count), name.clone()));
                self.by_age.remove(&(oldest, name.clone()));
            }
            (self.total, self.dead) = (self.total - load, self.dead - dead);
        }
        if let Some(new @ Entry { backlog: Backlog { load, oldest }, dead, .. }) = entry {
            if let Some(oldest) = oldest {
                self.by_count.insert((Reverse(load.count), name.clone()));
                self.by_age.insert((oldest, name.clone()));
            }
            (self.total, self.dead) = (self.total + load, self.dead + dead);
            self.entries.insert(name, new);
        }
    }
}

/// A shard's outboxes that hold messages.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Backlogs {
    /// How many there are.
    pub outboxes: u64,
    /// What they hold.
    pub total: Backlog,
    /// The dead letters of all outboxes.
    pub dead: u64,
    /// Those with the most messages.
    pub largest: Vec<(Name, Backlog)>,
    /// Those with the oldest.
    pub oldest: Vec<(Name, Backlog)>,
}

impl State {
    /// The totals, and the `most` worst outboxes by each measure.
    pub fn backlogs(&self, most: usize) -> Result<Backlogs, Error> {
        self.update_ledger()?;
        let ledger = self.ledger.borrow();
        let row = |name: &Name| (name.clone(), ledger.entries[name].backlog);
        Ok(Backlogs {
            outboxes: ledger.by_age.len() as u64,
            dead: ledger.dead,
            total: Backlog { load: ledger.total, oldest: ledger.by_age.first().map(|(oldest, _)| *oldest) },
            largest: ledger.by_count.iter().take(most).map(|(_, name)| row(name)).collect(),
            oldest: ledger.by_age.iter().take(most).map(|(_, name)| row(name)).collect(),
        })
    }

    /// What one outbox holds.
    pub fn backlog(&self, name: &Name) -> Result<Backlog, Error> {
        Ok(self.look_up(name)?.map(|entry| entry.backlog).unwrap_or_default())
    }

    /// A lane's first live messages from `from` on.
    pub fn first_live(&self, name: &Name, lane: Lane, from: Seq) -> Result<Option<Slice>, Error> {
        let mut first = None;
        self.visit_live(name, lane, from, |slice| {
            first = Some(slice);
            ControlFlow::Break(())
        })?;
        Ok(first)
    }

    fn look_up(&self, name: &Name) -> Result<Option<Entry>, Error> {
        let OutboxSummary { load, dead, .. } = self.outbox(name)?;
        let mut first = self.ledger.borrow().entries.get(name).map_or([0; 2], |entry| entry.first);
        let mut oldest = None;
        for lane in Lane::BOTH.into_iter().filter(|lane| load[*lane as usize].count > 0) {
            let (first, mut seen) = (&mut first[lane as usize], 0);
            self.visit_live(name, lane, *first, |Slice { run, seqs }| {
                if seen == 0 {
                    *first = seqs.start;
                }
                seen += 1;
                oldest = oldest.into_iter().chain([run.schedule.due.unwrap_or(run.sent_at)]).min();
                let may_hide_older = run.schedule.due.is_some() && seen < MOST_DELAYED;
                if may_hide_older { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
        }
        let entry = Entry {
            backlog: Backlog { load: load[0] + load[1], oldest },
            dead: dead[0].count + dead[1].count,
            first,
        };
        Ok((oldest.is_some() || entry.dead > 0).then_some(entry))
    }

    fn enter(&self, name: Name) -> Result<(), Error> {
        let entry = self.look_up(&name)?;
        self.ledger.borrow_mut().set(name, entry);
        Ok(())
    }

    fn update_ledger(&self) -> Result<(), Error> {
        self.ledger.borrow_mut().latest = None;
        let stale = std::mem::take(&mut self.ledger.borrow_mut().stale);
        stale.into_iter().try_for_each(|name| self.enter(name))
    }

    pub(super) fn bound_ledger(&mut self) -> Result<(), Error> {
        if self.ledger.get_mut().stale.len() < MOST_STALE { Ok(()) } else { self.update_ledger() }
    }

    /// For when the rows have been replaced.
    pub(crate) fn rebuild_ledger(&self) -> Result<(), Error> {
        self.ledger.take();
        self.rows
            .scan(Key::<Outbox>::table(), Key::table())
            .try_for_each(|row| self.enter(row?.0.name_at(0)?))
    }
}
