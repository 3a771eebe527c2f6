//! Who is in a group and who leads it, and changing both.

use std::collections::{BTreeMap, BTreeSet};

use openraft::{
    ChangeMembers, EmptyNode, ReadPolicy, ServerState, alias::StoredMembershipOf,
    async_runtime::WatchReceiver,
};
use waypost_transport::{cluster::NodeId, codec};

use super::{
    Group,
    raft::{Reached, Types, Vote},
    raft_log::{Entries, Record},
    snapshot::Image,
};
use crate::Error;

/// What changes rarely about a group, as this node knows it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Role {
    /// The term in which this node leads, if it does.
    pub leads: Option<u64>,
    /// The voters. While they change, the new ones.
    pub voters: BTreeSet<NodeId>,
    /// While the voters change, the old ones, of whom a majority is needed too.
    pub outgoing: Option<BTreeSet<NodeId>>,
    /// Those who get the log and have no vote.
    pub learners: BTreeSet<NodeId>,
}

impl Role {
    fn new(state: ServerState, vote: &Vote, membership: &StoredMembershipOf<Types>) -> Self {
        let mut configs = membership.get_joint_config().iter().rev().cloned();
        Self {
            leads: (state == ServerState::Leader).then_some(vote.leader_id.term),
            voters: configs.next().unwrap_or_default(),
            outgoing: configs.next(),
            learners: membership.membership().non_write_voter_ids().collect(),
        }
    }

    /// Every node that gets the log.
    pub fn nodes(&self) -> BTreeSet<NodeId> {
        self.voters.iter().chain(self.outgoing.iter().flatten()).chain(&self.learners).copied().collect()
    }

    /// Whether the nodes that are up can commit.
    pub fn has_quorum(&self, is_up: impl Fn(NodeId) -> bool) -> bool {
        let has_majority =
            |voters: &BTreeSet<NodeId>| 2 * voters.iter().filter(|id| is_up(**id)).count() > voters.len();
        has_majority(&self.voters) && self.outgoing.as_ref().is_none_or(has_majority)
    }
}

/// A group at one moment.
#[derive(Debug, Clone, Default)]
pub struct View {
    /// Its members and leader.
    pub role: Role,
    /// The index of the last entry in this node's log.
    pub last: Option<u64>,
    /// On the leader: the last entry that each node has.
    pub matched: BTreeMap<NodeId, Option<u64>>,
}

/// One change to a group's members.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Move {
    /// Starts to send these nodes the log.
    Teach(BTreeSet<NodeId>),
    /// Makes these the voters. Those who were go on as learners.
    Empower(BTreeSet<NodeId>),
    /// Stops sending these learners the log.
    Dismiss(BTreeSet<NodeId>),
    /// Has this voter lead.
    HandOver(NodeId),
}

impl Group {
    /// The group now.
    pub fn view(&self) -> View {
        let metrics = self.raft().metrics();
        let metrics = metrics.borrow_watched();
        let matched = metrics.replication.iter().flatten();
        View {
            role: Role::new(metrics.state, &metrics.vote, &metrics.membership_config),
            last: metrics.last_log_index,
            matched: matched.map(|(id, matched)| (*id, matched.map(|log_id| log_id.index))).collect(),
        }
    }

    /// Waits until the role is no longer `seen`, and returns the new one.
    pub async fn role_after(&self, seen: &Role) -> Result<Role, Error> {
        let raft = self.raft();
        let (mut metrics, mut looked_at) = (raft.server_metrics(), None);
        loop {
            let role = {
                // A follower's metrics change with every word from its leader.
                let now = metrics.borrow_and_update();
                let mark = Some((now.state, now.vote, *now.membership_config.log_id()));
                let is_news = std::mem::replace(&mut looked_at, mark) != mark;
                is_news.then(|| Role::new(now.state, &now.vote, &now.membership_config))
            };
            if let Some(role) = role.filter(|role| role != seen) {
                // A lone voter has nobody to send heartbeats to, and so no cause to wake.
                raft.runtime_config().tick(role.nodes().len() > 1);
                return Ok(role);
            }
            if metrics.changed().await.is_err() {
                return self.core.noted(Err(Error::Raft(format!("{} ended unasked", self.id))));
            }
        }
    }

    /// Makes a change, as the leader. It may or may not have been made if this fails.
    pub async fn make(&self, step: Move) -> Result<(), Error> {
        let change = match step {
            Move::Teach(nodes) => {
                ChangeMembers::AddNodes(nodes.into_iter().map(|id| (id, EmptyNode {})).collect())
            }
            Move::Empower(voters) => ChangeMembers::ReplaceAllVoters(voters),
            Move::Dismiss(nodes) => ChangeMembers::RemoveNodes(nodes),
            Move::HandOver(to) => {
                return self.raft().trigger().transfer_leader(to).await.map_err(|_| Error::Deposed);
            }
        };
        self.raft().change_membership(change, true).await.map(drop).map_err(|_| Error::Deposed)
    }

    /// As the leader, and with a majority's word that it still is: whether `node` gets no log.
    pub async fn excludes(&self, node: NodeId) -> Result<bool, Error> {
        self.raft().ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(|_| Error::Deposed)?;
        let metrics = self.raft().metrics();
        let metrics = metrics.borrow_watched();
        let configs = [&metrics.membership_config, &metrics.committed_membership_config];
        Ok(configs.iter().all(|config| config.get_node(&node).is_none()))
    }

    /// Frees this node's copy of the group, if its leader [`Group::excludes`] the node. That is asked
    /// only once the copy has stopped taking entries, so that none is forgotten which a leader counts on.
    pub async fn give_up(&self, is_excluded: impl Future<Output = bool>) -> Result<bool, Error> {
        self.stop().await;
        let (id, is_excluded) = (self.id, is_excluded.await);
        if is_excluded {
            let emptied = self.core.keep(move |keeper, core| {
                let last = core.replica(id).entries.lock().last();
                core.votes.change(&*core.options.disk, id, |ballot| ballot.floor = ballot.floor.max(last))?;
                core.log.append(&codec::encode(&Record::<()>::Truncate(id, 0)), &[])?;
                *core.replica(id).entries.lock() = Entries::default();
                keeper.install(core, id, Reached::default(), Image(None))
            });
            self.core.noted(emptied.await)?;
            self.core.purged.notify_one();
        }
        self.core.noted(self.restart().await)?;
        Ok(is_excluded)
    }
}
