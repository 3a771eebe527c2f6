//! Messages whose bodies are lost.

use std::{collections::HashSet, ops::ControlFlow};

use waypost_transport::{Lane, Name, Seq, Seqs, Timestamp, dead::Reason};

use super::{State, StoredRun};
use crate::{Error, log::Location};

/// Messages that one sender had stored in one outbox, one after another, and that cannot be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Loss {
    /// The outbox.
    pub to: Name,
    /// The sender.
    pub from: Name,
    /// The place of the first, unless that is lost too.
    pub first: Option<Seq>,
    /// How many.
    pub count: u64,
    /// When the first and the last were stored.
    pub sent_at: [Timestamp; 2],
}

impl Loss {
    /// Adds it to a list, as part of the last entry if it follows on from that.
    pub(crate) fn add_to(self, losses: &mut Vec<Self>) {
        match losses.last_mut() {
            Some(last)
                if (&last.to, &last.from, last.first.map(|first| first + last.count))
                    == (&self.to, &self.from, self.first) =>
            {
                (last.count, last.sent_at[1]) = (last.count + self.count, self.sent_at[1]);
            }
            _ => losses.push(self),
        }
    }
}

impl State {
    /// The bytes of all bodies that the group keeps.
    pub fn body_bytes(&self) -> u64 {
        self.live.total
    }

    /// Makes dead letters of an outbox's live messages in `lost`, and discards the dead letters
    /// whose bodies were worth keeping. Adds both to `losses`, and returns the bodies that are news.
    pub(crate) fn write_off(
        &mut self,
        name: &Name,
        lost: &HashSet<Location>,
        at: Timestamp,
        losses: &mut Vec<Loss>,
    ) -> Result<Vec<Location>, Error> {
        let (mut live, mut dead, mut bodies) = (Seqs::default(), Seqs::default(), Vec::new());
        let mut note = |run: StoredRun, seqs: std::ops::Range<Seq>, among: &mut Seqs| {
            if lost.contains(&run.body) {
                let (first, count) = (Some(seqs.start), seqs.end - seqs.start);
                Loss { to: name.clone(), from: run.from, first, count, sent_at: [run.sent_at; 2] }
                    .add_to(losses);
                among.insert(seqs);
                bodies.push(run.body);
            }
            ControlFlow::Continue(())
        };
        for lane in Lane::BOTH {
            self.visit_live(name, lane, 0, |slice| note(slice.run, slice.seqs, &mut live))?;
        }
        self.visit_dead(name, 0..Seq::MAX, |remains| match remains.run {
            Some((_, run)) if remains.death.reason != Reason::Damaged => note(run, remains.seqs, &mut dead),
            _ => ControlFlow::Continue(()),
        })?;
        dead.iter().try_for_each(|seqs| self.clear_all(name, seqs.clone()))?;
        self.withdraw(name, &live, &Reason::Damaged, at).map(|_| bodies)
    }
}
