//! One group's rows and live bodies as a stream of parts, which takes a few MiB of memory at either end.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use waypost_transport::codec;

use super::{
    Core, GroupId, Store,
    index::{self, Shelf},
    keeper::Keeper,
    raft::Reached,
    raft_log::Record,
    retention::Pin,
};
use crate::{
    Error,
    log::{Body, Location, Log, Unreadable, step},
    state::{
        Liveness, State, bodies_in_row,
        rows::{Rows, failed},
    },
};

/// What a payload of an [`Export`] holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Part {
    /// These bodies, one after another. The next rows refer to them.
    Bodies(Vec<Location>),
    /// Encoded rows.
    Rows,
}

/// A group as it was at one moment. While this exists, the segments of its bodies are not reused.
pub struct Export {
    id: GroupId,
    pub(super) reached: Reached,
    log: Log,
    shelf: Shelf,
    after: Option<ByteBuf>,
    rows: Option<Bytes>,
    bodies: VecDeque<Location>,
    damaged: u64,
    _pin: Arc<Pin>,
}

impl Store {
    /// Starts an export of all that the group has applied on this node.
    pub async fn export(&self, id: GroupId) -> Result<Export, Error> {
        Export::begin(&self.core, id).await
    }
}

impl Export {
    pub(super) async fn begin(core: &Arc<Core>, id: GroupId) -> Result<Self, Error> {
        let begin = move |keeper: &mut Keeper, core: &Core| {
            if core.is_full()? {
                return Err(Error::Snapshot("the disk is too full".into()));
            }
            keeper.checkpoint(core)?;
            // sled has no point-in-time view, but only the keeper writes to it.
            let shelf = keeper.index.copy(id)?;
            let segments = keeper.live.iter().flat_map(|live| live.keys().copied()).collect();
            Ok(Self {
                id,
                reached: keeper.reached(id),
                log: core.log.clone(),
                shelf,
                after: None,
                rows: None,
                bodies: VecDeque::new(),
                damaged: 0,
                _pin: core.pin(Pin::These(segments)),
            })
        };
        core.keep(begin).await
    }

    /// How many bodies so far were damaged on every node. Each was exported as zeros, and fails its
    /// checksum wherever it is imported.
    pub fn damaged(&self) -> u64 {
        self.damaged
    }

    /// As [`Export::next`], in the form that [`Restoring`](super::Restoring) takes.
    pub async fn next_piece(&mut self) -> Result<Option<waypost_transport::backup::Piece>, Error> {
        Ok(self.next().await?.map(|(part, payload)| super::restore::piece(self.id, &part, payload)))
    }

    /// The next part and its payload.
    pub async fn next(&mut self) -> Result<Option<(Part, Bytes)>, Error> {
        if self.rows.is_none() {
            let (tree, after) = (self.shelf.tree.clone(), self.after.clone());
            let (rows, bodies) = crate::blocking(move || index::chunk(&tree, after.as_ref())).await?;
            let Some((last, _)) = rows.last() else { return Ok(None) };
            (self.after, self.bodies) = (Some(last.clone()), bodies.into());
            self.rows = Some(codec::encode(&rows).into());
        }
        if self.bodies.is_empty() {
            return Ok(self.rows.take().map(|rows| (Part::Rows, rows)));
        }
        let count = step(self.bodies.make_contiguous());
        let (locations, mut payload): (Vec<_>, _) = (self.bodies.drain(..count).collect(), Vec::new());
        for (location, body) in locations.iter().zip(self.log.read(locations.clone()).await?) {
            payload.extend_from_slice(&match body {
                Ok(body) => body,
                Err(Unreadable::Damaged(_)) => {
                    self.damaged += 1;
                    location.shape().blank()
                }
                Err(gone) => return Err(Error::Snapshot(gone.to_string())),
            });
        }
        Ok(Some((Part::Bodies(locations), payload.into())))
    }
}

/// An export on its way in. It changes nothing until it is installed.
pub(super) struct Import {
    core: Arc<Core>,
    shelf: Shelf,
    state: State,
    /// Where the bodies of the next rows went.
    copies: HashMap<Location, Location>,
    _pin: Arc<Pin>,
}

impl Import {
    pub(super) async fn begin(core: &Arc<Core>) -> Result<Self, Error> {
        let shelf = core.keep(|keeper, _| keeper.index.shelf()).await?;
        let state = State::new(Rows::new(shelf.tree.clone()), Liveness::default())?;
        let _pin = core.pin(Pin::From(core.log.latest_commit().segment));
        Ok(Self { core: core.clone(), shelf, state, copies: HashMap::new(), _pin })
    }

    pub(super) async fn take(mut self, part: Part, payload: Bytes) -> Result<Self, Error> {
        crate::blocking(move || {
            if self.core.is_short()? {
                return Err(Error::Snapshot("the disk is too full".into()));
            }
            match part {
                Part::Bodies(locations) => self.take_bodies(locations, payload)?,
                Part::Rows => self.take_rows(&payload)?,
            }
            Ok(self)
        })
        .await
    }

    fn take_bodies(&mut self, locations: Vec<Location>, mut payload: Bytes) -> Result<(), Error> {
        let bodies = Body::cut(&mut payload, locations.iter().map(|location| location.shape()));
        let bodies = bodies.ok_or_else(|| Error::Snapshot("a part is cut short".into()))?;
        let record = codec::encode(&Record::<()>::Copies);
        for (old, body) in locations.into_iter().zip(bodies) {
            self.copies.insert(old, self.core.log.append(&record, &[body])?.bodies[0]);
        }
        self.core.log.sync_blocking()
    }

    fn take_rows(&mut self, payload: &[u8]) -> Result<(), Error> {
        let rows: index::Chunk = codec::decode_stored(payload).map_err(|error| Error::Snapshot(error.0))?;
        let copies = std::mem::take(&mut self.copies);
        for (key, row) in rows.iter().filter(|(key, _)| !key.is_empty()) {
            self.shelf.tree.insert(key, &row[..]).map_err(failed)?;
            let bodies = bodies_in_row(key, row)?;
            if !bodies.iter().all(|body| copies.contains_key(body)) {
                return Err(Error::Snapshot("a row came without its bodies".into()));
            }
            if !bodies.is_empty() {
                bodies.into_iter().for_each(|body| self.state.live.add(body));
                self.state.relocate(key, &copies)?;
            }
        }
        for (key, row) in self.state.rows.freeze().iter() {
            self.shelf.write(key, row.as_deref())?;
        }
        self.state.rows.thaw();
        Ok(())
    }
}

/// What Raft is given to install; `None` is a group without rows. What Raft is given to send is
/// always `None`, since the sender makes its own [`Export`].
pub(super) struct Image(pub(super) Option<Import>);

impl Keeper {
    /// How far the group had come at the latest checkpoint.
    pub(super) fn reached(&self, id: GroupId) -> Reached {
        self.manifest.as_ref().map(|manifest| manifest.reached[id.index()].clone()).unwrap_or_default()
    }

    /// Replaces the group's state, in one step on disk: a new base checkpoint.
    pub(super) fn install(
        &mut self,
        core: &Core,
        id: GroupId,
        reached: Reached,
        image: Image,
    ) -> Result<(), Error> {
        self.checkpoint(core)?;
        let (shelf, live, _pin) = match image.0 {
            Some(Import { shelf, state, _pin, .. }) => (shelf, state.live, Some(_pin)),
            None => (self.index.shelf()?, Liveness::default(), None),
        };
        let mut state = State::new(Rows::new(shelf.tree.clone()), live)?;
        let _former = self.index.replace(id, shelf);
        let manifest = self.manifest.as_mut().expect("a checkpoint was just made");
        manifest.reached[id.index()] = reached.clone();
        core.noted(self.chain.replace(&*core.options.disk, manifest, self.index.rows()))?;
        core.change(id, |applied| {
            state.tally = std::mem::take(&mut applied.state.tally);
            (applied.state, applied.reached) = (state, reached);
            Ok(())
        })?;
        core.announce(id, true);
        // This counts the new bodies as live, before the pin lets go of them.
        core.noted(self.checkpoint(core))
    }
}
