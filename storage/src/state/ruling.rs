//! Verdicts on live messages: attempts, backoff, and the failure that is one too many.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use waypost_transport::{
    Lane, Name, Seq, Seqs, Timestamp,
    dead::{Death, Reason},
    verdict::{Retry, Verdict},
};

use super::{State, StoredRun};
use crate::Error;

/// A verdict as an outbox proposes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ruling {
    /// The messages.
    pub seqs: Seqs,
    /// What their recipient says.
    pub verdict: Verdict,
    /// Names the attempt, so that a verdict that is sent twice counts once.
    pub mark: u64,
    /// The rule in force.
    pub retry: Retry,
    /// The time.
    pub at: Timestamp,
}

/// What is noted of a live message that has been tried.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setback {
    /// How many attempts have failed.
    pub attempts: u32,
    /// When the next may start.
    pub not_before: Timestamp,
    mark: Option<u64>,
}

/// Where one message is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Whereabouts {
    /// In this run of this lane.
    Live(Lane, StoredRun, Option<Setback>),
    /// Among the dead letters.
    Dead(Death),
    /// It has left the outbox, or was never in it.
    Gone,
}

impl State {
    /// Where one message is.
    pub fn whereabouts(&self, name: &Name, seq: Seq) -> Result<Whereabouts, Error> {
        let mut found = None;
        for lane in Lane::BOTH {
            self.visit_pages(name, lane, seq, |page| {
                if let Some(slice) = page.slices(seq).next().filter(|slice| slice.seqs.start == seq) {
                    found = Some(Whereabouts::Live(lane, slice.run, page.setbacks.get(&seq).copied()));
                }
                ControlFlow::Break(())
            })?;
        }
        match found {
            Some(live) => Ok(live),
            None => Ok(self.death_of(name, seq)?.map_or(Whereabouts::Gone, Whereabouts::Dead)),
        }
    }

    /// Applies a ruling to these of its messages, and returns those that are no longer live for it.
    pub(super) fn rule(&mut self, name: &Name, seqs: &Seqs, ruling: &Ruling) -> Result<Seqs, Error> {
        let Ruling { verdict, mark, retry, at, .. } = ruling;
        let (cost, delay, limit, reason, why) = match verdict {
            Verdict::Complete => {
                return Ok(self.acknowledge(name, seqs)?.into_iter().flat_map(|freed| freed.seqs).collect());
            }
            Verdict::Fail { why, delay } => (1, *delay, retry.attempts, Reason::Failed, why.as_str()),
            Verdict::HandBack { delay } => (0, Some(*delay), u32::MAX, Reason::Failed, ""),
            Verdict::Reject { why } => (1, None, 0, Reason::Rejected, why.as_str()),
        };
        let mut spent = Seqs::default();
        for lane in Lane::BOTH {
            self.change_pages(name, lane, seqs, |page| {
                for seq in page.live_among(seqs).into_iter().flatten() {
                    let setback = page.setbacks.entry(seq).or_default();
                    if setback.mark.replace(*mark) != Some(*mark) {
                        setback.attempts += cost;
                        setback.not_before = at.plus(delay.unwrap_or(retry.pause_after(setback.attempts)));
                    }
                    spent.extend((setback.attempts >= limit).then_some(seq..seq + 1));
                }
            })?;
        }
        self.bury(name, &spent, &reason, why, *at)
    }
}
