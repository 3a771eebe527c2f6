//! Backups, and what is done to a home while no node runs on it: restoring, verifying, salvaging.

mod archive;
mod export;
mod salvage;

use std::path::PathBuf;

pub use archive::{Archive, check_backup, restore, write_backup};
pub(crate) use export::{Exports, Step, answer, run};
pub use salvage::{salvage, verify};

use crate::StartError;

/// Why a backup was not written or restored, or a home not salvaged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackupError {
    /// The home is unusable, in use, or no node's.
    #[error(transparent)]
    Home(#[from] StartError),
    /// A file cannot be read or written, or is damaged.
    #[error(transparent)]
    Storage(#[from] waypost_storage::Error),
    /// The path cannot name a backup.
    #[error("{} must name a regular file, in UTF-8", .0.display())]
    NotAFile(PathBuf),
    /// The file is something else.
    #[error("{} is not a Waypost backup", .0.display())]
    NotABackup(PathBuf),
    /// A restore never replaces anything.
    #[error("{} already holds a node's data or a peer's credentials: restore into a new home", .0.display())]
    Occupied(PathBuf),
    /// Other nodes have better copies than a salvage can make.
    #[error(
        "this node is one of a cluster, whose other nodes have the data: start it, and they refill it. \
         If they are lost too, --force salvages it as a cluster of one"
    )]
    NotAlone,
}
