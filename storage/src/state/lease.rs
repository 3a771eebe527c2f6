//! Which worker has which job. When a lease runs out is its queue's business, on its own clock.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    ops::{ControlFlow, Range},
};

use serde::{Deserialize, Serialize};
use waypost_transport::{Kind, Lane, Name, Seq, Seqs, call::CallId, frame::Incarnation};

use super::{
    Applied, Ruling, Setback, Slice, State,
    page::Page,
    rows::{Key, Row, Table},
};
use crate::Error;

/// A lease on some jobs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The peer that has it.
    pub worker: Name,
    /// The run of the client that asked, and its request.
    pub request: (Incarnation, CallId),
    /// Whether it outlives that client's connection.
    pub detached: bool,
    /// The jobs that it still covers.
    pub seqs: Seqs,
}

/// All of one queue's leases.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Leases {
    last_token: u64,
    by_token: BTreeMap<u64, Lease>,
    /// The jobs of them all.
    leased: Seqs,
}

impl Row for Leases {
    const TABLE: Table = Table::Leases;
}

impl Leases {
    /// Each with its token.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &Lease)> {
        self.by_token.iter().map(|(token, lease)| (*token, lease))
    }
}

/// Consecutive live messages that nobody has a lease on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Waiting {
    /// The messages.
    pub slice: Slice,
    /// Given for a queue's jobs only. A peer's receiver backs off by itself, which keeps the order.
    pub setback: Option<Setback>,
}

/// Cuts live jobs where their setbacks differ.
fn by_setback(page: &Page, seqs: Range<Seq>) -> impl Iterator<Item = (Range<Seq>, Option<Setback>)> {
    let (mut first, end) = (seqs.start, seqs.end);
    std::iter::from_fn(move || {
        let (next, setback) = match page.setbacks.range(first..end).next() {
            _ if first == end => return None,
            Some((seq, setback)) if *seq == first => (first + 1, Some(*setback)),
            Some((seq, _)) => (*seq, None),
            None => (end, None),
        };
        Some((std::mem::replace(&mut first, next)..next, setback))
    })
}

impl State {
    /// A queue's leases.
    pub fn leases(&self, name: &Name) -> Result<Cow<'_, Leases>, Error> {
        Ok(self.rows.get(&Key::of(name))?.unwrap_or_default())
    }

    /// The queues that have leases out.
    pub fn queues_with_leases(&self) -> Result<Vec<Name>, Error> {
        let mut names = Vec::new();
        for found in self.rows.scan(Key::<Leases>::table(), Key::table()) {
            let (key, leases) = found?;
            names.extend((!leases.by_token.is_empty()).then_some(key.name_at(0)?));
        }
        Ok(names)
    }

    /// As [`State::visit_live`], for what may be handed out.
    pub fn visit_waiting(
        &self,
        name: &Name,
        lane: Lane,
        from: Seq,
        mut visit: impl FnMut(Waiting) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        if name.kind() != Kind::Queue {
            return self.visit_live(name, lane, from, |slice| visit(Waiting { slice, setback: None }));
        }
        let leases = self.leases(name)?;
        self.visit_live_in_pages(name, lane, from, |page, Slice { run, seqs }| {
            let mut parts = leases.leased.gaps(&seqs).flat_map(|free| by_setback(page, free));
            parts.try_for_each(|(seqs, setback)| {
                visit(Waiting { slice: Slice { run: run.clone(), seqs }, setback })
            })
        })
    }

    /// Grants a lease if all its jobs are still waiting.
    pub(super) fn lease(&mut self, name: &Name, lane: Lane, lease: &Lease) -> Result<Applied, Error> {
        for seqs in lease.seqs.iter() {
            let mut reached = seqs.start;
            self.visit_waiting(name, lane, reached, |Waiting { slice, .. }| {
                let adjoins = slice.seqs.start == reached;
                reached = if adjoins { slice.seqs.end } else { reached };
                if adjoins && reached < seqs.end { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            if reached < seqs.end {
                return Ok(Applied::Leased(None));
            }
        }
        let leases: &mut Leases = self.rows.entry(&Key::of(name))?;
        leases.last_token += 1;
        leases.leased.add(&lease.seqs);
        leases.by_token.insert(leases.last_token, lease.clone());
        Ok(Applied::Leased(Some(leases.last_token)))
    }

    /// Applies a verdict to those of its jobs that `worker` has under the lease that the ruling's mark names.
    pub(super) fn end_lease(
        &mut self,
        name: &Name,
        worker: &Name,
        ruling: &Ruling,
    ) -> Result<Applied, Error> {
        let (leases, mut released): (&mut Leases, _) = (self.rows.entry(&Key::of(name))?, Seqs::default());
        if let Some(lease) = leases.by_token.get_mut(&ruling.mark).filter(|lease| lease.worker == *worker) {
            released = ruling.seqs.iter().flat_map(|asked| lease.seqs.within(asked.clone())).collect();
            lease.seqs.subtract(&released);
            leases.leased.subtract(&released);
            if lease.seqs.is_empty() {
                leases.by_token.remove(&ruling.mark);
            }
        }
        let ended = self.rule(name, &released, ruling)?;
        Ok(Applied::LeaseEnded { released, ended })
    }

    /// Takes jobs that are leaving their queue from whoever has them.
    pub(super) fn revoke_leases(&mut self, name: &Name, seqs: &Seqs) -> Result<(), Error> {
        if name.kind() == Kind::Queue {
            let leases: &mut Leases = self.rows.entry(&Key::of(name))?;
            if seqs.iter().any(|seqs| leases.leased.overlaps(seqs)) {
                leases.leased.subtract(seqs);
                leases.by_token.retain(|_, lease| {
                    lease.seqs.subtract(seqs);
                    !lease.seqs.is_empty()
                });
            }
        }
        Ok(())
    }
}
