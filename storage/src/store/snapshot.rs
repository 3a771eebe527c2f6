//! A Raft snapshot: one group's rows in a checkpoint, and the bodies that they refer to.

use openraft::SnapshotMeta;

use super::{
    Core, GroupId, checkpoint,
    compaction::copy_bodies,
    keeper::Keeper,
    raft::{Reached, Snapshot},
};
use crate::{
    Error,
    framed::FrameReader,
    log::Log,
    state::{
        Liveness, bodies_in_row,
        rows::{Changes, RawKey},
    },
};

/// The open files of a checkpoint, which outlive their names, and the log of its bodies.
pub(super) struct Image {
    files: Vec<FrameReader>,
    log: Log,
}

impl Keeper {
    /// The group as the latest checkpoint has it.
    pub(super) fn snapshot(&self, core: &Core, id: GroupId) -> Result<Snapshot, Error> {
        let reached =
            self.manifest.as_ref().map(|manifest| manifest.reached[id.index()].clone()).unwrap_or_default();
        Ok(Snapshot {
            meta: SnapshotMeta { last_log_id: reached.log_id, last_membership: reached.membership },
            snapshot: Image { files: self.chain.open(&core.options.disk)?, log: core.log.clone() },
        })
    }

    /// Replaces the group's state with an image's, copying its bodies into this node's log.
    pub(super) fn install(
        &mut self,
        core: &Core,
        id: GroupId,
        reached: Reached,
        image: Image,
    ) -> Result<(), Error> {
        let mut rows = Changes::new();
        for mut file in image.files {
            checkpoint::read(&mut file, |(group, chunk)| {
                let own = chunk.into_iter().filter(|_| group == id);
                rows.extend(
                    own.map(|(key, value)| (RawKey::from_slice(&key), value.map(|value| value.into_vec()))),
                );
                Ok(())
            })?;
        }
        let (mut keys, mut bodies, mut live) = (Vec::new(), Vec::new(), Liveness::default());
        for (key, value) in rows.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))) {
            let found = bodies_in_row(key, value)?;
            keys.extend((!found.is_empty()).then(|| key.clone()));
            bodies.extend(found);
        }
        bodies.iter().for_each(|body| live.add(*body));
        let wanted = bodies.len();
        let copies = copy_bodies(&image.log, &core.log, bodies)?;
        if copies.len() < wanted {
            return Err(Error::Raft("a snapshot lacks some of its bodies".into()));
        }
        core.change(id, |applied| {
            applied.state.rows.replace(rows)?;
            applied.state.rebuild_ledger()?;
            (applied.state.live, applied.reached) = (live, reached);
            keys.iter().try_for_each(|key| applied.state.relocate(key, &copies))
        })?;
        self.checkpoint(core)
    }
}
