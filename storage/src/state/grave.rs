//! Dead letters. Their bodies stay in their pages; a grave says how they died.

use std::ops::{ControlFlow, Range};

use serde::{Deserialize, Serialize};
use waypost_transport::{
    Lane, Name, Seq, Seqs, Timestamp,
    dead::{Death, Reason},
    timing::Schedule,
};

use super::{
    Applied, Slice, State, StoredRun,
    ending::Cause,
    page::Shift,
    rows::{Key, Row, Table},
};
use crate::{Error, log::Location};

const GRAVES_PER_STEP: usize = 512;

/// Keyed by outbox and last place.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Grave {
    seqs: Range<Seq>,
    death: Death,
}

impl Row for Grave {
    const TABLE: Table = Table::Graves;
}

/// Consecutive dead letters of one run and one grave.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remains {
    /// Their places.
    pub seqs: Range<Seq>,
    /// How they died.
    pub death: Death,
    /// Their lane and run, unless they never had a body.
    pub run: Option<(Lane, StoredRun)>,
}

fn overlap(a: &Range<Seq>, b: &Range<Seq>) -> Range<Seq> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl State {
    fn graves(&self, name: &Name, span: Range<Seq>) -> impl Iterator<Item = Result<Grave, Error>> {
        let found = self.rows.scan(Key::<Grave>::of(name), Key::of(name).number(span.start));
        let graves = found.map(|found| found.map(|(_, grave)| grave.into_owned()));
        graves.take_while(move |grave| !matches!(grave, Ok(grave) if overlap(&grave.seqs, &span).is_empty()))
    }

    pub(super) fn dig(&mut self, name: &Name, seqs: Range<Seq>, death: Death) {
        if !seqs.is_empty() {
            self.rows.put(Key::of(name).number(seqs.end - 1), Grave { seqs, death });
        }
    }

    /// How a message died, if it is a dead letter.
    pub fn death_of(&self, name: &Name, seq: Seq) -> Result<Option<Death>, Error> {
        Ok(self.graves(name, seq..seq.saturating_add(1)).next().transpose()?.map(|grave| grave.death))
    }

    /// The first `most` outboxes after `after` that have dead letters.
    pub fn outboxes_with_dead(&self, after: Option<&Name>, most: usize) -> Result<Vec<Name>, Error> {
        let mut names = Vec::new();
        while names.len() < most {
            let from = names.last().or(after).map_or(Key::table(), |name| Key::of(name).number(Seq::MAX));
            let Some((key, _)) = self.rows.first(&Key::<Grave>::table(), from)? else { break };
            names.push(key.name_at(0)?);
        }
        Ok(names)
    }

    /// Shows `visit` the dead letters in `span`, in order, until it breaks.
    pub fn visit_dead(
        &self,
        name: &Name,
        span: Range<Seq>,
        mut visit: impl FnMut(Remains) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        for grave in self.graves(name, span.clone()) {
            let Grave { seqs, death } = grave?;
            let seqs = overlap(&seqs, &span);
            let mut parts = Vec::new();
            for lane in Lane::BOTH {
                self.visit_pages(name, lane, seqs.start, |page| {
                    let found = page.dead_slices(seqs.clone());
                    parts.extend(found.map(|Slice { run, seqs }| (seqs, Some((lane, run)))));
                    if page.span().end < seqs.end {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                })?;
            }
            if parts.is_empty() {
                parts.push((seqs, None));
            }
            parts.sort_by_key(|(seqs, _)| seqs.start);
            let mut all = parts.into_iter().map(|(seqs, run)| Remains { seqs, death: death.clone(), run });
            if all.try_for_each(&mut visit).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Makes dead letters of messages whatever their recipient is doing with them, and returns
    /// those that were live.
    pub(super) fn withdraw(
        &mut self,
        name: &Name,
        seqs: &Seqs,
        reason: &Reason,
        at: Timestamp,
    ) -> Result<Seqs, Error> {
        self.revoke_leases(name, seqs)?;
        self.bury(name, seqs, reason, "", at)
    }

    /// Makes dead letters of messages that nobody has a lease on, and returns those that were live.
    pub(super) fn bury(
        &mut self,
        name: &Name,
        seqs: &Seqs,
        reason: &Reason,
        detail: &str,
        at: Timestamp,
    ) -> Result<Seqs, Error> {
        if seqs.is_empty() {
            return Ok(Seqs::default());
        }
        let freed = self.shift(name, seqs, Shift::Bury)?;
        let buried: Seqs = freed.iter().flat_map(|freed| freed.seqs.iter().cloned()).collect();
        let death = |attempts| Death { reason: reason.clone(), detail: detail.into(), attempts, at };
        let mut untried = buried.clone();
        for (seq, setback) in freed.iter().flat_map(|freed| &freed.setbacks) {
            untried.remove(*seq..seq + 1);
            self.dig(name, *seq..seq + 1, death(setback.attempts));
        }
        untried.iter().for_each(|seqs| self.dig(name, seqs.clone(), death(0)));
        let cause = if *reason == Reason::Expired { Cause::Expired } else { Cause::Dead };
        buried.iter().for_each(|seqs| self.record_ending(name, seqs.clone(), cause, at));
        Ok(buried)
    }

    /// Notes that a member never got these messages of a channel. The dead letter takes a place of its own.
    pub(super) fn record_missed(
        &mut self,
        name: &Name,
        channel: &Name,
        missed: Range<Seq>,
        at: Timestamp,
    ) -> Result<(), Error> {
        let outbox = self.outbox_mut(name)?;
        outbox.last_seq += 1;
        outbox.lanes[Lane::Normal as usize].dead.count += 1;
        let (seq, reason) = (outbox.last_seq, Reason::Missed(channel.clone(), missed));
        self.dig(name, seq..seq + 1, Death { reason, detail: String::new(), attempts: 0, at });
        Ok(())
    }

    /// Discards a step's worth of the dead letters in `span`. Returns how many, and the places that remain.
    pub(super) fn clear(&mut self, name: &Name, span: Range<Seq>) -> Result<(u64, Range<Seq>), Error> {
        let span = overlap(&span, &(0..self.outbox_row(name)?.last_seq + 1));
        let graves: Vec<_> =
            self.graves(name, span.clone()).take(GRAVES_PER_STEP).collect::<Result<_, _>>()?;
        let next = graves.get(GRAVES_PER_STEP - 1).map_or(span.end, |last| last.seqs.end.min(span.end));
        let mut cleared = Seqs::default();
        for Grave { seqs, death } in graves {
            if matches!(death.reason, Reason::Missed(..)) {
                self.outbox_mut(name)?.lanes[Lane::Normal as usize].dead.count -= 1;
            }
            let gone = overlap(&seqs, &span);
            self.rows.remove(Key::<Grave>::of(name).number(seqs.end - 1));
            self.dig(name, seqs.start..gone.start, death.clone());
            self.dig(name, gone.end..seqs.end, death);
            cleared.insert(gone);
        }
        self.shift(name, &cleared, Shift::Clear)?;
        Ok((cleared.count(), next..span.end))
    }

    /// As [`State::clear`], to the end of the span.
    pub(super) fn clear_all(&mut self, name: &Name, mut rest: Range<Seq>) -> Result<(), Error> {
        while !rest.is_empty() {
            (_, rest) = self.clear(name, rest)?;
        }
        Ok(())
    }

    /// Trades dead letters of one run and one grave for a new run, unless any has gone meanwhile.
    pub(super) fn revive(
        &mut self,
        name: &Name,
        seqs: &Range<Seq>,
        body: Location,
        at: Timestamp,
    ) -> Result<Applied, Error> {
        let mut found = None;
        self.visit_dead(name, seqs.clone(), |remains| {
            found = remains.run.filter(|_| remains.seqs == *seqs);
            ControlFlow::Break(())
        })?;
        let Some((lane, old)) = found else { return Ok(Applied::Revived(0)) };
        let (count, _) = self.clear(name, seqs.clone())?;
        let outbox = self.outbox_mut(name)?;
        let first = outbox.last_seq + 1;
        outbox.last_seq += count;
        let run =
            StoredRun { first, count: count as u32, sent_at: at, schedule: Schedule::default(), body, ..old };
        self.enqueue(name, lane, run, &(first..first + count).into())?;
        Ok(Applied::Revived(count))
    }
}
