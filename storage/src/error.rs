//! What can go wrong on disk.

use std::{io, path::PathBuf, sync::Arc};

use crate::FORMAT;

/// A failure of storage.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The operating system refused.
    #[error("{}: {}", .0.display(), .1)]
    Io(PathBuf, Arc<io::Error>),
    /// Bytes that were synced are not what was written.
    #[error(transparent)]
    Damaged(#[from] Damage),
    /// A later release wrote this file.
    #[error("{} has storage format {}, and this release reads only up to {FORMAT}: run a newer one", .0.display(), .1)]
    NewerFormat(PathBuf, u32),
    /// The index failed. It is rebuilt at the next start.
    #[error("the index failed: {0}")]
    Index(String),
    /// A Raft group stopped.
    #[error("a Raft group stopped: {0}")]
    Raft(String),
    /// The node does not lead the group, or has lost its majority. What it proposed may yet be committed.
    #[error("this node no longer leads the group")]
    Deposed,
    /// A group cannot be copied.
    #[error("cannot copy a group: {0}")]
    Snapshot(String),
    /// The storage was closed.
    #[error("the storage is closed")]
    Closed,
}

impl Error {
    /// Whether it is only for lack of space.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io(_, error) if matches!(error.kind(), StorageFull | QuotaExceeded))
    }
}

/// Where damage was found, and what kind.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged at byte {offset}: {problem}", .file.display())]
pub struct Damage {
    /// The file.
    pub file: PathBuf,
    /// The first byte that may be wrong.
    pub offset: u64,
    /// What is wrong there.
    pub problem: String,
}
