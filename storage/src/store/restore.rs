//! A new store, made of the exports of all groups.

use std::sync::Arc;

use bytes::Bytes;
use waypost_transport::{backup::Piece, codec};

use super::{
    Core, GroupId, Part, StoreOptions,
    raft::Reached,
    snapshot::{Image, Import},
};
use crate::Error;

pub(super) fn piece(id: GroupId, part: &Part, payload: Bytes) -> Piece {
    Piece { label: codec::encode(&(id, part)), payload }
}

/// A store that is being filled. Its node is the only voter of every group.
pub struct Restoring {
    core: Arc<Core>,
    /// By group. One is missing only after an error.
    imports: Vec<Option<Import>>,
}

impl Restoring {
    /// The disk must be empty.
    pub async fn begin(mut options: StoreOptions) -> Result<Self, Error> {
        options.log.create = true;
        let core = crate::blocking(move || Ok(Arc::new(Core::open(options)?.0))).await?;
        let mut imports = Vec::new();
        for _ in GroupId::all() {
            imports.push(Some(Import::begin(&core).await?));
        }
        Ok(Self { core, imports })
    }

    /// Takes the next piece of any group.
    pub async fn take(&mut self, Piece { label, payload }: Piece) -> Result<(), Error> {
        let (id, part): (GroupId, _) =
            codec::decode_stored(&label).map_err(|error| Error::Snapshot(error.0))?;
        let import = self.imports.get_mut(id.index()).and_then(Option::take);
        let import = import.ok_or_else(|| Error::Snapshot("a piece belongs to no group".into()))?;
        self.imports[id.index()] = Some(import.take(part, payload).await?);
        Ok(())
    }

    /// Makes it all last, and closes the store.
    pub async fn finish(self) -> Result<(), Error> {
        let Self { core, imports } = self;
        for (id, import) in GroupId::all().zip(imports) {
            let image = Image(Some(import.ok_or(Error::Closed)?));
            core.keep(move |keeper, core| keeper.install(core, id, Reached::default(), image)).await?;
            core.stand_alone(id)?;
        }
        core.keep(|keeper, core| keeper.checkpoint(core)).await?;
        core.log.close().await
    }
}
