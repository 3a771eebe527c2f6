//! How messages ended. Acknowledgement leaves no trace: it is what remains when a message is
//! neither live nor recorded here.

use std::ops::{ControlFlow, Range};

use serde::{Deserialize, Serialize};
use waypost_transport::{Lane, Name, Seq, Seqs, Timestamp, call::Receipt, inspect::Stage};

use super::{
    Applied, State,
    rows::{Key, Row, Table},
};
use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Cause {
    Purged,
    Blocked,
    Expired,
    Dead,
}

impl Cause {
    fn stage(self) -> Stage {
        match self {
            Self::Purged => Stage::Purged,
            Self::Blocked => Stage::Blocked,
            Self::Expired => Stage::Expired,
            Self::Dead => Stage::Dead,
        }
    }
}

/// Keyed by outbox and last place.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Ending {
    pub(super) seqs: Range<Seq>,
    cause: Cause,
    pub(super) at: Timestamp,
}

impl Row for Ending {
    const TABLE: Table = Table::Endings;
}

/// How some messages stand, as their sender may see it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    /// These are unread, or were blocked, which looks the same.
    Unread(Seqs),
    /// All have ended.
    Ended(Receipt),
}

impl State {
    pub(super) fn record_ending(&mut self, name: &Name, seqs: Range<Seq>, cause: Cause, at: Timestamp) {
        self.tally.count(cause.stage(), seqs.end - seqs.start);
        self.rows.put(Key::of(name).number(seqs.end - 1), Ending { seqs, cause, at });
    }

    pub(super) fn purge(&mut self, name: &Name, at: Timestamp) -> Result<Applied, Error> {
        let end = self.outbox_row(name)?.last_seq + 1;
        let purged: Seqs =
            self.settle(name, &(0..end).into())?.into_iter().flat_map(|freed| freed.seqs).collect();
        self.revoke_leases(name, &purged)?;
        purged.iter().for_each(|seqs| self.record_ending(name, seqs.clone(), Cause::Purged, at));
        Ok(Applied::Purged(purged.count(), end))
    }

    /// How a message that is not live ended, and when if that is recorded.
    pub fn ending_of(&self, name: &Name, seq: Seq) -> Result<(Stage, Option<Timestamp>), Error> {
        let outbox = self.outbox_row(name)?;
        Ok(match self.rows.first(&Key::<Ending>::of(name), Key::of(name).number(seq))? {
            Some((_, ending)) if ending.seqs.contains(&seq) => (ending.cause.stage(), Some(ending.at)),
            _ if seq == 0 || seq > outbox.last_seq => (Stage::Unused, None),
            _ if seq < outbox.forgotten_below => (Stage::Ended, None),
            _ => (super::tally::success(name), None),
        })
    }

    /// Clients may know ids that this copy never heard of. None of those may come to name another message.
    pub(super) fn skip(&mut self, name: &Name, recovery: u64) -> Result<Applied, Error> {
        const STRIDE: Seq = 1_000_000_000_000;
        let outbox = self.outbox_mut(name)?;
        // Nor does it know what was delivered.
        outbox.lanes.iter_mut().for_each(|lane| lane.delivered_below = outbox.last_seq + 1);
        outbox.last_seq = outbox.last_seq.max((recovery - 1) * STRIDE) + STRIDE;
        outbox.forgotten_below = outbox.last_seq + 1;
        Ok(Applied::Done)
    }

    /// How `sender`'s messages stand.
    pub fn standing(&self, name: &Name, sender: &Name, seqs: &Seqs) -> Result<Standing, Error> {
        let Some(span) = seqs.first().zip(seqs.last()).map(|(first, last)| first.start..last.end) else {
            return Ok(Standing::Ended(Receipt::Acknowledged));
        };
        let outbox = self.outbox_row(name)?;
        let (mut unread, mut foreign) = (Seqs::default(), span.start == 0 || span.end > outbox.last_seq + 1);
        for lane in Lane::BOTH {
            self.visit_live(name, lane, span.start, |slice| {
                foreign |= slice.run.from != *sender && seqs.overlaps(&slice.seqs);
                unread.extend(seqs.within(slice.seqs.clone()));
                if foreign || slice.seqs.end >= span.end {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            })?;
        }
        let mut receipt =
            if span.start < outbox.forgotten_below { Receipt::Unknown } else { Receipt::Acknowledged };
        for found in self.rows.scan(Key::<Ending>::of(name), Key::of(name).number(span.start)) {
            let (_, ending) = found?;
            let ended = match ending.cause {
                _ if ending.seqs.start >= span.end => break,
                _ if !seqs.overlaps(&ending.seqs) => continue,
                Cause::Blocked => {
                    unread.extend(seqs.within(ending.seqs.clone()));
                    continue;
                }
                Cause::Purged => Receipt::Purged,
                Cause::Expired => Receipt::Expired,
                Cause::Dead => Receipt::Dead,
            };
            receipt = receipt.max(ended);
        }
        Ok(match (foreign, unread.is_empty()) {
            (true, _) => Standing::Ended(Receipt::Unknown),
            (false, true) => Standing::Ended(receipt),
            (false, false) => Standing::Unread(unread),
        })
    }
}
