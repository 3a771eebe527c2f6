//! One Raft group: where changes are proposed and applied state is read.

use std::{
    collections::BTreeSet,
    fmt,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use openraft::{Config, ServerState, SnapshotPolicy, error::Fatal, raft::ClientWriteResult};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use waypost_transport::{Name, cluster::NodeId};

use super::{
    Core,
    caller::Callers,
    machine::Machine,
    raft::{Reached, Reply, Types},
    raft_log::{Entries, RaftLog},
    retention::Retention,
};
use crate::{
    Error,
    log::Location,
    state::{Applied, Command, Proposal, State},
};

/// Names a Raft group. The number of shards and the way names map to them are part of the format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::DIRECTORY { f.pad("the directory") } else { write!(f, "shard {}", self.0) }
    }
}

/// How far a node's copy of the directory has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Edition {
    /// The index of the last entry that was applied.
    pub applied: Option<u64>,
    /// Counts, since the store was opened, the changes that running actors must notice.
    pub revision: u64,
}

/// This node's copy of a group.
pub(super) struct Replica {
    pub(super) applied: Mutex<AppliedState>,
    pub(super) entries: Mutex<Entries>,
    pub(super) retention: Mutex<Retention>,
    /// Names the followers that lag too far to be waited for. Raft purges nothing while it streams to one.
    pub(super) abandoned: watch::Sender<BTreeSet<NodeId>>,
    /// Damaged bodies of entries that may be uncommitted, with the entries' indexes.
    pub(super) flawed: Mutex<Vec<(u64, Location)>>,
}

pub(super) struct AppliedState {
    pub(super) state: State,
    pub(super) reached: Reached,
    /// Cleared while the state changes. If a change fails halfway it stays cleared, and the state
    /// is neither read nor checkpointed again.
    pub(super) whole: bool,
    /// If so, an entry that Raft read a moment ago may name bodies where they no longer are.
    pub(super) has_moved_entries: bool,
}

impl Core {
    pub(super) fn replica(&self, id: GroupId) -> &Replica {
        &self.replicas[id.index()]
    }

    /// Tells those who watch the directory that it has changed, if this group is it.
    pub(super) fn announce(&self, id: GroupId, revises: bool) {
        if id == GroupId::DIRECTORY {
            let applied = self.replica(id).applied.lock().reached.log_id.map(|log_id| log_id.index);
            self.edition.send_modify(|edition| {
                *edition = Edition { applied, revision: edition.revision + u64::from(revises) }
            });
        }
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

type Raft = openraft::Raft<Types, Machine>;

/// A handle on a Raft group. Clones share it.
#[derive(Clone)]
pub struct Group {
    pub(super) id: GroupId,
    pub(super) core: Arc<Core>,
    /// Replaced when the node gives up its copy.
    raft: Arc<Mutex<Raft>>,
}

fn stopped(error: impl ToString) -> Error {
    Error::Raft(error.to_string())
}

async fn start_raft(core: &Arc<Core>, id: GroupId) -> Result<Raft, Error> {
    let timeout = core.options.election_timeout.as_millis() as u64;
    let config = Config {
        cluster_name: id.to_string(),
        // A follower waits out the maximum as its leader's lease, and then a time between the two.
        election_timeout_min: timeout / 2,
        election_timeout_max: timeout,
        heartbeat_interval: timeout / 4,
        // The keeper checkpoints all groups together, by log bytes, and says what to purge.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A snapshot takes as long as its backlog needs, and fails when its connection does.
        install_snapshot_timeout: 7 * 24 * 3600 * 1000,
        backoff: Some("10ms 20ms ...200ms".into()),
        enable_tick: false,
        enable_pre_vote: Some(true),
        enable_elect: core.replica(id).flawed.lock().is_empty(),
        // That campaign skips the pre-vote, and would unseat whoever has taken over.
        enable_leader_restore: Some(false),
        // Damage to a follower's last commit passes for a torn write. Otherwise the leader would panic.
        allow_log_reversion: Some(true),
        ..Config::default()
    };
    let (log, machine) = (RaftLog::new(core.clone(), id), Machine::new(core.clone(), id));
    let config = Arc::new(config.validate().map_err(stopped)?);
    Raft::new(core.options.node_id, config, Callers(core.clone(), id), log, machine).await.map_err(stopped)
}

impl Group {
    pub(super) async fn start(core: Arc<Core>, id: GroupId) -> Result<Self, Error> {
        let raft = Arc::new(Mutex::new(start_raft(&core, id).await?));
        let group = Self { id, core, raft };
        match group.lead_if_alone().await {
            Ok(()) => Ok(group),
            Err(error) => {
                group.stop().await;
                Err(error)
            }
        }
    }

    pub(super) fn raft(&self) -> Raft {
        self.raft.lock().clone()
    }

    /// The only voter leads at once, and applies all that its log holds.
    async fn lead_if_alone(&self) -> Result<(), Error> {
        let (raft, alone) = (self.raft(), BTreeSet::from([self.core.options.node_id]));
        let voters = raft.with_raft_state(|state| state.membership_state.effective().voter_ids().collect());
        let voters: BTreeSet<_> = voters.await.map_err(stopped)?;
        if voters.is_empty() && self.core.options.founds {
            raft.initialize(alone).await.map_err(stopped)?;
        } else if voters == alone {
            raft.trigger().elect(false).await.map_err(stopped)?;
        } else {
            return Ok(());
        }
        raft.wait(None).state(ServerState::Leader, "the only voter leads").await.map_err(stopped)?;
        self.catch_up().await
    }

    /// As the leader, applies all that earlier leaders committed.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.propose(Proposal::default()).await?.await.map(drop)
    }

    pub(super) async fn stop(&self) {
        self.raft().shutdown().await.ok();
    }

    pub(super) async fn restart(&self) -> Result<(), Error> {
        let raft = start_raft(&self.core, self.id).await?;
        *self.raft.lock() = raft;
        Ok(())
    }

    /// Which group it is.
    pub fn id(&self) -> GroupId {
        self.id
    }

    /// Tells of changes to the directory, whichever group this is.
    pub fn editions(&self) -> watch::Receiver<Edition> {
        self.core.edition.subscribe()
    }

    /// Hands a proposal to Raft. Proposals are applied in the order that these calls return in.
    pub async fn propose(&self, proposal: Proposal) -> Result<Ticket, Error> {
        let (reply, result) = oneshot::channel();
        match self.raft().client_write_ff(proposal, Some(Reply(reply))).await {
            Ok(()) => Ok(Ticket { result, core: self.core.clone() }),
            Err(Fatal::Stopped) => Err(Error::Deposed),
            Err(fatal) => self.core.noted(Err(stopped(fatal))),
        }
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
        Poll::Ready(match ready!(Pin::new(&mut self.result).poll(cx)) {
            Ok(Ok(response)) => Ok(response.data),
            _ => Err(self.core.failure.get().cloned().unwrap_or(Error::Deposed)),
        })
    }
}
