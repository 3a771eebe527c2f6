//! Word of whether a result was written out in full.

use std::sync::Arc;

use tokio::sync::watch;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fate {
    Pending,
    Written,
    Lost,
}

/// Travels with a result. Dropped unsigned, it says that the result was lost.
pub(super) struct Receipt(Proof);

/// Kept by whoever must know.
#[derive(Clone)]
pub(super) struct Proof(Arc<watch::Sender<Fate>>);

impl Receipt {
    pub(super) fn new() -> Self {
        Self(Proof(Arc::new(watch::Sender::new(Fate::Pending))))
    }

    pub(super) fn proof(&self) -> Proof {
        self.0.clone()
    }

    pub(super) fn sign(self) {
        self.decide(Fate::Written);
    }

    fn decide(&self, outcome: Fate) {
        self.0.0.send_modify(|fate| {
            if *fate == Fate::Pending {
                *fate = outcome;
            }
        });
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.decide(Fate::Lost);
    }
}

impl Proof {
    /// A host that cancels a call ignores its result, even one that was already on its way.
    pub(super) fn void(&self) {
        self.0.send_replace(Fate::Lost);
    }

    pub(super) fn is_written(&self) -> bool {
        *self.0.borrow() == Fate::Written
    }

    pub(super) async fn decided(&self) {
        self.0.subscribe().wait_for(|fate| *fate != Fate::Pending).await.ok();
    }
}
