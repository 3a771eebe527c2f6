//! One flat directory of files, behind a trait so that tests can cut its power.

#[cfg(feature = "testing")]
mod memory;
mod real;

use std::{fmt::Debug, io, path::PathBuf, sync::Arc};

#[cfg(feature = "testing")]
pub use memory::MemoryDisk;
pub use real::RealDisk;

use crate::{Damage, Error};

/// The unit of the log's writes. A power cut keeps or loses each block on its own.
pub const BLOCK: usize = 4096;

/// How a file is opened. Both ways of writing make it if need be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// For reading.
    Read,
    /// For writing.
    Write,
    /// For writing whole [`BLOCK`]s from aligned memory.
    WriteBlocks,
}

/// A directory. Changes to its names last only after [`Disk::sync_names`].
pub trait Disk: Debug + Send + Sync + 'static {
    /// How to call a file in a message.
    fn path(&self, name: &str) -> PathBuf;
    /// The names of its files.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens a file.
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file, replacing any at `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the present names last.
    fn sync_names(&self) -> io::Result<()>;
    /// The bytes that are free.
    fn free(&self) -> io::Result<u64>;
}

/// An open file. Writes last only after [`DiskFile::sync`].
pub trait DiskFile: Debug + Send + Sync {
    /// Its length.
    fn size(&self) -> io::Result<u64>;
    /// Reserves space for `size` bytes, and makes it that long at least.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// Fills `buffer`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes`.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Makes what was written last.
    fn sync(&self) -> io::Result<()>;
}

impl dyn Disk {
    /// Runs `work`, and names the file in its error.
    pub(crate) fn at<T>(&self, name: &str, work: impl FnOnce() -> io::Result<T>) -> Result<T, Error> {
        work().map_err(|error| Error::Io(self.path(name), Arc::new(error)))
    }

    pub(crate) fn names(&self) -> Result<Vec<String>, Error> {
        self.at("", || self.list())
    }

    pub(crate) fn damage(&self, name: &str, offset: u64, problem: impl Into<String>) -> Damage {
        Damage { file: self.path(name), offset, problem: problem.into() }
    }
}
