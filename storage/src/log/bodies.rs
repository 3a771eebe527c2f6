//! Reading bodies back: from memory while the reader keeps up, else from disk.

use std::{collections::HashMap, pin::Pin};

use bytes::Bytes;
use hashlink::LinkedHashMap;

use super::{Location, Log};
use crate::{Damage, Error, disk::Access};

/// What an entry costs the cache beside its bytes.
const ENTRY_COST: u64 = 256;
/// Bodies this close together are fetched by one read, up to `MAX_SPAN` bytes of file.
const MAX_GAP: u32 = 32 << 10;
const MAX_SPAN: u32 = 1 << 20;

/// Gets sound copies of damaged bodies, as far as it can.
pub(super) type Mender = Box<
    dyn Fn(Vec<Location>) -> Pin<Box<dyn Future<Output = HashMap<Location, Bytes>> + Send>> + Send + Sync,
>;

/// How many of these bodies to have in memory at a time: 2 MiB of them, or one.
pub fn step(bodies: &[Location]) -> usize {
    let totals = bodies.iter().take(2048).scan(0, |total, body| {
        *total += u64::from(body.len);
        Some(*total)
    });
    totals.take_while(|total| *total <= 2 << 20).count().max(1).min(bodies.len())
}

/// These bodies, a [`step`] at a time.
pub fn steps(mut bodies: &[Location]) -> impl Iterator<Item = &[Location]> {
    std::iter::from_fn(move || bodies.split_off(..step(bodies)).filter(|some| !some.is_empty()))
}

/// Why a body cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    /// Its segment was retired: it has been moved, or is no longer needed.
    #[error("the body's segment was retired")]
    Gone,
    /// It is not what was written.
    #[error(transparent)]
    Damaged(#[from] Damage),
}

/// Drops its oldest bodies when it is full.
pub(super) struct Cache {
    bodies: LinkedHashMap<Location, Bytes>,
    bytes: u64,
    limit: u64,
    is_replicated: bool,
}

impl Cache {
    pub(super) fn new(limit: u64) -> Self {
        Self { bodies: LinkedHashMap::new(), bytes: 0, limit, is_replicated: false }
    }

    fn insert(&mut self, location: Location, body: Bytes) {
        if self.bodies.insert(location, body).is_none() {
            self.bytes += cost(location);
        }
        while self.bytes > self.limit
            && let Some((oldest, _)) = self.bodies.pop_front()
        {
            self.bytes -= cost(oldest);
        }
    }

    fn remove(&mut self, location: Location) {
        if self.bodies.remove(&location).is_some() {
            self.bytes -= cost(location);
        }
    }
}

fn cost(location: Location) -> u64 {
    u64::from(location.len) + ENTRY_COST
}

fn end(location: &Location) -> u32 {
    location.at.offset + location.len
}

impl Log {
    /// Keeps a body in memory for a while.
    pub fn remember(&self, location: Location, body: Bytes) {
        self.0.cache.lock().insert(location, body);
    }

    /// A body, if it is in memory.
    pub fn recall(&self, location: Location) -> Option<Bytes> {
        self.0.cache.lock().bodies.get(&location).cloned()
    }

    /// Frees the memory of a body that is unlikely to be wanted again.
    pub fn forget(&self, location: Location) {
        let mut cache = self.0.cache.lock();
        if !cache.is_replicated {
            cache.remove(location);
        }
    }

    /// Tells whether a follower may still want a body that was delivered.
    pub fn set_replicated(&self, is_replicated: bool) {
        self.0.cache.lock().is_replicated = is_replicated;
    }

    /// Has [`Log::read`] turn to `mender` for what is damaged.
    pub fn set_mender(&self, mender: Mender) {
        self.0.mender.set(mender).ok();
    }

    /// Writes a damaged body's true bytes over it. The caller keeps its segment from being retired.
    pub fn overwrite(&self, location: Location, body: &[u8]) -> Result<(), Error> {
        let (disk, name) = (&self.0.segments.disk, location.at.segment.to_string());
        if self.0.segments.header(location.at.segment).is_none() {
            return Ok(());
        }
        disk.at(&name, || {
            let file = disk.open(&name, Access::Write)?;
            file.write_at(body, location.at.offset.into()).and_then(|()| file.sync())
        })
    }

    /// Reads bodies from disk and checks each. In a cluster, a damaged one is fetched from another node.
    pub async fn read(&self, locations: Vec<Location>) -> Result<Vec<Result<Bytes, Unreadable>>, Error> {
        let log = self.clone();
        let (mut bodies, locations) =
            crate::blocking(move || Ok((log.read_blocking(&locations)?, locations))).await?;
        let mut damaged = Vec::new();
        for (location, body) in locations.iter().zip(&bodies) {
            if let Err(Unreadable::Damaged(damage)) = body {
                tracing::error!("{damage}");
                damaged.push(*location);
            }
        }
        if let Some(mender) = self.0.mender.get().filter(|_| !damaged.is_empty()) {
            let mended = mender(damaged).await;
            for (location, body) in locations.iter().zip(&mut bodies) {
                mended.get(location).inspect(|sound| *body = Ok((*sound).clone()));
            }
        }
        Ok(bodies)
    }

    /// As [`Log::read`], for a thread that may block.
    pub fn read_blocking(&self, locations: &[Location]) -> Result<Vec<Result<Bytes, Unreadable>>, Error> {
        if locations.iter().any(|location| !self.0.queue.lock().is_synced(location.at)) {
            self.sync_blocking()?;
        }
        let mut bodies = Vec::with_capacity(locations.len());
        while let rest @ [first, ..] = &locations[bodies.len()..] {
            let adjoins = |pair: &[Location]| {
                let (next, gap) = (&pair[1], end(&pair[0])..=end(&pair[0]) + MAX_GAP);
                next.at.segment == first.at.segment
                    && gap.contains(&next.at.offset)
                    && end(next) - first.at.offset <= MAX_SPAN
            };
            let span = &rest[..=rest.windows(2).take_while(|pair| adjoins(pair)).count()];
            self.read_span(span, &mut bodies)?;
        }
        Ok(bodies)
    }

    fn read_span(&self, span: &[Location], bodies: &mut Vec<Result<Bytes, Unreadable>>) -> Result<(), Error> {
        let (disk, start) = (&self.0.segments.disk, span[0].at);
        let name = start.segment.to_string();
        let mut bytes = vec![0; (end(&span[span.len() - 1]) - start.offset) as usize];
        let read = disk.open(&name, Access::Read).map(|file| file.read_at(&mut bytes, start.offset.into()));
        // Looked up after the read, so that a segment reused meanwhile is not taken for damage.
        if self.0.segments.header(start.segment).is_none() {
            bodies.extend(span.iter().map(|_| Err(Unreadable::Gone)));
            return Ok(());
        }
        // A file that will not open may be our own lack of descriptors, and says nothing of its bytes.
        let read = disk.at(&name, || read)?;
        let bytes = Bytes::from(bytes);
        bodies.extend(span.iter().map(|location| {
            let damage = |problem| disk.damage(&name, location.at.offset.into(), problem);
            read.as_ref().map_err(|error| damage(format!("a body cannot be read: {error}")))?;
            let body = &bytes[(location.at.offset - start.offset) as usize..][..location.len as usize];
            if crc32fast::hash(body) != location.checksum {
                return Err(damage("a body fails its checksum".into()).into());
            }
            // A slice would keep the whole span in memory.
            Ok(if span.len() == 1 { bytes.clone() } else { Bytes::copy_from_slice(body) })
        }));
        Ok(())
    }
}
