//! A directory of the file system.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::PathBuf,
};

use rustix::fs::{Advice, FallocateFlags, OFlags};

use super::{Access, Disk, DiskFile};

/// A directory that exists. Its files are made for their owner only.
#[derive(Debug)]
pub struct RealDisk(pub PathBuf);

impl Disk for RealDisk {
    fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let writes = access != Access::Read;
        let file =
            File::options().read(true).write(writes).create(writes).mode(0o600).open(self.path(name))?;
        // Both are hints, and a file system that declines them is only slower.
        match access {
            // Read-ahead would cache blocks that the log is about to write past the cache.
            Access::Read => _ = rustix::fs::fadvise(&file, 0, None, Advice::Random),
            Access::WriteBlocks => _ = rustix::fs::fcntl_setfl(&file, OFlags::DIRECT),
            Access::Write => {}
        }
        Ok(Box::new(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }

    fn free(&self) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(&self.0)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        match rustix::fs::fallocate(self, FallocateFlags::empty(), 0, size) {
            // Copy-on-write and network file systems cannot reserve. The length still shows a truncation.
            Err(rustix::io::Errno::OPNOTSUPP) => self.set_len(size),
            reserved => Ok(reserved?),
        }
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
