//! A disk in memory that can lose power, fill up and be damaged.

use std::{
    collections::BTreeMap,
    fmt, io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::{Mutex, RwLock};
use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::{Access, BLOCK, Disk, DiskFile};

/// Blocks are shared between versions of a file; one that is absent reads as zeros.
#[derive(Clone, Default)]
struct Contents {
    size: u64,
    blocks: BTreeMap<usize, Arc<[u8; BLOCK]>>,
}

#[derive(Default)]
struct Inode {
    now: Contents,
    synced: Contents,
    unsynced: Vec<usize>,
}

type Names = BTreeMap<String, Arc<Mutex<Inode>>>;

/// A [`Disk`] for tests. Clones share it.
#[derive(Clone)]
pub struct MemoryDisk(Arc<Volume>);

struct Volume {
    /// The names now, and as last synced.
    names: Mutex<(Names, Names)>,
    capacity: AtomicU64,
    changes: AtomicU64,
    /// The number of the first change that fails.
    fails_at: AtomicU64,
    /// Every sync of a file passes it.
    gate: RwLock<()>,
}

impl Default for MemoryDisk {
    fn default() -> Self {
        Self::holding(Names::new(), 1 << 40)
    }
}

impl fmt::Debug for MemoryDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemoryDisk")
    }
}

impl MemoryDisk {
    fn holding(names: Names, capacity: u64) -> Self {
        let (capacity, changes, fails_at) = (capacity.into(), 0.into(), u64::MAX.into());
        Self(Arc::new(Volume {
            names: Mutex::new((names.clone(), names)),
            capacity,
            changes,
            fails_at,
            gate: RwLock::default(),
        }))
    }

    /// No sync of a file returns until the result is dropped.
    pub fn hang(&self) -> impl Sized {
        self.0.gate.write()
    }

    /// How many writes, syncs, renames and removals were tried.
    pub fn changes(&self) -> u64 {
        self.0.changes.load(SeqCst)
    }

    /// Has the change of this number, and every later one, fail.
    pub fn fail_from(&self, change: u64) {
        self.0.fails_at.store(change, SeqCst);
    }

    /// Sets the size of the volume, as if others had filled or freed the rest.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.capacity.store(bytes, SeqCst);
    }

    /// The bytes that its files take.
    pub fn used(&self) -> u64 {
        used(&self.0.names.lock().0)
    }

    /// Stops this disk, and returns it as it is found after a power cut: `seed` decides which
    /// unsynced blocks and names made it.
    pub fn cut_power(&self, seed: u64) -> Self {
        let names = self.0.names.lock();
        self.fail_from(0);
        let mut rng = SmallRng::seed_from_u64(seed);
        let luck = [0.0, 0.5, 0.9, 1.0][rng.random_range(0..4)];
        let surviving = if rng.random_bool(luck) { &names.0 } else { &names.1 };
        let files = surviving.iter().map(|(name, inode)| {
            let inode = inode.lock();
            let mut kept = inode.synced.clone();
            if rng.random_bool(luck) {
                kept.size = inode.now.size;
            }
            for index in inode.unsynced.iter().filter(|_| rng.random_bool(luck)) {
                kept.blocks.insert(*index, inode.now.blocks[index].clone());
            }
            (
                name.clone(),
                Arc::new(Mutex::new(Inode { now: kept.clone(), synced: kept, unsynced: Vec::new() })),
            )
        });
        Self::holding(files.collect(), self.0.capacity.load(SeqCst))
    }

    /// Stops this disk, and returns it as the next process finds it: with all that was written,
    /// and no more of it synced.
    pub fn lose_process(&self) -> Self {
        let names = self.0.names.lock();
        self.fail_from(0);
        let next = Self::holding(Names::new(), self.0.capacity.load(SeqCst));
        next.0.names.lock().clone_from(&names);
        next
    }

    /// Cuts a file short, as a faulty tool would.
    pub fn truncate(&self, name: &str, size: u64) {
        let names = self.0.names.lock();
        let mut inode = names.0[name].lock();
        (inode.now.size, inode.synced.size) = (size, size);
    }

    /// Makes one change, unless the disk has stopped. Changes and power cuts exclude each other.
    fn change<T>(&self, apply: impl FnOnce(&mut (Names, Names)) -> io::Result<T>) -> io::Result<T> {
        let mut names = self.0.names.lock();
        if self.0.changes.fetch_add(1, SeqCst) >= self.0.fails_at.load(SeqCst) {
            return Err(io::Error::other("the disk has no power"));
        }
        apply(&mut names)
    }
}

fn used(names: &Names) -> u64 {
    names.values().map(|inode| inode.lock().now.size).sum()
}

impl Disk for MemoryDisk {
    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.names.lock().0.keys().cloned().collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let found = self.0.names.lock().0.get(name).cloned();
        let inode = match found {
            Some(inode) => inode,
            None if access == Access::Read => return Err(io::ErrorKind::NotFound.into()),
            None => self.change(|names| Ok(names.0.entry(name.into()).or_default().clone()))?,
        };
        Ok(Box::new(MemoryFile { disk: self.clone(), inode }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|(names, _)| {
            let inode = names.remove(from).ok_or(io::ErrorKind::NotFound)?;
            names.insert(to.into(), inode);
            Ok(())
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|(names, _)| names.remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into()))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.change(|(now, synced)| {
            synced.clone_from(now);
            Ok(())
        })
    }

    fn free(&self) -> io::Result<u64> {
        Ok(self.0.capacity.load(SeqCst).saturating_sub(self.used()))
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    inode: Arc<Mutex<Inode>>,
}

impl fmt::Debug for MemoryFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemoryFile")
    }
}

impl MemoryFile {
    fn grow(&self, names: &Names, size: u64) -> io::Result<()> {
        let more = size.saturating_sub(self.inode.lock().now.size);
        if more > 0 && used(names) + more > self.disk.0.capacity.load(SeqCst) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.inode.lock().now.size += more;
        Ok(())
    }
}

/// Cuts `len` bytes at `offset` into (block, offset in it, range of the caller's buffer).
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (usize, usize, std::ops::Range<usize>)> {
    let (start, end) = (offset as usize, offset as usize + len);
    (start / BLOCK..end.div_ceil(BLOCK)).map(move |block| {
        let (from, to) = (start.max(block * BLOCK), end.min((block + 1) * BLOCK));
        (block, from % BLOCK, from - start..to - start)
    })
}

impl DiskFile for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.inode.lock().now.size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.disk.change(|(names, _)| self.grow(names, size))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let contents = &self.inode.lock().now;
        if offset + buffer.len() as u64 > contents.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        for (block, within, range) in pieces(offset, buffer.len()) {
            let source = contents.blocks.get(&block).map_or(&[0; BLOCK], |block| block);
            buffer[range.clone()].copy_from_slice(&source[within..][..range.len()]);
        }
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.disk.change(|(names, _)| {
            self.grow(names, offset + bytes.len() as u64)?;
            let inode = &mut *self.inode.lock();
            for (block, within, range) in pieces(offset, bytes.len()) {
                let target =
                    Arc::make_mut(inode.now.blocks.entry(block).or_insert_with(|| Arc::new([0; BLOCK])));
                target[within..][..range.len()].copy_from_slice(&bytes[range]);
                inode.unsynced.push(block);
            }
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        drop(self.disk.0.gate.read());
        self.disk.change(|_| {
            let Inode { now, synced, unsynced } = &mut *self.inode.lock();
            synced.size = now.size;
            synced.blocks.extend(unsynced.drain(..).map(|block| (block, now.blocks[&block].clone())));
            Ok(())
        })
    }
}
