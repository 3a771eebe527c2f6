//! What a Waypost node keeps on disk.
//!
//! The [`log`] is the truth: a write is confirmed once it is synced there. With the `store`
//! feature, Raft groups apply the log to the outboxes and the directory, which live in sled and are
//! rebuilt from checkpoints at every start.

pub mod admission;
pub mod disk;
mod error;
pub mod framed;
pub mod log;
#[cfg(feature = "store")]
pub mod state;
#[cfg(feature = "store")]
pub mod store;

pub use error::{Damage, Error};

/// The version of every file that this release writes, and the newest that it opens.
pub const FORMAT: u32 = 1;

/// Runs disk work off the async threads. A panic in it is the caller's.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(Error::Closed),
    }
}
