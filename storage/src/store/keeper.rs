//! Upkeep: checkpoints, seals, and giving disk space back.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Core, GroupId, Store,
    checkpoint::{Chain, Manifest},
    index::Index,
};
use crate::{
    Error,
    log::{Position, SegmentId},
};

/// How often the keeper looks while the log is being written. An idle store has no timer.
const TICK: Duration = Duration::from_millis(50);
/// After this long without a write, the log is sealed.
const QUIET: Duration = Duration::from_millis(200);
/// Changes are checkpointed within this time, so that space comes back without further writes.
const CHECKPOINT_AFTER: Duration = Duration::from_secs(2);
/// Bounds the rows and Raft entries that wait in memory for a checkpoint.
const CHECKPOINT_COMMANDS: u64 = 100_000;
/// Three spare segments are the reserve for a disk that others fill: two for acknowledgements to
/// take turns in, and one to remove so that a checkpoint fits.
const RESERVE_SPARES: usize = 3;

pub(super) struct Keeper {
    pub(super) index: Index,
    pub(super) chain: Chain,
    pub(super) manifest: Option<Manifest>,
    /// The live bytes by segment at this run's latest checkpoint, and at the one before.
    pub(super) live: Option<BTreeMap<SegmentId, u64>>,
    pub(super) live_before: BTreeMap<SegmentId, u64>,
    /// Segments that cannot be emptied, because a live body in them cannot be read.
    pub(super) damaged: BTreeSet<SegmentId>,
    /// Whether a spare has gone for the next checkpoint. If others took that room, they would take more.
    gave_spare: bool,
}

impl Keeper {
    pub(super) fn new(index: Index, chain: Chain, manifest: Option<Manifest>) -> Self {
        let (live, live_before, damaged) = Default::default();
        Self { index, chain, manifest, live, live_before, damaged, gave_spare: false }
    }

    /// Writes every group's changes as one delta, and then to sled.
    pub(super) fn checkpoint(&mut self, core: &Core) -> Result<(), Error> {
        let mut manifest = Manifest { replay_from: core.log.latest_commit(), reached: Vec::new() };
        let (mut frozen, mut live) = (Vec::new(), BTreeMap::new());
        core.commands.store(0, Relaxed);
        for id in GroupId::all() {
            let reached = core.change(id, |applied| {
                frozen.push((id, applied.state.rows.freeze()));
                applied
                    .state
                    .live
                    .by_segment
                    .iter()
                    .for_each(|(id, bytes)| *live.entry(*id).or_default() += bytes);
                Ok(applied.reached.clone())
            })?;
            let unapplied = core.replica(id).entries.lock().commit_after(reached.log_id);
            manifest.replay_from =
                unapplied.map_or(manifest.replay_from, |commit| commit.min(manifest.replay_from));
            manifest.reached.push(reached);
        }
        // A checkpoint names only synced bytes.
        core.noted(core.log.sync_blocking())?;
        let rows =
            || frozen.iter().flat_map(|(id, rows)| rows.iter().map(move |(key, value)| (*id, key, value)));
        let disk = &*core.options.disk;
        if rows().next().is_some() || self.manifest.as_ref() != Some(&manifest) {
            self.chain.add_delta(
                disk,
                &manifest,
                rows().map(|(id, key, value)| Ok((id, key.to_vec(), value.clone()))),
            )?;
        }
        core.noted(rows().try_for_each(|(id, key, value)| self.index.write(id, key, value.as_deref())))?;
        GroupId::all().for_each(|id| core.replica(id).applied.lock().state.rows.thaw());
        self.live_before = self.live.replace(live).unwrap_or_default();
        let manifest = self.manifest.insert(manifest);
        if self.chain.wants_base() && core.free_bytes()? > 2 * self.chain.bytes() {
            self.chain.rebase(disk, manifest, self.index.rows())?;
        }
        Ok(())
    }

    /// As [`Keeper::checkpoint`], but a full disk only puts it off. Returns whether it was made.
    pub(super) fn try_checkpoint(&mut self, core: &Core) -> Result<bool, Error> {
        // The last spare goes too if it must: only a checkpoint frees segments.
        if core.is_full()? && !std::mem::replace(&mut self.gave_spare, true) {
            core.log.give_up_spare()?;
        }
        // sled does not recover from a write that fails, so it is not offered one that might.
        let outcome = if core.is_full()? { Ok(false) } else { self.checkpoint(core).map(|()| true) };
        self.gave_spare &= !matches!(outcome, Ok(true));
        outcome.or_else(|error| if error.is_disk_full() { Ok(false) } else { Err(error) })
    }

    /// Retires the segments that neither the checkpoint nor a Raft log needs.
    fn reclaim(&self, core: &Core, busy: bool) -> Result<(), Error> {
        if let Some((manifest, live)) = self.manifest.as_ref().zip(self.live.as_ref()) {
            let needed_from = core.oldest_unpurged().into_iter().fold(manifest.replay_from, Ord::min).segment;
            let segments = core.log.segments();
            let old = segments.range(..needed_from).map(|(id, _)| *id);
            old.filter(|id| !live.contains_key(id) && !core.is_pinned(*id))
                .try_for_each(|id| core.log.retire(id))?;
        }
        let segment = u64::from(core.options.log.segment_bytes);
        let fewest = if core.is_short()? { 0 } else { RESERVE_SPARES };
        // Under load, enough to last from one checkpoint to the next.
        let more =
            if busy && fewest > 0 { 2 * core.options.checkpoint_bytes.div_ceil(segment) as usize } else { 0 };
        core.log
            .keep_spares(fewest..=RESERVE_SPARES + more)
            .or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
    }
}

impl Core {
    /// The earliest commit with an entry that a Raft log still holds.
    fn oldest_unpurged(&self) -> Option<Position> {
        self.replicas.iter().filter_map(|replica| replica.entries.lock().commit_after(None)).min()
    }

    pub(super) fn with_keeper<T>(
        &self,
        work: impl FnOnce(&mut Keeper) -> Result<T, Error>,
    ) -> Result<T, Error> {
        work(self.keeper.lock().as_mut().ok_or(Error::Closed)?)
    }

    /// As [`Core::with_keeper`], off the async threads.
    pub(super) async fn keep<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Keeper, &Core) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let core = self.clone();
        crate::blocking(move || core.with_keeper(|keeper| work(keeper, &core))).await
    }
}

impl Store {
    /// Looks after the store, and returns only when it has failed. It must then be closed and
    /// opened again.
    pub async fn maintain(&self) -> Error {
        tokio::select! {
            biased;
            error = self.core.failure.wait() => error.clone(),
            Err(error) = async { self.core.noted(self.keep().await) } => error,
            Err(error) = async { self.core.noted(self.scrub().await) } => error,
        }
    }

    /// Makes a checkpoint and copies sparse segments forward. Returns whether another has work to do.
    pub async fn checkpoint(&self) -> Result<bool, Error> {
        let made = self.core.keep(|keeper, core| keeper.try_checkpoint(core)).await?;
        if !made {
            tracing::warn!("the disk is too full for a checkpoint");
            return Ok(true);
        }
        let reached =
            self.core.keep(|keeper, _| Ok(GroupId::all().map(|id| keeper.reached(id)).collect::<Vec<_>>()));
        let noted =
            self.groups.iter().zip(reached.await?).map(|(group, at)| group.note_checkpoint(at.log_id));
        futures_util::future::try_join_all(noted).await?;
        let compact = |keeper: &mut Keeper, core: &Core| {
            GroupId::all().try_for_each(|id| core.move_stuck_entries(id))?;
            keeper.compact(core)
        };
        self.core.keep(compact).await
    }

    /// Gives back the segments that the latest checkpoint freed, as far as Raft has let go of them.
    pub async fn reclaim(&self, busy: bool) -> Result<(), Error> {
        self.core.keep(move |keeper, core| keeper.reclaim(core, busy)).await
    }

    async fn keep(&self) -> Result<Infallible, Error> {
        let (core, log) = (&self.core, &self.core.log);
        let (mut seen, mut wrote, mut checkpointed) = (0, Instant::now(), (0, Instant::now()));
        // Whether another checkpoint has work to do even if nothing more is written.
        let mut unfinished = true;
        self.reclaim(false).await?;
        loop {
            if log.appended_bytes() > seen {
                (seen, wrote) = (log.appended_bytes(), Instant::now());
            }
            let busy = wrote.elapsed() < QUIET;
            if !busy {
                log.seal().await?;
                seen = log.appended_bytes();
            }
            unfinished |= core.has_pins();
            // An entry counts from when it is appended: nothing wakes this loop when it is applied.
            let pending = unfinished || core.oldest_unpurged().is_some();
            // On a full disk a segment must be free again before the log has filled the other.
            let is_short = core.is_short()?;
            let span = if is_short {
                u64::from(core.options.log.segment_bytes) / 4
            } else {
                core.options.checkpoint_bytes
            };
            let overgrown =
                seen - checkpointed.0 >= span || core.commands.load(Relaxed) >= CHECKPOINT_COMMANDS;
            if (busy && overgrown) || (pending && checkpointed.1.elapsed() >= CHECKPOINT_AFTER) {
                unfinished = self.checkpoint().await? | core.has_pins();
                checkpointed = (seen, Instant::now());
                self.reclaim(busy).await?;
                // One more round once writes stop, to give up the spares that load needs.
                unfinished |= busy;
            } else if !is_short && log.spares() < RESERVE_SPARES {
                self.reclaim(busy).await?;
            }
            tokio::select! {
                () = core.purged.notified() => self.reclaim(busy).await?,
                () = sleep(TICK), if busy => {}
                () = log.activity(), if !busy => {}
                () = sleep_until(checkpointed.1 + CHECKPOINT_AFTER), if (pending || unfinished) && !busy => {}
            }
        }
    }
}
