//! Jobs that are at hand with their records, to be shared out among workers.

use std::collections::VecDeque;

use bytes::Bytes;
use waypost_storage::state::Waiting;
use waypost_transport::{Load, message, queue::JobRun};

use crate::outbox::{
    desk::Desk,
    fetch::{PARCEL, join},
};

#[derive(Default)]
pub(super) struct Stock(VecDeque<(Waiting, Bytes)>);

impl Stock {
    pub(super) fn push(&mut self, waiting: Waiting, records: Bytes) {
        self.0.push_back((waiting, records));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How much of each leading slice makes one reply of `most` jobs at most.
    pub(super) fn measure(&self, most: u64) -> Vec<Load> {
        let (mut room, mut parts) = (Load::new(most, PARCEL.bytes), Vec::new());
        for (_, records) in self.0.iter().take(PARCEL.count as usize) {
            let fit = if parts.is_empty() { message::prefix_or_first } else { message::prefix };
            let part = fit(records, room);
            room = room.left_after(part);
            parts.extend((part.count > 0).then_some(part));
            if part.bytes < records.len() as u64 {
                break;
            }
        }
        parts
    }

    /// Takes what [`Stock::measure`] measured.
    pub(super) fn take(&mut self, desk: &Desk, parts: &[Load]) -> (Vec<JobRun>, Bytes) {
        let (mut runs, mut payload) = (Vec::new(), Vec::new());
        for (part, (Waiting { slice, setback }, records)) in parts.iter().zip(&mut self.0) {
            let seqs = slice.seqs.start..slice.seqs.start + part.count;
            slice.seqs.start = seqs.end;
            if seqs.end == slice.run.seqs().end {
                desk.site.store.log().forget(slice.run.body);
            }
            let failures = setback.map(|setback| setback.attempts);
            runs.push(JobRun { seqs, from: slice.run.from.clone(), sent_at: slice.run.sent_at, failures });
            payload.push(records.split_to(part.bytes as usize));
        }
        while self.0.pop_front_if(|(_, records)| records.is_empty()).is_some() {}
        (runs, join(payload))
    }
}
