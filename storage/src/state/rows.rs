//! A group's state as typed rows: those changed since the last checkpoint in memory, over sled.
//!
//! sled is written only with what a checkpoint holds. So it always equals the latest checkpoint,
//! which gives the point-in-time view that sled itself lacks.

use std::{any::Any, borrow::Cow, collections::BTreeMap, marker::PhantomData, ops::Bound, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};
use smallvec::SmallVec;
use waypost_transport::{Name, codec};

use crate::Error;

/// The first byte of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Table {
    Outboxes = 1,
    Pages = 2,
    Shares = 3,
    Marks = 4,
    Keys = 5,
    Endings = 6,
    Peers = 7,
    Invites = 8,
    Policy = 9,
    Sweep = 10,
    Graves = 20,
    Timers = 21,
    Horizon = 22,
    Roll = 100,
    Leases = 23,
    Epoch = 60,
    Tokens = 61,
    Removals = 62,
    ReplyLeases = 40,
    ReplyOwners = 41,
    Stocks = 80,
    Reports = 81,
    Pauses = 120,
    Channels = 30,
    Members = 31,
    Feeds = 32,
    Attention = 33,
}

pub(crate) trait Row: Serialize + DeserializeOwned + Clone + Send + 'static {
    const TABLE: Table;
}

pub(crate) type RawKey = SmallVec<[u8; 48]>;
/// Encoded rows; `None` is a removal.
pub(crate) type Changes = BTreeMap<RawKey, Option<Vec<u8>>>;

/// The key of a row of type `V`. Its bytes sort as its parts do.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Key<V>(pub(crate) RawKey, PhantomData<V>);

impl<V: Row> Key<V> {
    pub(crate) fn table() -> Self {
        Self::from_raw(&[V::TABLE as u8])
    }

    pub(crate) fn from_raw(bytes: &[u8]) -> Self {
        Self(RawKey::from_slice(bytes), PhantomData)
    }

    pub(crate) fn of(name: &Name) -> Self {
        Self::table().name(name)
    }

    pub(crate) fn name(self, name: &Name) -> Self {
        self.bytes(name.as_str().as_bytes()).bytes(&[0])
    }

    pub(crate) fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    pub(crate) fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// The least key above this one.
    pub(crate) fn successor(self) -> Self {
        self.bytes(&[0])
    }

    /// The `index`th of the names that the key starts with.
    pub(crate) fn name_at(&self, index: usize) -> Result<Name, Error> {
        name_in(&self.0, index)
    }
}

/// The `index`th of the names that an encoded key starts with.
pub(crate) fn name_in(key: &[u8], index: usize) -> Result<Name, Error> {
    let bytes = key[1..].split(|byte| *byte == 0).nth(index).unwrap_or_default();
    String::from_utf8_lossy(bytes).parse().map_err(failed)
}

/// A row and its key.
type Found<'a, V> = (Key<V>, Cow<'a, V>);

trait Changed: Any + Send {
    fn encode(&self) -> Vec<u8>;
}

impl<V: Row> Changed for V {
    fn encode(&self) -> Vec<u8> {
        codec::encode(self)
    }
}

pub(crate) fn failed(error: impl ToString) -> Error {
    Error::Index(error.to_string())
}

pub(crate) fn decode<V: Row>(bytes: &[u8]) -> Result<V, Error> {
    codec::decode_stored(bytes).map_err(failed)
}

const ONE_TYPE: &str = "a table holds one type of row";

pub(crate) struct Rows {
    changed: BTreeMap<RawKey, Option<Box<dyn Changed>>>,
    /// What a checkpoint has taken and sled may not have yet.
    frozen: Arc<Changes>,
    tree: sled::Tree,
}

impl Rows {
    pub(crate) fn new(tree: sled::Tree) -> Self {
        Self { changed: BTreeMap::new(), frozen: Arc::default(), tree }
    }

    pub(crate) fn get<V: Row>(&self, key: &Key<V>) -> Result<Option<Cow<'_, V>>, Error> {
        Ok(match self.changed.get(&key.0) {
            Some(row) => {
                row.as_deref().map(|row| Cow::Borrowed((row as &dyn Any).downcast_ref().expect(ONE_TYPE)))
            }
            None => unchanged(&self.frozen, &self.tree, key)?.map(Cow::Owned),
        })
    }

    /// The row to change, which starts as the default if there is none.
    pub(crate) fn entry<V: Row + Default>(&mut self, key: &Key<V>) -> Result<&mut V, Error> {
        use std::collections::btree_map::Entry;
        let row = match self.changed.entry(key.0.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(unchanged(&self.frozen, &self.tree, key)?.map(|row| Box::new(row) as _))
            }
        };
        let row: &mut dyn Changed = &mut **row.get_or_insert_with(|| Box::new(V::default()));
        Ok((row as &mut dyn Any).downcast_mut().expect(ONE_TYPE))
    }

    pub(crate) fn put<V: Row>(&mut self, key: Key<V>, row: V) {
        self.changed.insert(key.0, Some(Box::new(row)));
    }

    pub(crate) fn remove<V: Row>(&mut self, key: Key<V>) {
        self.changed.insert(key.0, None);
    }

    /// Removes every row whose key starts with `prefix`.
    pub(crate) fn remove_all<V: Row>(&mut self, prefix: &Key<V>) -> Result<(), Error> {
        let mut from = prefix.clone();
        while let Some((key, _)) = self.first(prefix, from)? {
            self.remove(key.clone());
            from = key.successor();
        }
        Ok(())
    }

    /// The first row at or after `from` whose key starts with `prefix`.
    pub(crate) fn first<V: Row>(
        &self,
        prefix: &Key<V>,
        mut from: Key<V>,
    ) -> Result<Option<Found<'_, V>>, Error> {
        loop {
            let bounds = || (Bound::Included(&from.0[..]), Bound::Unbounded);
            let stored = self.tree.range::<&[u8], _>(bounds()).next().transpose().map_err(failed)?;
            let candidates = [
                self.changed.range::<[u8], _>(bounds()).next().map(|(key, _)| &key[..]),
                self.frozen.range::<[u8], _>(bounds()).next().map(|(key, _)| &key[..]),
                stored.as_ref().map(|(key, _)| &key[..]),
            ];
            let Some(least) = candidates.into_iter().flatten().min().filter(|key| key.starts_with(&prefix.0))
            else {
                return Ok(None);
            };
            let key = Key::from_raw(least);
            match self.get(&key)? {
                Some(row) => return Ok(Some((key, row))),
                None => from = key.successor(),
            }
        }
    }

    /// The rows at or after `from` whose keys start with `prefix`.
    pub(crate) fn scan<V: Row>(
        &self,
        prefix: Key<V>,
        from: Key<V>,
    ) -> impl Iterator<Item = Result<Found<'_, V>, Error>> {
        let mut from = Some(from);
        std::iter::from_fn(move || {
            let found = self.first(&prefix, from.take()?).transpose()?;
            from = found.as_ref().ok().map(|(key, _)| key.clone().successor());
            Some(found)
        })
    }

    /// All changes that no finished checkpoint holds.
    pub(crate) fn freeze(&mut self) -> Arc<Changes> {
        let encoded = std::mem::take(&mut self.changed)
            .into_iter()
            .map(|(key, row)| (key, row.map(|row| row.encode())));
        Arc::make_mut(&mut self.frozen).extend(encoded);
        self.frozen.clone()
    }

    /// sled has what was frozen.
    pub(crate) fn thaw(&mut self) {
        self.frozen = Arc::default();
    }
}

fn unchanged<V: Row>(frozen: &Changes, tree: &sled::Tree, key: &Key<V>) -> Result<Option<V>, Error> {
    match frozen.get(&key.0) {
        Some(row) => row.as_deref().map(decode).transpose(),
        None => tree.get(&key.0).map_err(failed)?.as_deref().map(decode).transpose(),
    }
}
