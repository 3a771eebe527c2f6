//! The log's files. A segment's first block is its header; a spare is a file awaiting reuse, which
//! is faster to write than a new one and is the reserve on a full disk.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use bytes::{Buf, BufMut};
use parking_lot::Mutex;

use super::{SegmentId, commit::Blocks};
use crate::{
    Error, FORMAT,
    disk::{Access, BLOCK, Disk, DiskFile},
};

const MAGIC: &[u8; 8] = b"WAYPOSTL";
const HEADER_LEN: usize = 32;
pub(crate) const SPARE: &str = "spare-";

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    /// Starts every commit's checksum, so that what an earlier use of the file left never looks valid.
    pub(super) salt: u32,
    pub(super) size: u32,
}

struct Spare {
    name: String,
    /// Whether it is known to have been written from end to end.
    is_worn: bool,
}

impl Spare {
    fn new(is_worn: bool) -> Self {
        Self { name: format!("{SPARE}{:016x}", rand::random::<u64>()), is_worn }
    }
}

/// A segment that was just made.
pub(super) struct Created {
    pub(super) file: Box<dyn DiskFile>,
    pub(super) header: Header,
    pub(super) is_worn: bool,
}

pub(super) struct Segments {
    pub(super) disk: Arc<dyn Disk>,
    usual_size: u32,
    headers: Mutex<BTreeMap<SegmentId, Header>>,
    spares: Mutex<Vec<Spare>>,
}

impl Segments {
    /// Checks every segment's header and length.
    pub(super) fn scan(disk: Arc<dyn Disk>, usual_size: u32) -> Result<Self, Error> {
        let names = disk.names()?;
        let headers =
            ids(&names).map(|id| Ok((id, read_header(&*disk, id)?))).collect::<Result<_, Error>>()?;
        let spares = names.into_iter().filter(|name| name.starts_with(SPARE));
        let spares = spares.map(|name| Spare { name, is_worn: false }).collect();
        Ok(Self { disk, usual_size, headers: Mutex::new(headers), spares: Mutex::new(spares) })
    }

    pub(super) fn header(&self, id: SegmentId) -> Option<Header> {
        self.headers.lock().get(&id).copied()
    }

    pub(super) fn sizes(&self) -> BTreeMap<SegmentId, u32> {
        self.headers.lock().iter().map(|(id, header)| (*id, header.size)).collect()
    }

    pub(super) fn spares(&self) -> usize {
        self.spares.lock().len()
    }

    pub(super) fn disk_bytes(&self) -> u64 {
        let spares = self.spares() as u64 * u64::from(self.usual_size);
        spares + self.headers.lock().values().map(|header| u64::from(header.size)).sum::<u64>()
    }

    /// Makes a segment. It gets its name only once its header and length are synced.
    pub(super) fn create(&self, id: SegmentId, size: u32) -> Result<Created, Error> {
        let header = Header { salt: rand::random(), size };
        let mut blocks = Blocks::default();
        let block = blocks.get(BLOCK);
        let mut fields = &mut block[..];
        fields.put_slice(MAGIC);
        fields.put_u32_le(FORMAT);
        fields.put_u64_le(id.0);
        fields.put_u32_le(header.salt);
        fields.put_u32_le(size);
        let checksum = crc32fast::hash(&block[..HEADER_LEN - 4]);
        (&mut block[HEADER_LEN - 4..]).put_u32_le(checksum);

        let Spare { name: spare, is_worn } = self.spares.lock().pop().unwrap_or_else(|| Spare::new(false));
        let name = id.to_string();
        let file = self.disk.at(&name, || {
            let file = self.disk.open(&spare, Access::WriteBlocks)?;
            file.allocate(size.into())?;
            file.write_at(block, 0)?;
            file.sync()?;
            self.disk.rename(&spare, &name)?;
            self.disk.sync_names().map(|()| file)
        })?;
        self.headers.lock().insert(id, header);
        Ok(Created { file, header, is_worn })
    }

    pub(super) fn retire(&self, id: SegmentId) -> Result<(), Error> {
        let Some(header) = self.headers.lock().remove(&id) else { return Ok(()) };
        let (name, spare) = (id.to_string(), Spare::new(true));
        if header.size != self.usual_size {
            return self.disk.at(&name, || self.disk.remove(&name));
        }
        // The old name must be gone for good before the header is overwritten.
        self.disk.at(&name, || self.disk.rename(&name, &spare.name).and_then(|()| self.disk.sync_names()))?;
        self.spares.lock().push(spare);
        Ok(())
    }

    pub(super) fn keep_spares(&self, range: RangeInclusive<usize>) -> Result<(), Error> {
        // The newest are used first and kept longest: they have been written before.
        while let Some(Spare { name: spare, .. }) = self.take_oldest_spare_beyond(*range.end()) {
            self.disk.at(&spare, || self.disk.remove(&spare))?;
        }
        while self.spares.lock().len() < *range.start() {
            let spare = Spare::new(false);
            let name = &spare.name;
            let made =
                self.disk.open(name, Access::Write).and_then(|file| file.allocate(self.usual_size.into()));
            self.disk.at(name, || made.inspect_err(|_| drop(self.disk.remove(name))))?;
            self.spares.lock().insert(0, spare);
        }
        Ok(())
    }

    fn take_oldest_spare_beyond(&self, most: usize) -> Option<Spare> {
        let mut spares = self.spares.lock();
        (spares.len() > most).then(|| spares.remove(0))
    }
}

pub(super) fn ids(names: &[String]) -> impl Iterator<Item = SegmentId> {
    names.iter().filter_map(|name| name.strip_prefix("log-")?.parse().ok().map(SegmentId))
}

/// The header of a file that is as long as it says.
pub(super) fn read_header(disk: &dyn Disk, id: SegmentId) -> Result<Header, Error> {
    let (header, length) = parse_header(disk, id)?;
    if length < header.size.into() {
        let problem = format!("the file was cut short: it had {} bytes", header.size);
        return Err(disk.damage(&id.to_string(), length, problem).into());
    }
    Ok(header)
}

/// The header, and the file's length.
pub(super) fn parse_header(disk: &dyn Disk, id: SegmentId) -> Result<(Header, u64), Error> {
    let name = id.to_string();
    let file = disk.at(&name, || disk.open(&name, Access::Read))?;
    let length = disk.at(&name, || file.size())?;
    if length < HEADER_LEN as u64 {
        return Err(disk.damage(&name, length, "the file was cut short inside its header").into());
    }
    let mut bytes = [0; HEADER_LEN];
    disk.at(&name, || file.read_at(&mut bytes, 0))?;
    let mut fields = &bytes[MAGIC.len()..];
    let (format, number) = (fields.get_u32_le(), fields.get_u64_le());
    let header = Header { salt: fields.get_u32_le(), size: fields.get_u32_le() };
    if !bytes.starts_with(MAGIC) || fields.get_u32_le() != crc32fast::hash(&bytes[..HEADER_LEN - 4]) {
        Err(disk.damage(&name, 0, "the header fails its checksum").into())
    } else if format > FORMAT {
        Err(Error::NewerFormat(disk.path(&name), format))
    } else if header.size > crate::bounds::LARGEST_SEGMENT {
        Err(disk.damage(&name, 0, format!("the header claims {} bytes", header.size)).into())
    } else if number != id.0 {
        Err(disk.damage(&name, 0, format!("the header says that this is {}", SegmentId(number))).into())
    } else {
        Ok((header, length))
    }
}
