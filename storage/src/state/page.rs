//! Pages: where a stretch of a lane's messages lie in the log, and which of them are live or dead.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use serde::{Deserialize, Serialize};
use waypost_transport::{Lane, Load, Name, Seq, Seqs, Timestamp, channel::Via, timing::Schedule};

use super::{
    Setback, State,
    expiry::Alarm,
    outbox::Outbox,
    rows::{Key, Row, Table, decode},
};
use crate::{Error, log::Location};

/// With these, a page is a few KiB unless its messages end in a very ragged order, or many fail.
const FULL_RUNS: usize = 64;
const FULL_SPAN: Seq = 1 << 16;

/// The messages that one batch brought. Its body is freed when none of them is live or a dead letter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredRun {
    /// The place of the body's first record.
    #[serde(deserialize_with = "crate::bounds::counter")]
    pub first: Seq,
    /// The records in the body.
    pub count: u32,
    /// The sender.
    pub from: Name,
    /// When it arrived.
    pub sent_at: Timestamp,
    /// The body.
    pub body: Location,
    /// When its messages are due, and when they expire.
    pub schedule: Schedule,
    /// The channel that they are copies from.
    pub via: Option<Via>,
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

/// How messages change their standing in a page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shift {
    /// Live ones leave.
    Settle,
    /// Live ones become dead letters.
    Bury,
    /// Dead letters leave.
    Clear,
}

/// What a shift took from one run.
pub(super) struct Freed {
    pub(super) from: Name,
    pub(super) seqs: Vec<Range<Seq>>,
    pub(super) setbacks: Vec<(Seq, Setback)>,
    /// Set if nothing of the run is left.
    pub(super) body: Option<Location>,
    /// What the shifted messages and the run's body counted for before, as live and as dead.
    pub(super) was: [Load; 2],
    /// And what they count for now.
    pub(super) is: [Load; 2],
}

/// Keyed by outbox, lane and the last place that it held when it was filled.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Page {
    runs: Vec<StoredRun>,
    live: Seqs,
    dead: Seqs,
    /// Of live messages.
    pub(super) setbacks: BTreeMap<Seq, Setback>,
    pub(super) alarm: Option<Alarm>,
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

    /// Its dead letters in `span`.
    pub(super) fn dead_slices(&self, span: Range<Seq>) -> impl Iterator<Item = Slice> {
        self.runs.iter().flat_map(move |run| {
            let part = run.first.max(span.start)..run.seqs().end.min(span.end).max(run.first.max(span.start));
            self.dead.within(part).map(|seqs| Slice { run: run.clone(), seqs })
        })
    }

    pub(super) fn live_among(&self, seqs: &Seqs) -> Vec<Range<Seq>> {
        seqs.within(self.span()).flat_map(|asked| self.live.within(asked)).collect()
    }

    pub(super) fn shift(&mut self, seqs: &Seqs, shift: Shift, freed: &mut Vec<Freed>) {
        let Self { runs, live, dead, setbacks, .. } = self;
        runs.retain(|run| {
            let span = run.seqs();
            let source = if shift == Shift::Clear { &*dead } else { &*live };
            let moved: Vec<_> = seqs.within(span.clone()).flat_map(|asked| source.within(asked)).collect();
            if moved.is_empty() {
                return true;
            }
            // A body counts as live for as long as any of its messages is.
            let weigh = |live: &Seqs, dead: &Seqs| {
                let is_live = live.overlaps(&span);
                [is_live, !is_live && dead.overlaps(&span)]
                    .map(|has| Load::new(0, if has { run.body.len.into() } else { 0 }))
            };
            let (mut was, mut lifted, mut count) = (weigh(live, dead), Vec::new(), 0);
            for seqs in &moved {
                count += seqs.end - seqs.start;
                lifted.extend(setbacks.extract_if(seqs.clone(), |_, _| true));
                if shift == Shift::Clear {
                    dead.remove(seqs.clone())
                } else {
                    live.remove(seqs.clone())
                }
                dead.extend((shift == Shift::Bury).then(|| seqs.clone()));
            }
            let mut is = weigh(live, dead);
            let stays = is != [Load::ZERO; 2];
            was[usize::from(shift == Shift::Clear)].count = count;
            is[1].count = if shift == Shift::Bury { count } else { 0 };
            let body = (!stays).then_some(run.body);
            freed.push(Freed { from: run.from.clone(), seqs: moved, setbacks: lifted, body, was, is });
            stays
        });
    }

    /// Returns the live messages that have expired, and sets the alarm for the next.
    pub(super) fn expire(&mut self, now: Timestamp) -> Seqs {
        let alarm = |run: &StoredRun| Some(Alarm { at: run.schedule.expires?, place: run.first });
        self.alarm =
            self.runs.iter().filter_map(alarm).filter(|alarm| alarm.at > now).min_by_key(|alarm| alarm.at);
        let expired = self.runs.iter().filter(|run| run.schedule.has_expired(now));
        expired.flat_map(|run| self.live.within(run.seqs())).collect()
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
