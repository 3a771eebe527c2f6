//! sled, as the place where the latest checkpoint can be looked up. Its files are never trusted
//! across a stop: its flush is no fsync, and verifying them would cost as much as a rebuild.

use std::{io, path::Path, sync::Arc};

use super::{GroupId, checkpoint::RowSource};
use crate::{Error, state::rows::failed};

pub(super) struct Index {
    /// By group.
    trees: Vec<sled::Tree>,
    _db: sled::Db,
}

impl Index {
    /// Makes an empty one, in place of whatever `dir` holds.
    pub(super) fn create(dir: &Path, cache_bytes: u64) -> Result<Self, Error> {
        match std::fs::remove_dir_all(dir) {
            // A predecessor in this process may still be letting go of its files. The next start removes them.
            Err(error)
                if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::DirectoryNotEmpty) =>
            {
                return Err(Error::Io(dir.into(), Arc::new(error)));
            }
            _ => {}
        }
        let path = dir.join(format!("{:08x}", rand::random::<u32>()));
        let db = sled::Config::new()
            .path(path)
            .temporary(true)
            .cache_capacity(cache_bytes)
            .open()
            .map_err(failed)?;
        let trees = GroupId::all()
            .map(|id| db.open_tree([id.index() as u8]))
            .collect::<Result<_, _>>()
            .map_err(failed)?;
        Ok(Self { trees, _db: db })
    }

    pub(super) fn tree(&self, id: GroupId) -> &sled::Tree {
        &self.trees[id.index()]
    }

    /// One row at a time: a sled batch would hold a process-wide lock against every reader.
    pub(super) fn write(&self, id: GroupId, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
        let tree = self.tree(id);
        value.map_or_else(|| tree.remove(key), |value| tree.insert(key, value)).map(drop).map_err(failed)
    }

    pub(super) fn rows(&self) -> impl RowSource {
        GroupId::all().flat_map(|id| {
            self.tree(id).iter().map(move |row| {
                row.map(|(key, value)| (id, key.to_vec(), Some(value.to_vec()))).map_err(failed)
            })
        })
    }

    /// Shows `visit` each row that refers to bodies, with those bodies.
    pub(super) fn visit_bodies(
        &self,
        id: GroupId,
        mut visit: impl FnMut(&[u8], Vec<crate::log::Location>),
    ) -> Result<(), Error> {
        use crate::state::{bodies_in_row, rows::Table};
        for row in self.tree(id).range([Table::Outboxes as u8]..[Table::Pages as u8 + 1]) {
            let (key, value) = row.map_err(failed)?;
            visit(&key, bodies_in_row(&key, &value)?);
        }
        Ok(())
    }
}
