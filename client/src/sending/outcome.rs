//! How a send ends.

use std::{
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;
use waypost_transport::frame::Kept;

use crate::{MessageId, Name, Refusal};

/// How a send ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    /// It is synced to the relay's disk.
    Stored(MessageId),
    /// This earlier message has the same key. Nothing more was stored.
    Duplicate(MessageId),
    /// Nothing was kept.
    Refused(Refusal),
    /// No answer came in time, and it may have been stored. Sending it again is safe if it has a key.
    Unknown,
}

/// An [`Outcome`] that is a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NotStored {
    /// Nothing was kept.
    #[error("refused: {0}")]
    Refused(Refusal),
    /// It may or may not have been stored.
    #[error("the outcome is unknown")]
    Unknown,
}

impl Outcome {
    /// The id of the stored copy, whichever send stored it.
    pub fn into_result(self) -> Result<MessageId, NotStored> {
        match self {
            Self::Stored(id) | Self::Duplicate(id) => Ok(id),
            Self::Refused(refusal) => Err(NotStored::Refused(refusal)),
            Self::Unknown => Err(NotStored::Unknown),
        }
    }
}

/// The outcomes of messages that were queued together, so that none needs a channel of its own.
#[derive(Debug)]
pub(super) struct Ledger {
    to: Name,
    state: Mutex<Entries>,
}

#[derive(Debug, Default)]
struct Entries {
    /// Ordered by index.
    settled: Vec<(Range<u32>, Result<Kept, NotStored>)>,
    waiting: Vec<Waker>,
}

impl Ledger {
    pub(super) fn new(to: &Name) -> Arc<Self> {
        Arc::new(Self { to: to.clone(), state: Mutex::default() })
    }

    pub(super) fn settle(&self, indexes: Range<u32>, outcome: Result<Kept, NotStored>) {
        let mut state = self.state.lock();
        let place = state.settled.partition_point(|(settled, _)| settled.start < indexes.start);
        state.settled.insert(place, (indexes, outcome));
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.into_iter().for_each(Waker::wake);
    }
}

/// A queued message. It resolves to the [`Outcome`].
#[derive(Debug)]
pub struct Pending {
    pub(super) ledger: Arc<Ledger>,
    pub(super) index: u32,
}

impl Pending {
    pub(super) fn failed(to: &Name, failure: NotStored) -> Self {
        let ledger = Ledger::new(to);
        ledger.settle(0..1, Err(failure));
        Self { ledger, index: 0 }
    }

    /// The outcome, if there is one yet.
    pub fn outcome(&self) -> Option<Outcome> {
        self.look_up(&self.ledger.state.lock())
    }

    fn look_up(&self, state: &Entries) -> Option<Outcome> {
        let place = state.settled.partition_point(|(settled, _)| settled.end <= self.index);
        let (indexes, outcome) =
            state.settled.get(place).filter(|(settled, _)| settled.start <= self.index)?;
        Some(match *outcome {
            Ok(kept) => {
                let id = MessageId {
                    to: self.ledger.to.clone(),
                    seq: kept.seq + u64::from(self.index - indexes.start),
                };
                if kept.duplicate { Outcome::Duplicate(id) } else { Outcome::Stored(id) }
            }
            Err(NotStored::Refused(refusal)) => Outcome::Refused(refusal),
            Err(NotStored::Unknown) => Outcome::Unknown,
        })
    }
}

impl Future for Pending {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Outcome> {
        let mut state = self.ledger.state.lock();
        if let Some(outcome) = self.look_up(&state) {
            return Poll::Ready(outcome);
        }
        if !state.waiting.iter().any(|waiting| waiting.will_wake(cx.waker())) {
            state.waiting.push(cx.waker().clone());
        }
        Poll::Pending
    }
}
