//! Logs, checkpoints and backups. Each input gets the checksums that it needs, so that what lies behind
//! them is reached. The samples come from the fixture, which has every kind of row and command.

use std::{fs, path::Path, process::Command, sync::Arc};

use bytes::{Buf, BufMut};
use tempfile::TempDir;
use waypost_actors::NodeOptions;
use waypost_storage::{
    FORMAT,
    disk::{Access, BLOCK, Disk, MemoryDisk},
    store::decoders,
};
use waypost_transport::codec::{decode_stored, encode};

use super::Target;
use crate::small_settings;

const SEGMENT: &str = "log-000000000001";
/// The bytes of a segment's header before its checksum, and of a commit's header.
const SEGMENT_FIELDS: usize = 28;
const COMMIT_HEADER: usize = 24;
/// Parts the values of an input, so that one can grow without a length to mend.
const BETWEEN: &[u8] = b"\xa5|\xa5";

/// The fixture's files whose paths start like this.
fn fixture(prefix: &str) -> Vec<Vec<u8>> {
    let dir = TempDir::new().expect("a temporary directory");
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/format-{FORMAT}.tar.gz"));
    let tar = Command::new("tar").arg("-xzvf").arg(archive).current_dir(&dir).output().expect("tar runs");
    let listed = String::from_utf8(tar.stdout).expect("the names are text");
    let paths = listed.lines().filter(|path| path.starts_with(prefix));
    paths.map(|path| fs::read(dir.path().join(path)).expect("it was unpacked")).collect()
}

fn disk_with(files: &[(&str, &[u8])]) -> MemoryDisk {
    let disk = MemoryDisk::default();
    for (name, bytes) in files {
        disk.open(name, Access::Write).and_then(|file| file.write_at(bytes, 0)).expect("the disk has room");
    }
    disk
}

fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(input, BETWEEN).chain([input.len()]);
    ends.map(move |end| &input[std::mem::replace(&mut start, end + BETWEEN.len())..end])
}

fn take<'a>(bytes: &mut &'a [u8], len: u32) -> &'a [u8] {
    bytes.split_off(..bytes.len().min(len as usize)).expect("it is that long")
}

/// A commit without its checksums and padding. Its lengths are claims.
struct Commit<'a> {
    kind: u32,
    bodies: (u32, &'a [u8]),
    records: (u32, &'a [u8]),
}

impl<'a> Commit<'a> {
    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut header = bytes.split_off(..COMMIT_HEADER)?;
        let [kind, bodies, _, records] = [(); 4].map(|()| header.get_u32_le());
        Some(Self { kind, bodies: (bodies, take(bytes, bodies)), records: (records, take(bytes, records)) })
    }

    fn bytes(&self, salt: u32, offset: usize) -> Vec<u8> {
        let Self { kind, bodies, records } = self;
        let words = [*kind, bodies.0, crc32fast::hash(bodies.1), records.0, crc32fast::hash(records.1)];
        let fields = words.map(u32::to_le_bytes).concat();
        let mut checksum = crc32fast::Hasher::new_with_initial(salt);
        checksum.update(&[&(offset as u32).to_le_bytes()[..], &fields].concat());
        [&fields, &checksum.finalize().to_le_bytes()[..], bodies.1, records.1].concat()
    }
}

fn segment_fields(blocks: usize) -> Vec<u8> {
    let mut fields = b"WAYPOSTL".to_vec();
    fields.put_u32_le(FORMAT);
    fields.put_u64_le(1);
    fields.put_u32_le(7);
    fields.put_u32_le((blocks * BLOCK) as u32);
    fields
}

/// A segment's file, of at least so many blocks.
fn lay_out<'a>(fields: &[u8], commits: impl Iterator<Item = Commit<'a>>, blocks: usize) -> Vec<u8> {
    let salt = (&fields[20..]).get_u32_le();
    let mut file = [fields, &crc32fast::hash(fields).to_le_bytes()].concat();
    for commit in commits {
        file.resize(file.len().next_multiple_of(BLOCK), 0);
        file.extend(commit.bytes(salt, file.len()));
    }
    let mut padded = vec![0; file.len().max(blocks * BLOCK)];
    padded[..file.len()].copy_from_slice(&file);
    padded
}

/// The commits of a sound segment that hold records.
fn commits(segment: &[u8]) -> impl Iterator<Item = Commit<'_>> {
    let mut rest = &segment[BLOCK..];
    let all = std::iter::from_fn(move || {
        let commit = Commit::read(&mut rest)?;
        rest.advance(rest.len() % BLOCK);
        Some(commit)
    });
    all.filter(|commit| (1..1024).contains(&commit.records.0))
}

/// The first record of each of the fixture's commits.
pub(super) fn records() -> Vec<Vec<u8>> {
    let first = |Commit { records: (_, mut rest), .. }| {
        let (len, bodies) = (rest.get_u32_le(), rest.get_u32_le());
        rest.advance(8 * bodies as usize);
        take(&mut rest, len).to_vec()
    };
    commits(&fixture("node/data/log-")[0]).map(first).collect()
}

/// An input is the fields of a segment's header, and then commits.
pub(super) fn segment() -> Target {
    const BLOCKS: usize = 8;
    let log = fixture("node/data/log-").remove(0);
    let commits: Vec<_> = commits(&log).map(|commit| commit.bytes(0, 0)).collect();
    let samples = commits.chunks(3).map(|some| [segment_fields(BLOCKS), some.concat()].concat());
    Target::new(samples, |mut input| {
        let Some(fields) = input.split_off(..SEGMENT_FIELDS) else { return false };
        let file = lay_out(fields, std::iter::from_fn(|| Commit::read(&mut input)).take(BLOCKS), BLOCKS);
        decoders::read_log(disk_with(&[(SEGMENT, &file)])).is_ok()
    })
}

/// An input is the records of one commit.
pub(super) fn record() -> Target {
    let records = records();
    Target::new(records.chunks(2).map(|some| some.join(BETWEEN)), |input| {
        let mut records = Vec::new();
        for record in parts(input) {
            records.put_u32_le(record.len() as u32);
            records.put_u32_le(0);
            records.put_slice(record);
        }
        let commit = Commit { kind: 1, bodies: (0, &[]), records: (records.len() as u32, &records) };
        let file = lay_out(&segment_fields(3), [commit].into_iter(), 3);
        decoders::read_log(disk_with(&[(SEGMENT, &file)])).is_ok()
    })
}

/// The frames of a checkpoint or backup, each with the length that it claims.
fn frames(mut file: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let len = file.split_off(..8)?.get_u32_le();
        Some((len, take(&mut file, len)))
    })
}

fn framed<'a>(frames: impl IntoIterator<Item = (u32, &'a [u8])>) -> Vec<u8> {
    let frame = |(len, bytes): (u32, &[u8])| {
        [&len.to_le_bytes(), &crc32fast::hash(bytes).to_le_bytes(), bytes].concat()
    };
    frames.into_iter().flat_map(frame).collect()
}

/// An input is a manifest, and then the keys and values of a shard's rows in turn.
pub(super) fn checkpoint() -> Target {
    type Chunk = (u8, Vec<(Vec<u8>, Option<Vec<u8>>)>);
    let mut samples = Vec::new();
    for file in fixture("node/data/delta-") {
        let frames: Vec<_> = frames(&file).map(|(_, bytes)| bytes).collect();
        for (_, rows) in frames[2..].iter().filter_map(|chunk| decode_stored::<Chunk>(chunk).ok()) {
            let rows =
                rows.into_iter().filter_map(|(key, row)| Some([key, row.filter(|row| row.len() < 4096)?]));
            samples.push([vec![frames[1].to_vec()], rows.flatten().collect()].concat().join(BETWEEN));
        }
    }
    // Recovery can start at any of its blocks, as far as the fixture's checkpoints reach.
    const BLOCKS: usize = 512;
    let seals = (2..BLOCKS).map(|_| Commit { kind: 2, bodies: (0, &[]), records: (0, &[]) });
    let (log, votes) =
        (lay_out(&segment_fields(BLOCKS), seals, BLOCKS), fixture("node/data/votes").remove(0));
    let (runtime, index) = (super::runtime(), TempDir::new().expect("a temporary directory"));
    Target::new(samples, move |input| {
        let parts: Vec<_> = parts(input).collect();
        let rows: Vec<_> = parts[1..].chunks(2).map(|row| (row[0], row.get(1))).collect();
        let values = [&encode(&FORMAT), parts[0], &encode(&(1_u8, rows)), &[]];
        let base = framed(values.map(|value| (value.len() as u32, value)));
        let disk = disk_with(&[(SEGMENT, &log), ("votes", &votes), ("base-000000000001", &base)]);
        let _context = runtime.enter();
        decoders::open(disk, index.path()).is_ok()
    })
}

/// An input is a backup, which is restored.
pub(super) fn backup() -> Target {
    let whole = fixture("relay.backup").remove(0);
    let all: Vec<_> = frames(&whole).collect();
    // A piece's label starts with its group. The last frame is none, and ends every sample.
    let group_of = |piece| decode_stored::<(Vec<u8>, Vec<u8>)>(piece).ok().map(|(label, _)| label[0]);
    let of_group = |id| all[2..].iter().filter(move |(_, piece)| group_of(piece).is_none_or(|own| own == id));
    let samples = (0..9).map(|group| framed(all[..2].iter().chain(of_group(group)).copied()));
    let runtime = super::runtime();
    Target::new(samples, move |input| {
        let dir = TempDir::new().expect("a temporary directory");
        let file = dir.path().join("backup");
        fs::write(&file, framed(frames(input))).expect("it can be written");
        let (settings, disk) = (small_settings(), Some(Arc::new(MemoryDisk::default()) as _));
        let options = NodeOptions { settings, disk, ..NodeOptions::new(dir.path().join("home")) };
        runtime.block_on(waypost_actors::restore(&file, options)).is_ok()
    })
}
