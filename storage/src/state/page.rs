//! Pages: where a stretch of a lane's messages lie in the log, and which of them are still live.

use std::{collections::HashMap, ops::Range};

use serde::{Deserialize, Serialize};
use waypost_transport::{Lane, Load, Name, Seq, Seqs, Timestamp};

use super::{
    State,
    outbox::Outbox,
    rows::{Key, Row, Table, decode},
};
use crate::{Error, log::Location};

/// With these, a page is a few KiB unless its messages are acknowledged in a very ragged order.
const FULL_RUNS: usize = 64;
const FULL_SPAN: Seq = 1 << 16;

/// The messages that one batch brought. Its body is freed when none of them is live.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredRun {
    /// The place of the body's first record.
    pub first: Seq,
    /// The records in the body.
    pub count: u32,
    /// The sender.
    pub from: Name,
    /// When it arrived.
    pub sent_at: Timestamp,
    /// The body.
    pub body: Location,
}

impl StoredRun {
    /// The places of its records.
    pub fn seqs(&self) -> Range<Seq> {
        self.first..self.first + u64::from(self.count)
    }
}

/// Consecutive live messages of one run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slice {
    /// The run.
    pub run: StoredRun,
    /// The messages.
    pub seqs: Range<Seq>,
}

/// What settling took from one run.
pub(super) struct Freed {
    pub(super) from: Name,
    pub(super) seqs: Vec<Range<Seq>>,
    /// Set if nothing of the run is left.
    pub(super) body: Option<Location>,
}

impl Freed {
    pub(super) fn load(&self) -> Load {
        Load::new(
            self.seqs.iter().map(|seqs| seqs.end - seqs.start).sum(),
            self.body.map_or(0, |body| body.len.into()),
        )
    }
}

/// Keyed by outbox, lane and the last place that it held when it was filled.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Page {
    runs: Vec<StoredRun>,
    live: Seqs,
}

impl Row for Page {
    const TABLE: Table = Table::Pages;
}

impl Page {
    pub(super) fn lane_key(name: &Name, lane: Lane) -> Key<Self> {
        Key::of(name).bytes(&[lane as u8])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// From its first run's start to its last run's end.
    pub(super) fn span(&self) -> Range<Seq> {
        self.runs.first().zip(self.runs.last()).map_or(0..0, |(first, last)| first.first..last.seqs().end)
    }

    pub(super) fn is_full(&self) -> bool {
        let span = self.span();
        self.runs.len() >= FULL_RUNS || span.end - span.start >= FULL_SPAN
    }

    pub(super) fn push(&mut self, run: StoredRun, live: &Seqs) {
        self.runs.push(run);
        self.live.add(live);
    }

    /// Its live messages from `from` on.
    pub(super) fn slices(&self, from: Seq) -> impl Iterator<Item = Slice> {
        let runs = &self.runs[self.runs.partition_point(|run| run.seqs().end <= from)..];
        runs.iter().flat_map(move |run| {
            self.live.within(run.first.max(from)..run.seqs().end).map(|seqs| Slice { run: run.clone(), seqs })
        })
    }

    pub(super) fn settle(&mut self, seqs: &Seqs, freed: &mut Vec<Freed>) {
        let live = &mut self.live;
        self.runs.retain(|run| {
            let settled: Vec<_> = seqs.within(run.seqs()).flat_map(|asked| live.within(asked)).collect();
            if settled.is_empty() {
                return true;
            }
            settled.iter().for_each(|seqs| live.remove(seqs.clone()));
            let lives = live.overlaps(&run.seqs());
            freed.push(Freed { from: run.from.clone(), seqs: settled, body: (!lives).then_some(run.body) });
            lives
        });
    }
}

/// The bodies that an encoded row refers to.
pub(crate) fn bodies_in_row(key: &[u8], row: &[u8]) -> Result<Vec<Location>, Error> {
    let pages = match key[0] {
        table if table == Table::Pages as u8 => vec![decode(row)?],
        table if table == Table::Outboxes as u8 => decode::<Outbox>(row)?.lanes.map(|lane| lane.tail).into(),
        _ => Vec::new(),
    };
    Ok(pages.iter().flat_map(|page: &Page| &page.runs).map(|run| run.body).collect())
}

impl State {
    /// Points the runs of one row at the copies of their bodies. The row may have changed or gone
    /// since the copies were made.
    pub(crate) fn relocate(&mut self, key: &[u8], copies: &HashMap<Location, Location>) -> Result<(), Error> {
        let pages = if key[0] == Table::Outboxes as u8 {
            if self.rows.get(&Key::<Outbox>::from_raw(key))?.is_none() {
                return Ok(());
            }
            self.rows
                .entry(&Key::<Outbox>::from_raw(key))?
                .lanes
                .iter_mut()
                .map(|lane| &mut lane.tail)
                .collect()
        } else if self.rows.get(&Key::<Page>::from_raw(key))?.is_some() {
            vec![self.rows.entry(&Key::<Page>::from_raw(key))?]
        } else {
            Vec::new()
        };
        for run in pages.into_iter().flat_map(|page| &mut page.runs) {
            if let Some(&copy) = copies.get(&run.body) {
                self.live.remove(std::mem::replace(&mut run.body, copy));
                self.live.add(copy);
            }
        }
        Ok(())
    }
}
