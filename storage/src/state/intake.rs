//! Storing a batch: in order, and each message once.

use waypost_transport::{Name, Seq, Seqs, frame::Kept};

use super::{
    Applied, Intake, Shortfall, State, StoredRun,
    dedup::{KeyBook, Mark, Placed},
    ending::Cause,
};
use crate::{Error, log::Location};

/// Adds one message to a list of spans.
fn keep(kept: &mut Vec<Kept>, seq: Seq, duplicate: bool) {
    match kept.last_mut() {
        Some(last) if last.duplicate == duplicate && last.seq + u64::from(last.count) == seq => {
            last.count += 1
        }
        _ => kept.push(Kept { count: 1, seq, duplicate }),
    }
}

impl State {
    /// The body's records take the next places whether they are new or not, and only the new ones
    /// become live. So a body is never rewritten, at the price of holes in the sequence.
    pub(super) fn take_in(
        &mut self,
        name: &Name,
        intake: &Intake,
        body: Option<Location>,
    ) -> Result<Applied, Error> {
        let mark_key = Mark::key(name, intake);
        let mark = self.rows.get(&mark_key)?;
        if intake.stale && mark.is_none() {
            return Ok(Applied::Stored(Vec::new(), Some(Shortfall::Forgotten)));
        }
        // The sender has settled or given up on all before its oldest.
        let next = mark.as_ref().map_or(0, |mark| mark.next).max(intake.oldest);
        let Some(ahead) = next.checked_sub(intake.first) else {
            return Ok(Applied::Stored(Vec::new(), Some(Shortfall::Gap)));
        };
        let (is_new_mark, repeats) = (mark.is_none(), ahead.min(intake.count.into()));
        let places: Vec<_> =
            (0..repeats).map(|index| mark.as_ref()?.place_of(intake.first + index)).collect();

        let base = self.outbox_row(name)?.last_seq + 1;
        let mut book = KeyBook::new(name, intake);
        let (mut kept, mut fresh, mut shortfall, mut done) = (Vec::new(), Vec::new(), None, 0);
        for index in 0..intake.count as usize {
            let key = intake.keys.get(index);
            let known = key.map(|key| book.place_of(&mut self.rows, key)).transpose()?.flatten();
            match (places.get(index), known) {
                // A resend is told what its first attempt would have been told.
                (Some(place), Some(seq)) => keep(&mut kept, seq, *place != Some(seq)),
                (Some(Some(seq)), None) if key.is_none() => keep(&mut kept, *seq, false),
                (Some(_), None) => shortfall = Some(Shortfall::Forgotten),
                (None, Some(seq)) => keep(&mut kept, seq, true),
                (None, None) if index >= intake.admitted as usize => shortfall = Some(Shortfall::NotAdmitted),
                (None, None) => {
                    let seq = base + index as u64;
                    key.map_or(Ok(()), |key| book.record(&mut self.rows, key, seq))?;
                    keep(&mut kept, seq, false);
                    keep(&mut fresh, seq, false);
                }
            }
            if shortfall.is_some() {
                break;
            }
            done += 1;
        }

        let mut added_rows = book.close(&mut self.rows);
        if done > repeats {
            let batch = Placed { number: next, count: (done - repeats) as u32, seq: base + repeats };
            self.rows.entry(&mark_key)?.advance(intake, batch);
            added_rows += u64::from(is_new_mark);
        }
        if added_rows > 0 {
            self.change_share(name, &intake.from, |share| share.remembered += added_rows)?;
        }
        if let Some(body) = body.filter(|_| !fresh.is_empty()) {
            let live: Seqs = fresh.iter().map(|span| span.seq..span.seq + u64::from(span.count)).collect();
            let run = StoredRun {
                first: base,
                count: intake.admitted,
                from: intake.from.clone(),
                sent_at: intake.at,
                body,
                via: None,
                schedule: intake.schedule,
            };
            self.place(name, intake, run, &live)?;
        }
        Ok(Applied::Stored(kept, shortfall))
    }

    fn place(&mut self, name: &Name, intake: &Intake, run: StoredRun, live: &Seqs) -> Result<(), Error> {
        self.outbox_mut(name)?.last_seq = run.seqs().end - 1;
        if intake.blockable && self.share(name, &intake.from)?.blocked {
            // The mark and the keys have moved as for any message, so no retry gets it delivered.
            self.record_ending(name, run.seqs(), Cause::Blocked, intake.at);
            return self.change_share(name, &intake.from, |share| share.discarded += live.count());
        }
        self.enqueue(name, intake.lane, run, live)
    }
}
