//! Copies the live remains of sparse segments forward, so that one stuck message pins no disk.

use std::collections::{BTreeSet, HashMap};

use waypost_transport::codec;

use super::{Core, GroupId, keeper::Keeper, raft_log::Record};
use crate::{
    Error,
    disk::BLOCK,
    log::{Body, Location, Log, steps},
};

/// Whether two lots of `live` bytes would share one segment, with its markers and padding.
/// Otherwise a segment filled with copies could be sparse in its turn, and be copied for ever.
fn is_sparse(live: u64, size: u64) -> bool {
    2 * live + 8 * BLOCK as u64 + size / 128 <= size
}

/// Copies bodies to the end of the log. Returns where the readable ones went; they are synced.
fn copy_bodies(log: &Log, mut bodies: Vec<Location>) -> Result<HashMap<Location, Location>, Error> {
    bodies.sort();
    let (record, mut copies) = (codec::encode(&Record::<()>::Copies), HashMap::new());
    for step in steps(&bodies) {
        for (old, read) in step.iter().zip(log.read_blocking(step)?) {
            match read {
                Ok(body) => copies
                    .extend(log.append(&record, &[Body::from(body)])?.bodies.pop().map(|new| (*old, new))),
                Err(unreadable) => tracing::error!("{unreadable}"),
            }
        }
        log.sync_blocking()?;
    }
    Ok(copies)
}

impl Keeper {
    /// Copies one segment's worth at most; the next checkpoint frees what it copied from.
    /// Returns whether a further round has work to do.
    pub(super) fn compact(&mut self, core: &Core) -> Result<bool, Error> {
        let Some((manifest, live)) = self.manifest.as_ref().zip(self.live.as_ref()) else { return Ok(false) };
        let (sizes, mut allowance) = (core.log.segments(), u64::from(core.options.log.segment_bytes));
        let is_sparse = |id, bytes| sizes.get(id).is_some_and(|size| is_sparse(bytes, (*size).into()));
        let old = live.range(..manifest.replay_from.segment).filter(|(id, _)| !self.damaged.contains(id));
        let mut sparse: Vec<_> =
            old.filter(|(id, bytes)| is_sparse(*id, **bytes)).map(|(id, bytes)| (*bytes, *id)).collect();
        sparse.sort();
        // A segment that is emptying fast is left to finish by itself.
        let settled = sparse
            .iter()
            .filter(|(bytes, id)| self.live_before.get(id).is_some_and(|before| *before < 2 * bytes));
        let mut chosen = BTreeSet::new();
        for (bytes, id) in settled {
            if allowance == 0 {
                break;
            }
            allowance = allowance.saturating_sub(*bytes);
            chosen.insert(*id);
        }
        if chosen.is_empty() || core.free_bytes()? < 3 * u64::from(core.options.log.segment_bytes) {
            return Ok(!sparse.is_empty());
        }

        // sled equals the checkpoint, and nothing but the keeper writes to it.
        let (mut rows, mut bodies) = (Vec::new(), Vec::new());
        for id in GroupId::all() {
            self.index.visit_bodies(id, |key, mut found| {
                found.retain(|body| chosen.contains(&body.at.segment));
                rows.extend((!found.is_empty()).then(|| (id, key.to_vec())));
                bodies.append(&mut found);
            })?;
        }
        let copies = copy_bodies(&core.log, bodies.clone())?;
        self.damaged
            .extend(bodies.iter().filter(|body| !copies.contains_key(body)).map(|body| body.at.segment));
        for (id, key) in rows {
            core.change(id, |applied| applied.state.relocate(&key, &copies))?;
        }
        Ok(true)
    }
}
