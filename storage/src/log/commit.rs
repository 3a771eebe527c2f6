//! The layout of a commit: a header, the bodies, the records, and zeros to the end of a block.
//!
//! The header is six little-endian `u32`s: the kind, the length and checksum of the bodies, the
//! length and checksum of the records, and a checksum of those five, the offset and the salt.
//! A record is its length, its number of bodies, each body's length and checksum, and its bytes.

use bytes::{Buf, BufMut, Bytes};

use super::{Body, Location, Position, Replayed};
use crate::disk::BLOCK;

const HEADER_LEN: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Records = 1,
    /// Shows that the commit before it was synced.
    Seal = 2,
    /// The log goes on in the next segment, which exists.
    Next = 3,
    /// The log was closed here.
    Close = 4,
}

/// Memory that starts on a block boundary, as direct I/O needs.
#[derive(Default)]
pub(super) struct Blocks(Vec<u8>);

impl Blocks {
    pub(super) fn get(&mut self, len: usize) -> &mut [u8] {
        if self.0.len() < len + BLOCK {
            self.0 = vec![0; len + len / 4 + BLOCK];
        }
        let start = self.0.as_ptr().align_offset(BLOCK);
        &mut self.0[start..start + len]
    }
}

/// A commit that has its place in the log and is not yet written.
pub(super) struct Commit {
    pub(super) at: Position,
    pub(super) kind: Kind,
    /// The size of its segment or, for [`Kind::Next`], of the next.
    pub(super) segment_size: u32,
    bodies: Vec<Bytes>,
    bodies_len: usize,
    records: Vec<u8>,
}

impl Commit {
    pub(super) fn new(at: Position, kind: Kind, segment_size: u32) -> Self {
        Self { at, kind, segment_size, bodies: Vec::new(), bodies_len: 0, records: Vec::new() }
    }

    /// What a record adds to a commit.
    pub(super) fn cost(record: &[u8], bodies: &[Body]) -> usize {
        8 + record.len() + bodies.iter().map(|body| 8 + body.bytes.len()).sum::<usize>()
    }

    /// The bytes that a commit takes whose records cost `contents`.
    pub(super) fn size_for(contents: usize) -> usize {
        (HEADER_LEN + contents).next_multiple_of(BLOCK)
    }

    /// Its size if `more` were added.
    pub(super) fn size_with(&self, more: usize) -> usize {
        Self::size_for(self.bodies_len + self.records.len() + more)
    }

    pub(super) fn end(&self) -> Position {
        self.at.plus(self.size_with(0))
    }

    pub(super) fn push(&mut self, record: &[u8], bodies: &[Body]) -> Vec<Location> {
        self.records.put_u32_le(record.len() as u32);
        self.records.put_u32_le(bodies.len() as u32);
        let place = |Body { bytes, checksum }: &Body| {
            let (at, len) = (self.at.plus(HEADER_LEN + self.bodies_len), bytes.len() as u32);
            self.records.put_u32_le(len);
            self.records.put_u32_le(*checksum);
            self.bodies.push(bytes.clone());
            self.bodies_len += bytes.len();
            Location { at, len, checksum: *checksum }
        };
        let locations = bodies.iter().map(place).collect();
        self.records.put_slice(record);
        locations
    }

    /// Its blocks, and then `zeros` bytes more.
    pub(super) fn encode<'a>(&self, salt: u32, zeros: usize, blocks: &'a mut Blocks) -> &'a [u8] {
        let out = blocks.get(self.size_with(0) + zeros);
        let (header, mut rest) = out.split_at_mut(HEADER_LEN);
        let mut bodies_checksum = crc32fast::Hasher::new();
        for body in &self.bodies {
            rest.put_slice(body);
            bodies_checksum.update(body);
        }
        rest.put_slice(&self.records);
        rest.fill(0);
        let (bodies_len, records_len) = (self.bodies_len as u32, self.records.len() as u32);
        let words = [
            self.kind as u32,
            bodies_len,
            bodies_checksum.finalize(),
            records_len,
            crc32fast::hash(&self.records),
        ];
        let (fields, mut checksum) = header.split_at_mut(HEADER_LEN - 4);
        fields.chunks_mut(4).zip(words).for_each(|(mut field, word)| field.put_u32_le(word));
        checksum.put_u32_le(header_checksum(salt, self.at, fields));
        out
    }
}

fn header_checksum(salt: u32, at: Position, fields: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(&at.offset.to_le_bytes());
    hasher.update(fields);
    hasher.finalize()
}

/// A commit on disk whose header is sound.
pub(super) struct Written<'a> {
    pub(super) at: Position,
    pub(super) kind: Kind,
    bodies: (&'a [u8], u32),
    records: (&'a [u8], u32),
}

impl<'a> Written<'a> {
    /// The commit that `bytes` start with, if they do.
    pub(super) fn parse(salt: u32, at: Position, bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_at_checked(HEADER_LEN)?;
        let mut fields = header;
        let [kind, bodies_len, bodies_checksum, records_len, records_checksum, checksum] =
            std::array::from_fn(|_| fields.get_u32_le());
        let kind = [Kind::Records, Kind::Seal, Kind::Next, Kind::Close]
            .into_iter()
            .find(|known| *known as u32 == kind)?;
        let (bodies, rest) = rest.split_at_checked(bodies_len as usize)?;
        let records = rest.get(..records_len as usize)?;
        (checksum == header_checksum(salt, at, &header[..HEADER_LEN - 4])).then_some(Self {
            at,
            kind,
            bodies: (bodies, bodies_checksum),
            records: (records, records_checksum),
        })
    }

    pub(super) fn end(&self) -> Position {
        self.at.plus(Commit::size_for(self.bodies.0.len() + self.records.0.len()))
    }

    pub(super) fn has_sound_bodies(&self) -> bool {
        crc32fast::hash(self.bodies.0) == self.bodies.1
    }

    /// Its records, unless they fail their checksum or name bodies that it lacks.
    pub(super) fn records(&self) -> Option<Vec<Replayed<'a>>> {
        let (mut rest, checksum) = self.records;
        if crc32fast::hash(rest) != checksum {
            return None;
        }
        let (mut records, mut at) = (Vec::new(), self.at.plus(HEADER_LEN));
        let end = at.plus(self.bodies.0.len());
        while !rest.is_empty() {
            let (len, count) = (rest.try_get_u32_le().ok()?, rest.try_get_u32_le().ok()?);
            let body = |_| {
                let location =
                    Location { at, len: rest.try_get_u32_le().ok()?, checksum: rest.try_get_u32_le().ok()? };
                at.offset = at.offset.checked_add(location.len).filter(|next| *next <= end.offset)?;
                Some(location)
            };
            let bodies = (0..count).map(body).collect::<Option<_>>()?;
            records.push(Replayed { commit: self.at, record: rest.split_off(..len as usize)?, bodies });
        }
        Some(records)
    }
}
