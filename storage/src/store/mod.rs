//! A node's storage: one commit log, and over it a Raft group for the directory and one for each
//! shard of outboxes.

mod answering;
mod aside;
mod caller;
mod checkpoint;
mod compaction;
#[cfg(feature = "testing")]
pub mod decoders;
mod group;
mod index;
mod keeper;
mod machine;
mod membership;
mod mending;
mod moving;
mod network;
mod open;
mod parcel;
mod raft;
mod raft_log;
mod restore;
mod retention;
mod snapshot;
mod space;
mod survey;
mod survival;
mod votes;

use std::{
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use group::Replica;
pub use group::{Edition, Group, GroupId, Ticket};
use keeper::Keeper;
pub use membership::{Move, Role, View};
pub use network::{Network, Track};
use parking_lot::Mutex;
pub use restore::Restoring;
use snapshot::Import;
pub use snapshot::{Export, Part};
pub use space::Space;
pub use survey::{Findings, Survey};
pub use survival::{LostShard, Recovery};
use tokio::sync::{Notify, SetOnce, watch};
use votes::Votes;
use waypost_transport::cluster::NodeId;

use crate::{
    Error,
    disk::Disk,
    log::{Log, LogOptions, Report},
};

/// How a store is opened.
#[derive(Debug, Clone)]
pub struct StoreOptions {
    /// Holds the log, the checkpoints and the votes.
    pub disk: Arc<dyn Disk>,
    /// A directory for sled. Whatever is in it is removed.
    pub index_dir: PathBuf,
    /// This node in every Raft group.
    pub node_id: NodeId,
    /// Whether a group that has no members starts with this node as its only one.
    pub founds: bool,
    /// The way to the other nodes.
    pub network: Option<Arc<dyn Network>>,
    /// A leader that is silent for 1.5 to 2 times this long is replaced.
    pub election_timeout: Duration,
    /// For the log.
    pub log: LogOptions,
    /// Log bytes between checkpoints, which bounds what a start replays.
    pub checkpoint_bytes: u64,
    /// The size of sled's cache.
    pub index_cache_bytes: u64,
}

/// What the groups share.
struct Core {
    options: StoreOptions,
    log: Log,
    /// Indexed by [`GroupId`].
    replicas: Vec<Replica>,
    votes: Votes,
    /// `None` once the store is closed.
    keeper: Mutex<Option<Keeper>>,
    space: Mutex<Option<space::Sample>>,
    /// The bytes of all live bodies.
    live_bytes: AtomicU64,
    /// Commands applied since the last checkpoint.
    commands: AtomicU64,
    /// Notified when a Raft log lets go of entries.
    purged: Notify,
    pins: Mutex<Vec<Weak<retention::Pin>>>,
    edition: watch::Sender<Edition>,
    failure: SetOnce<Error>,
}

impl Core {
    /// Any error of a running store ends it: see [`Store::maintain`].
    fn noted<T>(&self, outcome: Result<T, Error>) -> Result<T, Error> {
        outcome.inspect_err(|error| drop(self.failure.set(error.clone())))
    }
}

/// A handle on a node's storage. Clones share it.
#[derive(Clone)]
pub struct Store {
    core: Arc<Core>,
    groups: Arc<[Group]>,
}

impl Store {
    /// Recovers the store and returns when each group of which this node is the only voter has
    /// applied its log and takes proposals. What the report holds has been logged.
    pub async fn open(options: StoreOptions) -> Result<(Self, Report), Error> {
        let (core, report) = crate::blocking(move || Core::open(options)).await?;
        let core = Arc::new(core);
        core.fit_mender();
        core.announce(GroupId::DIRECTORY, false);
        let starts = GroupId::all().map(|id| Group::start(core.clone(), id));
        let (mut groups, mut failure) = (Vec::new(), None);
        for started in futures_util::future::join_all(starts).await {
            match started {
                Ok(group) => groups.push(group),
                Err(error) => failure = Some(error),
            }
        }
        let store = Self { core, groups: groups.into() };
        match store.core.noted(failure.map_or(Ok(()), Err)) {
            Ok(()) => Ok((store, report)),
            Err(error) => Err(store.close().await.err().unwrap_or(error)),
        }
    }

    /// One Raft group.
    pub fn group(&self, id: GroupId) -> &Group {
        &self.groups[id.index()]
    }

    /// The log, for reading bodies.
    pub fn log(&self) -> &Log {
        &self.core.log
    }

    /// The bytes of all live bodies.
    pub fn live_bytes(&self) -> u64 {
        self.core.live_bytes.load(Relaxed)
    }

    /// Whether it must be closed and opened again.
    pub fn has_failed(&self) -> bool {
        self.core.failure.initialized()
    }

    /// Stops the groups and closes the log; unless the store has failed, after a last checkpoint.
    /// When this returns nothing more is written, and the files may be opened again.
    pub async fn close(&self) -> Result<(), Error> {
        futures_util::future::join_all(self.groups.iter().map(Group::stop)).await;
        let core = self.core.clone();
        crate::blocking(move || {
            if let Some(mut keeper) = core.keeper.lock().take().filter(|_| !core.failure.initialized()) {
                keeper.try_checkpoint(&core)?;
            }
            Ok(())
        })
        .await
        .and(self.core.log.close().await)?;
        self.core.failure.get().cloned().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod golden;
#[cfg(test)]
mod tests;
