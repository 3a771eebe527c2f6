//! A group's Raft state machine. Its snapshots are the node's checkpoints.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures_util::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, OptionalSend, RaftSnapshotBuilder, SnapshotMeta, StoredMembership,
    alias::{SnapshotMetaOf, StoredMembershipOf},
    storage::{EntryResponder, RaftStateMachine},
};

use super::{
    Core, GroupId,
    raft::{Entry, LogId, Reached, Snapshot, Types},
    snapshot::Image,
};
use crate::{
    Error,
    state::{Applied, Command},
};

#[derive(Clone)]
pub(super) struct Machine {
    core: Arc<Core>,
    id: GroupId,
    /// Whether building a snapshot must make a checkpoint, rather than take the latest.
    forced: bool,
}

impl Machine {
    pub(super) fn new(core: Arc<Core>, id: GroupId) -> Self {
        Self { core, id, forced: false }
    }

    pub(super) fn apply_entry(
        &self,
        Entry { log_id, payload }: Entry,
        is_own: bool,
    ) -> Result<Vec<Applied>, Error> {
        let revises = self.id == GroupId::DIRECTORY
            && matches!(&payload, EntryPayload::Normal(proposal) if proposal.commands.iter().any(Command::revises));
        let results = self.core.change(self.id, |applied| {
            applied.reached.log_id = Some(log_id);
            applied.state.tally.is_counting = is_own;
            let moved =
                applied.has_moved_entries.then(|| self.core.replica(self.id).entries.lock().get(log_id));
            match moved.flatten().map_or(payload, |moved| moved.payload) {
                EntryPayload::Normal(proposal) => return applied.state.apply(&proposal),
                EntryPayload::Membership(members) => {
                    applied.reached.membership = StoredMembership::new(Some(log_id), members)
                }
                EntryPayload::Blank => {}
            }
            Ok(Vec::new())
        })?;
        self.core.commands.fetch_add(results.len() as u64, Relaxed);
        self.core.announce(self.id, revises);
        Ok(results)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> io::Result<T> {
        let machine = self.clone();
        crate::blocking(move || work(&machine)).await.map_err(io::Error::other)
    }
}

fn snapshot(Reached { log_id, membership }: Reached) -> Snapshot {
    Snapshot {
        meta: SnapshotMeta { last_log_id: log_id, last_membership: membership },
        snapshot: Image(None),
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.blocking(|Self { core, id, forced }| {
            core.with_keeper(|keeper| {
                if *forced {
                    keeper.checkpoint(core)?;
                }
                Ok(snapshot(keeper.reached(*id)))
            })
        })
        .await
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let Reached { log_id, membership } = self.core.replica(self.id).applied.lock().reached.clone();
        Ok((log_id, membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let results = self.apply_entry(entry, responder.is_some()).map_err(io::Error::other)?;
            if let Some(responder) = responder {
                responder.send(results);
            }
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, forced: bool) -> Option<Self> {
        Some(Self { forced, ..self.clone() })
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        Self { forced: true, ..self.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, image: Image) -> io::Result<()> {
        let reached = Reached { log_id: meta.last_log_id, membership: meta.last_membership.clone() };
        self.blocking(|Self { core, id, .. }| {
            core.noted(core.with_keeper(|keeper| keeper.install(core, *id, reached, image)))
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let snapshot = self
            .blocking(|Self { core, id, .. }| core.with_keeper(|keeper| Ok(snapshot(keeper.reached(*id)))))
            .await?;
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }
}
