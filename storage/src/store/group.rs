//! One Raft group: where changes are proposed and applied state is read.

use std::{
    collections::BTreeSet,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use openraft::{Config, Raft, ServerState, SnapshotPolicy, raft::ClientWriteResult};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use waypost_transport::Name;

use super::{
    Core,
    machine::Machine,
    raft::{Alone, Reached, Reply, Types},
    raft_log::{Entries, RaftLog},
};
use crate::{
    Error,
    state::{Applied, Command, Proposal, State},
};

/// Names a Raft group. The number of shards and the way names map to them are part of the format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupId(u8);

impl GroupId {
    /// The group that holds peers, invites and policy.
    pub const DIRECTORY: Self = Self(0);
    const SHARDS: u8 = 8;

    /// The shard that holds a peer's outbox.
    pub fn of(name: &Name) -> Self {
        Self(1 + (crc32fast::hash(name.as_str().as_bytes()) % u32::from(Self::SHARDS)) as u8)
    }

    /// The directory, then every shard.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..=Self::SHARDS).map(Self)
    }

    /// Its place in [`GroupId::all`].
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// This node's copy of a group.
pub(super) struct Replica {
    pub(super) applied: Mutex<AppliedState>,
    pub(super) entries: Mutex<Entries>,
}

pub(super) struct AppliedState {
    pub(super) state: State,
    pub(super) reached: Reached,
    /// Cleared while the state changes. If a change fails halfway it stays cleared, and the state
    /// is neither read nor checkpointed again.
    pub(super) whole: bool,
}

impl Core {
    pub(super) fn replica(&self, id: GroupId) -> &Replica {
        &self.replicas[id.index()]
    }

    /// The only way to a group's state, other than reading it.
    pub(super) fn change<T>(
        &self,
        id: GroupId,
        change: impl FnOnce(&mut AppliedState) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut applied = self.replica(id).applied.lock();
        self.noted(applied.check())?;
        let before = applied.state.live.total;
        applied.whole = false;
        let outcome = self.noted(change(&mut applied))?;
        applied.whole = true;
        self.live_bytes.fetch_add(applied.state.live.total.wrapping_sub(before), Relaxed);
        Ok(outcome)
    }
}

impl AppliedState {
    fn check(&self) -> Result<(), Error> {
        if self.whole { Ok(()) } else { Err(Error::Index("a change was left unfinished".into())) }
    }
}

/// A handle on a Raft group. Clones share it.
#[derive(Clone)]
pub struct Group {
    id: GroupId,
    core: Arc<Core>,
    raft: Raft<Types, Machine>,
}

fn stopped(error: impl ToString) -> Error {
    Error::Raft(error.to_string())
}

impl Group {
    pub(super) async fn start(core: Arc<Core>, id: GroupId) -> Result<Self, Error> {
        let config = Config {
            cluster_name: format!("group-{}", id.0),
            // The keeper checkpoints all groups together, by log bytes.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: 0,
            // A lone voter has nobody to send heartbeats to, and so no cause to wake.
            enable_tick: false,
            ..Config::default()
        };
        let (log, machine) = (RaftLog::new(core.clone(), id), Machine::new(core.clone(), id));
        let raft =
            Raft::new(core.options.node_id, Arc::new(config), Alone, log, machine).await.map_err(stopped)?;
        let group = Self { id, core, raft };
        match group.lead().await {
            Ok(()) => Ok(group),
            Err(error) => {
                group.stop().await;
                Err(error)
            }
        }
    }

    /// Becomes the leader, and applies all that the log holds.
    async fn lead(&self) -> Result<(), Error> {
        if !self.raft.is_initialized().await.map_err(stopped)? {
            self.raft.initialize(BTreeSet::from([self.core.options.node_id])).await.map_err(stopped)?;
        }
        self.raft.wait(None).state(ServerState::Leader, "the only voter leads").await.map_err(stopped)?;
        self.propose(Proposal::default()).await?.await.map(drop)
    }

    pub(super) async fn stop(&self) {
        self.raft.shutdown().await.ok();
    }

    /// Lets Raft know of the latest checkpoint, so that it purges the entries before it.
    pub(super) async fn note_checkpoint(&self) -> Result<(), Error> {
        self.raft.trigger().snapshot().await.map_err(stopped)
    }

    /// Hands a proposal to Raft. Proposals are applied in the order that these calls return in.
    pub async fn propose(&self, proposal: Proposal) -> Result<Ticket, Error> {
        let (reply, result) = oneshot::channel();
        self.core.noted(self.raft.client_write_ff(proposal, Some(Reply(reply))).await.map_err(stopped))?;
        Ok(Ticket { result, core: self.core.clone() })
    }

    /// Proposes one command that has no body, and waits for its result.
    pub async fn apply(&self, command: Command) -> Result<Applied, Error> {
        let mut results = self.propose(Proposal::new(vec![command], Vec::new())).await?.await?;
        Ok(results.pop().expect("a result for each command"))
    }

    /// Reads the applied state. Applying waits meanwhile, so keep it short.
    pub fn read<T>(&self, read: impl FnOnce(&State) -> Result<T, Error>) -> Result<T, Error> {
        let applied = self.core.replica(self.id).applied.lock();
        self.core.noted(applied.check().and_then(|()| read(&applied.state)))
    }
}

/// Resolves to one result per command, once a proposal is synced and applied. After an error the
/// proposal may or may not have been.
pub struct Ticket {
    result: oneshot::Receiver<ClientWriteResult<Types>>,
    core: Arc<Core>,
}

impl Future for Ticket {
    type Output = Result<Vec<Applied>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let result =
            ready!(Pin::new(&mut self.result).poll(cx)).map_err(|_| stopped("it dropped a proposal"));
        Poll::Ready(
            self.core.noted(result.and_then(|result| result.map_err(stopped))).map(|response| response.data),
        )
    }
}
