//! The types that openraft runs on.

use openraft::{
    EmptyNode, RaftTypeConfig,
    alias::{EntryOf, LeaderIdOf, LogIdOf, SnapshotOf, StoredMembershipOf, VoteOf},
    raft::responder::Responder,
};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use waypost_transport::cluster::NodeId;

use super::snapshot::Image;
use crate::state::{Applied, Proposal};

openraft::declare_raft_types!(
    pub(super) Types:
        D = Proposal,
        R = Vec<Applied>,
        NodeId = NodeId,
        Node = EmptyNode,
        Responder<T> = Reply<T>,
);

pub(super) type Entry = EntryOf<Types>;
pub(super) type LeaderId = LeaderIdOf<Types>;
pub(super) type LogId = LogIdOf<Types>;
pub(super) type Vote = VoteOf<Types>;
pub(super) type Snapshot = SnapshotOf<Types, Image>;

/// How far a state machine has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Reached {
    pub(super) log_id: Option<LogId>,
    pub(super) membership: StoredMembershipOf<Types>,
}

/// Hands a proposal's result to whoever still wants it.
pub(super) struct Reply<T>(pub(super) oneshot::Sender<T>);

impl<C: RaftTypeConfig, T: Send + 'static> Responder<C, T> for Reply<T> {
    fn on_complete(self, result: T) {
        self.0.send(result).ok();
    }
}
