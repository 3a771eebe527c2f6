//! The program that is measured, and the disk that it runs on.

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

#[derive(Clone)]
pub(crate) struct Rig {
    pub(crate) waypost: PathBuf,
    dir: PathBuf,
}

impl Rig {
    pub(crate) fn new(waypost: Option<PathBuf>, dir: Option<PathBuf>) -> Result<Self> {
        let own = std::env::current_exe()?;
        let find =
            |path: PathBuf| path.canonicalize().with_context(|| format!("cannot find {}", path.display()));
        Ok(Self {
            waypost: find(waypost.unwrap_or_else(|| own.with_file_name("waypost")))?,
            dir: find(dir.unwrap_or_else(|| own.with_file_name(".")))?,
        })
    }

    /// A new folder for a server's data, removed when it is dropped.
    pub(crate) fn data(&self) -> Result<TempDir> {
        // So that this server does not pay for freeing the last one's files.
        rustix::fs::syncfs(File::open(&self.dir)?)?;
        let data = tempfile::Builder::new().prefix("peers-data-").tempdir_in(&self.dir);
        data.with_context(|| format!("cannot keep data in {}", self.dir.display()))
    }
}
