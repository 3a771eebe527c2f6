//! What an agent has been shown, kept for it because models forget cursors.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::time::timeout;
use waypost_client::{Delivery, Pull, Seq, Seqs};

use super::receipt::Proof;
use crate::cursor::Cursor;

/// The latest batch, and the one that the call for it acknowledged.
const KEPT: usize = 2;
/// A client can answer a result before its writer has noted it as written. One that takes longer
/// than this counts as not written, and its mail comes again.
const WRITING_TIME: Duration = Duration::from_secs(2);
/// Results with orders that await the next call. Those of an older one come again.
const MAX_CARRIERS: usize = 16;

pub(crate) type SharedLedger = Arc<tokio::sync::Mutex<Ledger>>;

struct Batch {
    text: String,
    cursor: Cursor,
    /// Acknowledging these settles their stored twins.
    live: Vec<Delivery>,
    /// `None` once it is acknowledged.
    proof: Option<Proof>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// The latest first.
    batches: VecDeque<Batch>,
    orders: VecDeque<(Seqs, Proof)>,
    /// The batch that a reset found unacknowledged. It must not come back.
    dropped: Option<(Cursor, Proof)>,
    /// The message that is being read in parts, and where its next part begins.
    pub(super) part: Option<(Seq, usize)>,
    /// What the latest read pulled.
    pub(super) pull: Option<Pull>,
}

async fn was_written(proof: &Proof) -> bool {
    timeout(WRITING_TIME, proof.decided()).await.is_ok() && proof.is_written()
}

impl Ledger {
    pub(super) fn note_batch(&mut self, text: &str, cursor: Cursor, live: Vec<Delivery>, proof: &Proof) {
        // One that was not acknowledged is in this one again.
        self.batches.retain(|batch| batch.proof.is_none());
        self.batches.truncate(KEPT - 1);
        self.batches.push_front(Batch { text: text.into(), cursor, live, proof: Some(proof.clone()) });
    }

    pub(super) fn note_orders(&mut self, seqs: Seqs, proof: &Proof) {
        self.orders.truncate(MAX_CARRIERS - 1);
        self.orders.push_front((seqs, proof.clone()));
    }

    /// The text of the batch `back` from the end, counting from 1.
    pub(super) fn repeat(&mut self, back: usize, proof: &Proof) -> Option<String> {
        let batch = self.batches.get_mut(back.checked_sub(1)?)?;
        batch.proof.iter_mut().for_each(|earlier| *earlier = proof.clone());
        Some(batch.text.clone())
    }

    /// Returns the orders of the latest result that carried any, if it was written out.
    pub(super) async fn take_orders(&mut self) -> Seqs {
        if let Some((_, latest)) = self.orders.front() {
            was_written(latest).await;
        }
        let written = self.orders.iter().filter(|(_, proof)| proof.is_written());
        let seqs = written.flat_map(|(seqs, _)| seqs.iter().cloned()).collect();
        self.orders.clear();
        seqs
    }

    /// The cursor of the latest batch, if that was written out and is not yet acknowledged.
    pub(super) async fn written(&self) -> Option<Cursor> {
        let (cursor, proof) = match self.batches.front() {
            Some(batch) => (&batch.cursor, batch.proof.as_ref()?),
            None => self.dropped.as_ref().map(|(cursor, proof)| (cursor, proof))?,
        };
        was_written(proof).await.then(|| cursor.clone())
    }

    pub(super) fn settle(&mut self, cursor: &Cursor) {
        (self.part, self.dropped) = (cursor.part, None);
        for batch in self.batches.iter_mut().filter(|batch| batch.cursor == *cursor) {
            batch.proof = None;
            batch.live.drain(..).for_each(|live| live.ack());
        }
    }

    /// After a reset no batch can be repeated, and a message in parts starts over.
    pub(super) fn reset(&mut self) {
        if let Some(Batch { cursor, proof: Some(proof), .. }) = self.batches.pop_front() {
            self.dropped = Some((Cursor { part: None, ..cursor }, proof));
        }
        (self.batches, self.part) = Default::default();
    }
}
