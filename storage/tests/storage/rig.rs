//! A store on a disk in memory, with sled in a temporary directory.

use std::{ops::Deref, sync::Arc, time::Duration};

use bytes::Bytes;
use tempfile::TempDir;
use waypost_storage::{
    Error,
    disk::MemoryDisk,
    log::{Body, LogOptions, Report},
    state::{Applied, Command, Proposal},
    store::{GroupId, Store, StoreOptions},
};

/// The commands of one log entry.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) group: GroupId,
    pub(crate) commands: Vec<Command>,
    pub(crate) bodies: Vec<Bytes>,
}

pub(crate) struct Rig {
    store: Store,
    pub(crate) report: Report,
    _index: TempDir,
}

impl Deref for Rig {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Rig {
    pub(crate) async fn open(disk: &MemoryDisk, segment_bytes: u32, create: bool) -> Result<Self, Error> {
        let index = TempDir::new().unwrap();
        let options = StoreOptions {
            disk: Arc::new(disk.clone()),
            index_dir: index.path().join("index"),
            node_id: 1.into(),
            founds: true,
            network: None,
            election_timeout: Duration::from_millis(600),
            log: LogOptions { segment_bytes, cache_bytes: 0, create, progress: Default::default() },
            checkpoint_bytes: 4 * u64::from(segment_bytes),
            index_cache_bytes: 1 << 20,
        };
        let opened = tokio::time::timeout(Duration::from_secs(120), Store::open(options)).await;
        let (store, report) = opened.expect("the store hangs as it opens")?;
        Ok(Self { store, report, _index: index })
    }

    /// A sweep is repeated until it has been round.
    pub(crate) async fn run(&self, step: &Step) -> Result<Vec<Applied>, Error> {
        loop {
            let bodies = step.bodies.iter().cloned().map(Body::from).collect();
            let proposal = Proposal::new(step.commands.clone(), bodies);
            let results = self.group(step.group).propose(proposal).await?.await?;
            if results != [Applied::Swept(false)] {
                return Ok(results);
            }
        }
    }

    /// One round of the keeper's work. It needs the paused clock, on which a sleep ends only when
    /// all else is at rest: by then Raft has let go of its entries.
    pub(crate) async fn tidy(&self) -> Result<(), Error> {
        self.checkpoint().await?;
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.reclaim(false).await
    }
}
