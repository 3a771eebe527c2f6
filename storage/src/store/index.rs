//! sled, as the place where the latest checkpoint can be looked up. Its files are never trusted
//! across a stop: its flush is no fsync, and verifying them would cost as much as a rebuild.

use std::{io, ops::Bound, path::Path, sync::Arc};

use serde_bytes::ByteBuf;

use super::{
    GroupId,
    checkpoint::{self, Manifest, RowSource},
};
use crate::{
    Error,
    framed::FrameReader,
    log::Location,
    state::{
        Liveness, bodies_in_row,
        rows::{Table, failed},
    },
};

const CHUNK_BYTES: usize = 256 << 10;

/// Keys and their encoded rows.
pub(super) type Chunk = Vec<(ByteBuf, ByteBuf)>;

/// The next rows of a tree, and the bodies that they refer to in the order of the log.
pub(super) fn chunk(tree: &sled::Tree, after: Option<&ByteBuf>) -> Result<(Chunk, Vec<Location>), Error> {
    let from = after.map_or(Bound::Unbounded, |after| Bound::Excluded(&after[..]));
    let (mut rows, mut bodies, mut bytes) = (Chunk::new(), Vec::new(), 0);
    for row in tree.range::<&[u8], _>((from, Bound::Unbounded)) {
        let (key, row) = row.map_err(failed)?;
        bodies.extend(bodies_in_row(&key, &row)?);
        rows.push((key.to_vec().into(), row.to_vec().into()));
        bytes += key.len() + row.len();
        if bytes >= CHUNK_BYTES {
            break;
        }
    }
    bodies.sort();
    Ok((rows, bodies))
}

/// A tree of one group's rows.
pub(super) struct Shelf {
    pub(super) tree: sled::Tree,
    /// Set if the tree goes when this does. A group's own trees go with the database.
    db: Option<sled::Db>,
}

impl Shelf {
    /// One row at a time: a sled batch would hold a process-wide lock against every reader.
    pub(super) fn write(&self, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
        value
            .map_or_else(|| self.tree.remove(key), |value| self.tree.insert(key, value))
            .map(drop)
            .map_err(failed)
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        if let (Some(db), Ok(runtime)) = (self.db.take(), tokio::runtime::Handle::try_current()) {
            let name = self.tree.name();
            runtime.spawn_blocking(move || db.drop_tree(name));
        }
    }
}

pub(super) struct Index {
    /// By group.
    shelves: Vec<Shelf>,
    db: sled::Db,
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
        let shelf = |id: GroupId| db.open_tree([id.index() as u8]).map(|tree| Shelf { tree, db: None });
        Ok(Self { shelves: GroupId::all().map(shelf).collect::<Result<_, _>>().map_err(failed)?, db })
    }

    pub(super) fn tree(&self, id: GroupId) -> &sled::Tree {
        &self.shelves[id.index()].tree
    }

    pub(super) fn write(&self, id: GroupId, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
        self.shelves[id.index()].write(key, value)
    }

    /// Takes in a checkpoint's file, and returns its manifest.
    pub(super) fn load(&self, file: &mut FrameReader) -> Result<Manifest, Error> {
        checkpoint::read(file, |(id, rows)| {
            rows.iter()
                .try_for_each(|(key, value)| self.write(id, key, value.as_ref().map(|value| &value[..])))
        })
    }

    /// An empty tree that belongs to no group.
    pub(super) fn shelf(&self) -> Result<Shelf, Error> {
        let tree = self.db.open_tree(rand::random::<[u8; 16]>()).map_err(failed)?;
        Ok(Shelf { tree, db: Some(self.db.clone()) })
    }

    pub(super) fn copy(&self, id: GroupId) -> Result<Shelf, Error> {
        let copy = self.shelf()?;
        for row in self.tree(id) {
            row.and_then(|(key, row)| copy.tree.insert(key, row)).map_err(failed)?;
        }
        Ok(copy)
    }

    /// Gives a group another tree, and returns the one it had.
    pub(super) fn replace(&mut self, id: GroupId, mut shelf: Shelf) -> Shelf {
        let own = &mut self.shelves[id.index()];
        std::mem::swap(&mut own.tree, &mut shelf.tree);
        shelf
    }

    pub(super) fn rows(&self) -> impl RowSource {
        GroupId::all().flat_map(|id| {
            self.tree(id).iter().map(move |row| {
                row.map(|(key, value)| (id, key.to_vec(), Some(value.to_vec()))).map_err(failed)
            })
        })
    }

    /// The bodies that a group's rows refer to, added up.
    pub(super) fn liveness(&self, id: GroupId) -> Result<Liveness, Error> {
        let mut live = Liveness::default();
        self.visit_bodies(id, |_, bodies| bodies.into_iter().for_each(|body| live.add(body))).map(|()| live)
    }

    /// Shows `visit` each row that refers to bodies, with those bodies.
    pub(super) fn visit_bodies(
        &self,
        id: GroupId,
        mut visit: impl FnMut(&[u8], Vec<Location>),
    ) -> Result<(), Error> {
        for row in self.tree(id).range([Table::Outboxes as u8]..[Table::Pages as u8 + 1]) {
            let (key, value) = row.map_err(failed)?;
            visit(&key, bodies_in_row(&key, &value)?);
        }
        Ok(())
    }
}
