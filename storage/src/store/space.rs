//! How much disk there is.

use std::time::Duration;

use tokio::time::Instant;

use super::{Core, Store};
use crate::Error;

/// Asking the file system for every batch would cost more than admitting it.
const FRESH_FOR: Duration = Duration::from_millis(100);

/// The disk as admission sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Space {
    /// Bytes that are free, less what the log has taken on since they were counted.
    pub free: u64,
    /// Bytes that are free or the log's own.
    pub usable: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    space: Space,
    at: Instant,
    appended: u64,
}

impl Core {
    pub(super) fn free_bytes(&self) -> Result<u64, Error> {
        self.options.disk.at("", || self.options.disk.free())
    }

    /// Whether the log must make do with the segments that it has.
    pub(super) fn is_short(&self) -> Result<bool, Error> {
        Ok(self.free_bytes()? <= 4 * u64::from(self.options.log.segment_bytes))
    }

    /// Whether a checkpoint or a vote may not fit.
    pub(super) fn is_full(&self) -> Result<bool, Error> {
        Ok(self.free_bytes()? < u64::from(self.options.log.segment_bytes) / 2)
    }
}

impl Store {
    /// The disk now.
    pub fn space(&self, now: Instant) -> Result<Space, Error> {
        let (core, appended) = (&self.core, self.core.log.appended_bytes());
        let mut sample = core.space.lock();
        let Sample { space, appended: then, .. } = match sample.filter(|sample| now < sample.at + FRESH_FOR) {
            Some(fresh) => fresh,
            None => {
                let free = core.noted(core.free_bytes())?;
                *sample.insert(Sample {
                    space: Space { free, usable: free + core.log.disk_bytes() },
                    at: now,
                    appended,
                })
            }
        };
        Ok(Space { free: space.free.saturating_sub(appended.saturating_sub(then)), ..space })
    }
}
