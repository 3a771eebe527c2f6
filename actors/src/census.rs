//! The actors that are running. ractor's own registry is process-wide, and a process may hold
//! several nodes.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use ractor::{ActorCell, ActorId, ActorStatus};

/// A running actor of a node.
#[derive(Debug, Clone)]
pub struct ActorHandle {
    path: String,
    cell: ActorCell,
}

impl ActorHandle {
    /// Its name in the tree, such as `outbox/bob`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Ends it at once, as a crash would, and waits until it has gone.
    pub async fn kill(&self) {
        self.cell.kill_and_wait(None).await.ok();
    }
}

#[derive(Clone, Default)]
pub(crate) struct Census(Arc<Mutex<HashMap<ActorId, ActorHandle>>>);

/// An actor's entry, removed on drop.
pub(crate) struct Listing(Census, ActorId);

impl Census {
    pub(crate) fn list(&self, path: String, cell: ActorCell) -> Listing {
        let id = cell.get_id();
        self.0.lock().insert(id, ActorHandle { path, cell });
        Listing(self.clone(), id)
    }

    pub(crate) fn actors(&self) -> Vec<ActorHandle> {
        let mut actors: Vec<_> = self.0.lock().values().cloned().collect();
        // The entry of one that was killed lasts until its supervisor has dealt with that.
        actors.retain(|actor| actor.cell.get_status() == ActorStatus::Running);
        actors.sort_by(|a, b| a.path.cmp(&b.path));
        actors
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}
