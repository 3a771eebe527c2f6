//! Tests that need the store's insides.

use std::sync::Arc;

use openraft::{
    StorageError,
    testing::log::{StoreBuilder, Suite},
};
use tempfile::TempDir;

use super::{Core, GroupId, StoreOptions, machine::Machine, raft::Types, raft_log::RaftLog};
use crate::{disk::MemoryDisk, log::LogOptions};

async fn fresh_core() -> (TempDir, Arc<Core>) {
    let dir = TempDir::new().unwrap();
    let options = StoreOptions {
        disk: Arc::new(MemoryDisk::default()),
        index_dir: dir.path().join("index"),
        node_id: 0,
        log: LogOptions {
            segment_bytes: 64 << 10,
            cache_bytes: 0,
            create: true,
            progress: Default::default(),
        },
        checkpoint_bytes: 1 << 20,
        index_cache_bytes: 1 << 20,
    };
    (dir, Arc::new(crate::blocking(|| Core::open(options)).await.unwrap().0))
}

struct Fresh;

impl StoreBuilder<Types, RaftLog, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, RaftLog, Machine), StorageError<Types>> {
        let (dir, core) = fresh_core().await;
        Ok((dir, RaftLog::new(core.clone(), GroupId::DIRECTORY), Machine::new(core, GroupId::DIRECTORY)))
    }
}

#[tokio::test]
async fn passes_the_storage_suite_of_openraft() {
    Suite::test_all(Fresh).await.unwrap();
}
