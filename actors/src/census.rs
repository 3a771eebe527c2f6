//! The actors that are running, and how others have failed. ractor's own registry is process-wide,
//! and a process may hold several nodes.

use std::{collections::HashMap, sync::Arc};

use hashlink::LruCache;
use parking_lot::Mutex;
use ractor::{ActorCell, ActorId, ActorStatus};
use waypost_transport::{
    Timestamp,
    inspect::{EventKind, Failure},
};

use crate::inspect::{Card, Observer, Vitals, brief};

/// The paths whose failures are remembered.
const FAILED_PATHS: usize = 1024;

/// A running actor of a node.
#[derive(Clone)]
pub struct ActorHandle(pub(crate) Arc<Entry>);

pub(crate) struct Entry {
    pub(crate) path: String,
    pub(crate) cell: ActorCell,
    pub(crate) parent: ActorCell,
    pub(crate) vitals: Arc<Vitals>,
}

impl ActorHandle {
    /// Its name in the tree, such as `outbox/bob`.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// Ends it at once, as a crash would, and waits until it has gone.
    pub async fn kill(&self) {
        self.0.cell.kill_and_wait(None).await.ok();
    }
}

impl std::fmt::Debug for ActorHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ActorHandle").field(&self.path()).finish()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Census(Arc<Books>);

struct Books {
    running: Mutex<HashMap<ActorId, Arc<Entry>>>,
    failures: Mutex<LruCache<String, Failure>>,
    observer: Arc<Observer>,
}

impl Default for Books {
    fn default() -> Self {
        let (running, observer) = Default::default();
        Self { running, failures: Mutex::new(LruCache::new(FAILED_PATHS)), observer }
    }
}

/// An actor's entry, removed on drop.
pub(crate) struct Listing {
    census: Census,
    entry: Arc<Entry>,
    /// How the actor would have failed if it ended now; `None` once it stops as it should.
    pub(crate) cause: Option<std::borrow::Cow<'static, str>>,
}

impl Census {
    pub(crate) fn list(&self, entry: Entry) -> Listing {
        let entry = Arc::new(entry);
        self.0.running.lock().insert(entry.cell.get_id(), entry.clone());
        Listing { census: self.clone(), entry, cause: Some("it was killed".into()) }
    }

    pub(crate) fn observer(&self) -> &Arc<Observer> {
        &self.0.observer
    }

    /// In no order. Those that wait out a backoff are among them.
    pub(crate) fn entries(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<Arc<Entry>> {
        // The entry of one that was killed lasts until its supervisor has dealt with that.
        let lives = |entry: &Entry| entry.cell.get_status() < ActorStatus::Stopping;
        self.0.running.lock().values().filter(|entry| wanted(entry) && lives(entry)).cloned().collect()
    }

    pub(crate) fn actors(&self) -> Vec<ActorHandle> {
        let mut actors = self.entries(|entry| entry.cell.get_status() == ActorStatus::Running);
        actors.sort_by(|a, b| a.path.cmp(&b.path));
        actors.into_iter().map(ActorHandle).collect()
    }

    pub(crate) fn failures(&self) -> HashMap<String, Failure> {
        self.0.failures.lock().iter().map(|(path, failure)| (path.clone(), failure.clone())).collect()
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let (books, Entry { path, cell, parent, vitals }) = (&self.census.0, &*self.entry);
        books.running.lock().remove(&cell.get_id());
        *vitals.card.lock() = Card::Blank;
        // One that goes with its supervisor has not failed.
        if let Some(cause) = self.cause.take().filter(|_| parent.get_status() < ActorStatus::Stopping) {
            let cause = brief(if vitals.is_busy() { "it panicked; the log has the message" } else { &cause });
            books.observer.meters.failures.inc();
            books.observer.note(EventKind::Failed, path, &cause);
            let mut failures = books.failures.lock();
            let count = failures.get(path).map_or(0, |earlier| earlier.count) + 1;
            failures.insert(path.clone(), Failure { count, at: Timestamp::now(), cause });
        }
    }
}
