//! Every group's Raft vote, in one small file.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    GroupId,
    raft::{LogId, Vote},
};
use crate::{
    Error,
    disk::Disk,
    framed::{self, FrameReader},
};

pub(super) const FILE: &str = "votes";

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Ballot {
    pub(super) vote: Option<Vote>,
    /// The end of a log that the node gave up. No candidate with less gets its vote.
    pub(super) floor: Option<LogId>,
}

pub(super) struct Votes {
    saved: Mutex<BTreeMap<GroupId, Ballot>>,
    /// Changes that wait for the next write, so that groups which vote at once share one.
    changed: Mutex<BTreeMap<GroupId, Ballot>>,
    /// Held while the file is replaced, so that readers never wait for the disk.
    saving: Mutex<()>,
}

impl Votes {
    pub(super) fn load(disk: &Arc<dyn Disk>) -> Result<Self, Error> {
        let mut saved = BTreeMap::new();
        if disk.names()?.iter().any(|name| name == FILE) {
            let mut file = FrameReader::open(disk, FILE)?;
            while let Some(votes) = file.read()? {
                saved = votes;
            }
        }
        Ok(Self { saved: Mutex::new(saved), changed: Mutex::default(), saving: Mutex::default() })
    }

    pub(super) fn get(&self, id: GroupId) -> Ballot {
        self.saved.lock().get(&id).copied().unwrap_or_default()
    }

    /// Returns when the change is synced. A group makes one change at a time.
    pub(super) fn change(
        &self,
        disk: &dyn Disk,
        id: GroupId,
        change: impl FnOnce(&mut Ballot),
    ) -> Result<(), Error> {
        change(self.changed.lock().entry(id).or_insert(self.get(id)));
        let _saving = self.saving.lock();
        let changed = self.changed.lock().clone();
        if !changed.contains_key(&id) {
            return Ok(());
        }
        let mut votes = self.saved.lock().clone();
        votes.extend(&changed);
        framed::save(disk, FILE, &votes)?;
        *self.saved.lock() = votes;
        self.changed.lock().retain(|id, _| !changed.contains_key(id));
        Ok(())
    }
}
