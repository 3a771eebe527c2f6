//! What can go wrong with a spool.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

/// A failure of a spool or its forwarder.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum SpoolError {
    /// A file cannot be used, is damaged, or is from a later release.
    #[error(transparent)]
    Storage(#[from] waypost_storage::Error),
    /// A spool has one forwarder at a time.
    #[error("another forwarder is already running on {}", .0.display())]
    AlreadyForwarding(PathBuf),
    /// The spool that was opened has been removed, and there is a new one in its place.
    #[error("{} was wiped while in use", .0.display())]
    Wiped(PathBuf),
    /// The forwarder's client cannot start, or has stopped for good.
    #[error(transparent)]
    Client(#[from] crate::Error),
}

impl SpoolError {
    /// Names the file in an error of the operating system.
    pub(super) fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |error| waypost_storage::Error::Io(path.into(), Arc::new(error.into())).into()
    }

    pub(super) fn is_damage(&self) -> bool {
        matches!(self, Self::Storage(waypost_storage::Error::Damaged(_)))
    }
}

/// Why a spool does not take a message. It displays as a stable word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    /// The body or the headers are past the size limit.
    #[error("too_large")]
    TooLarge,
    /// The spool, or the destination's share of it, is full.
    #[error("spool_full")]
    SpoolFull,
    /// The disk would be left with less than the floor.
    #[error("disk_full")]
    DiskFull,
}
