//! What stands at the front of an outbox.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use waypost_storage::{
    Error,
    state::{Slice, State, Waiting, Whereabouts},
};
use waypost_transport::{Lane, Name, Seq, Timestamp};

/// Applying waits while these are looked at.
const MOST_SLICES: usize = 2048;

/// The first messages of the normal lane, sorted by what they wait for.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Front {
    /// Whether there are more behind them, so that the counts are only the least.
    pub(super) is_partial: bool,
    /// Those that could be delivered, or are in an ack window. Leased jobs are left out.
    pub(super) ready: u64,
    pub(super) delayed: u64,
    /// Those that the peer's attention holds, and the channel of the first.
    pub(super) held: u64,
    pub(super) held_from: Option<Name>,
    /// The first of the delayed to be due.
    pub(super) next_due: Option<(Timestamp, Seq)>,
    /// One at the front that has failed, and how often.
    pub(super) failing: Option<(Seq, u32)>,
}

impl Front {
    /// Also returns the first slice that is ready.
    pub(super) fn of(state: &State, name: &Name, now: Timestamp) -> Result<(Self, Option<Slice>), Error> {
        let (mut front, mut first, mut seen) = (Self::default(), None, 0);
        let focusing = state.focusing(name)?;
        state.visit_waiting(name, Lane::Normal, 0, |Waiting { slice, setback }| {
            seen += 1;
            if seen > MOST_SLICES {
                front.is_partial = true;
                return ControlFlow::Break(());
            }
            let count = slice.seqs.end - slice.seqs.start;
            let due = slice.run.schedule.due.max(setback.map(|setback| setback.not_before));
            if let Some(setback) = setback.filter(|setback| setback.attempts > 0 && setback.not_before > now)
            {
                front.failing.get_or_insert((slice.seqs.start, setback.attempts));
            } else if let Some(due) = due.filter(|due| *due > now) {
                front.delayed += count;
                front.next_due = front.next_due.into_iter().chain([(due, slice.seqs.start)]).min();
            } else if let Some(via) = slice.run.via.as_ref().filter(|via| focusing.holds(Some(via)).is_some())
            {
                front.held += count;
                front.held_from.get_or_insert_with(|| via.channel.clone());
            } else {
                front.ready += count;
                first.get_or_insert(slice);
            }
            ControlFlow::Continue(())
        })?;
        if let Some(Slice { seqs, .. }) = &first
            && let Whereabouts::Live(_, _, Some(setback)) = state.whereabouts(name, seqs.start)?
        {
            front.failing =
                front.failing.or((setback.attempts > 0).then_some((seqs.start, setback.attempts)));
        }
        Ok((front, first))
    }

    /// One of its counts, in words.
    pub(super) fn count(&self, count: u64) -> String {
        if self.is_partial { format!("at least {count}") } else { count.to_string() }
    }
}
