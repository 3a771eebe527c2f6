//! Every group's Raft vote, in one small file.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{GroupId, raft::Vote};
use crate::{
    Error,
    disk::Disk,
    framed::{FrameReader, FrameWriter},
};

pub(super) const FILE: &str = "votes";

pub(super) struct Votes {
    saved: Mutex<BTreeMap<GroupId, Vote>>,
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
        Ok(Self { saved: Mutex::new(saved), saving: Mutex::default() })
    }

    pub(super) fn get(&self, id: GroupId) -> Option<Vote> {
        self.saved.lock().get(&id).copied()
    }

    pub(super) fn set(&self, disk: &dyn Disk, id: GroupId, vote: Vote) -> Result<(), Error> {
        let _saving = self.saving.lock();
        let mut votes = self.saved.lock().clone();
        votes.insert(id, vote);
        let mut file = FrameWriter::create(disk, FILE)?;
        file.push(&votes)?;
        file.commit()?;
        *self.saved.lock() = votes;
        Ok(())
    }
}
