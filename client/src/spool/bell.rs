//! Wakes the forwarder when any process has had a turn that may have brought work.

use std::{io, path::PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::SpoolError;

/// Rings when a file that was open for writing is closed. The kernel does that for a killed
/// process too, so no commit goes unannounced.
#[derive(Debug)]
pub(super) struct Bell {
    /// An inotify descriptor, which reads like a pipe.
    events: pipe::Receiver,
    path: PathBuf,
}

impl Bell {
    pub(super) fn on(path: PathBuf) -> Result<Self, SpoolError> {
        let watch = || -> io::Result<_> {
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            inotify::add_watch(&events, &path, WatchFlags::CLOSE_WRITE)?;
            pipe::Receiver::from_owned_fd_unchecked(events)
        };
        Ok(Self { events: watch().map_err(SpoolError::at(&path))?, path })
    }

    /// Returns once it has rung since the last call, or the file is gone.
    pub(super) async fn rung(&mut self) -> Result<(), SpoolError> {
        self.events.read(&mut [0; 1024]).await.map(drop).map_err(SpoolError::at(&self.path))
    }
}
