//! Files of checksummed frames that appear whole or not at all: checkpoints and votes.
//!
//! A frame is a little-endian `u32` length, the CRC-32 of what follows, and an encoded value. The
//! first frame is the format version, and an empty one ends the file.

use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};
use waypost_transport::codec;

use crate::{
    Error, FORMAT,
    disk::{Access, Disk, DiskFile},
};

/// Ends the name of a file that is still being written, or was when the power went.
pub const UNFINISHED: &str = ".part";
const PREFIX: usize = 8;
/// The most bytes in the first frame, so that a file of another kind is refused at a glance.
const LONGEST_FORMAT: usize = 5;
const FLUSH_AT: usize = 1 << 20;

/// Writes a file under a temporary name.
pub struct FrameWriter<'a> {
    disk: &'a dyn Disk,
    name: &'a str,
    temporary: String,
    file: Box<dyn DiskFile>,
    buffer: Vec<u8>,
    written: u64,
}

impl<'a> FrameWriter<'a> {
    /// Starts the file that will be `name`.
    pub fn create(disk: &'a dyn Disk, name: &'a str) -> Result<Self, Error> {
        let temporary = format!("{name}.{:08x}{UNFINISHED}", rand::random::<u32>());
        let file = disk.at(&temporary, || disk.open(&temporary, Access::Write))?;
        let mut writer = Self { disk, name, temporary, file, buffer: Vec::new(), written: 0 };
        writer.push(&FORMAT)?;
        Ok(writer)
    }

    /// Adds a frame.
    pub fn push(&mut self, value: &impl Serialize) -> Result<(), Error> {
        let encoded = codec::encode(value);
        self.buffer.extend_from_slice(&(encoded.len() as u32).to_le_bytes());
        self.buffer.extend_from_slice(&crc32fast::hash(&encoded).to_le_bytes());
        self.buffer.extend_from_slice(&encoded);
        if self.buffer.len() >= FLUSH_AT { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.disk.at(&self.temporary, || self.file.write_at(&self.buffer, self.written))?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Syncs the file and gives it its name. Returns its size.
    pub fn commit(mut self) -> Result<u64, Error> {
        self.push(&())?;
        self.flush()?;
        self.disk.at(self.name, || {
            self.file.sync()?;
            self.disk.rename(&self.temporary, self.name)?;
            self.temporary.clear();
            self.disk.sync_names()
        })?;
        Ok(self.written)
    }
}

impl Drop for FrameWriter<'_> {
    fn drop(&mut self) {
        if !self.temporary.is_empty() {
            // If this fails too, the next start removes it.
            self.disk.remove(&self.temporary).ok();
        }
    }
}

/// Reads a file that a [`FrameWriter`] committed. Any fault in it is damage.
pub struct FrameReader {
    disk: Arc<dyn Disk>,
    name: String,
    file: Box<dyn DiskFile>,
    offset: u64,
    size: u64,
}

impl FrameReader {
    /// Opens a file and checks its format.
    pub fn open(disk: &Arc<dyn Disk>, name: &str) -> Result<Self, Error> {
        let file = disk.at(name, || disk.open(name, Access::Read))?;
        let size = disk.at(name, || file.size())?;
        let mut reader = Self { disk: disk.clone(), name: name.into(), file, offset: 0, size };
        match reader.read_up_to::<u32>(LONGEST_FORMAT)? {
            Some(FORMAT) => Ok(reader),
            Some(newer) if newer > FORMAT => Err(Error::NewerFormat(disk.path(name), newer)),
            _ => Err(reader.damage("it names no format")),
        }
    }

    /// The size of the file.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Damage at the frame that is next.
    pub fn damage(&self, problem: impl Into<String>) -> Error {
        self.disk.damage(&self.name, self.offset, problem).into()
    }

    /// The next frame, or `None` at the end.
    pub fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        self.read_up_to(codec::STORED_LIMIT)
    }

    fn read_up_to<T: DeserializeOwned>(&mut self, most: usize) -> Result<Option<T>, Error> {
        let prefix = self.bytes(self.offset, PREFIX)?;
        let [len, checksum] =
            [0, 4].map(|at| u32::from_le_bytes(*prefix[at..].first_chunk().expect("eight bytes")));
        if len as usize > most {
            return Err(self.damage(format!("a frame claims {len} bytes, which none has")));
        }
        let bytes = self.bytes(self.offset + PREFIX as u64, len as usize)?;
        let end = self.offset + (PREFIX + bytes.len()) as u64;
        if crc32fast::hash(&bytes) != checksum || (len == 0) != (end == self.size) {
            return Err(self.damage("a frame fails its checksum, or the file does not end where it should"));
        }
        let value = (len > 0).then(|| codec::decode_stored(&bytes)).transpose();
        let value = value.map_err(|error| self.damage(error.to_string()))?;
        self.offset = end;
        Ok(value)
    }

    fn bytes(&self, offset: u64, len: usize) -> Result<Vec<u8>, Error> {
        if offset + len as u64 > self.size {
            return Err(self.damage(format!("a frame runs past the end of the file, at byte {}", self.size)));
        }
        let mut bytes = vec![0; len];
        self.disk.at(&self.name, || self.file.read_at(&mut bytes, offset))?;
        Ok(bytes)
    }
}

/// Replaces a file with one that holds `value`.
pub fn save(disk: &dyn Disk, name: &str, value: &impl Serialize) -> Result<(), Error> {
    let mut file = FrameWriter::create(disk, name)?;
    file.push(value)?;
    file.commit().map(drop)
}

/// Reads what [`save`] wrote.
pub fn load<T: DeserializeOwned>(disk: &Arc<dyn Disk>, name: &str) -> Result<T, Error> {
    let mut file = FrameReader::open(disk, name)?;
    file.read()?.ok_or_else(|| file.damage("it is empty"))
}
