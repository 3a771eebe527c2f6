//! What a Waypost node keeps on disk.
//!
//! The [`log`] is the truth: a write is confirmed once it is synced there. With the `store`
//! feature, Raft groups apply the log to the outboxes and the directory, which live in sled and are
//! rebuilt from checkpoints at every start.

pub mod admission;
mod bounds;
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

/// Runs disk work off the async threads. It goes on to its end if the caller stops waiting.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    joined(tokio::task::spawn_blocking(work).await)
}

/// The outcome of a task. A panic in it is the caller's.
pub fn joined<T, E: From<Error>>(outcome: Result<Result<T, E>, tokio::task::JoinError>) -> Result<T, E> {
    outcome.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Err(Error::Closed.into()),
    })
}
