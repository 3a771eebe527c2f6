//! The types that openraft runs on.

use openraft::{
    EmptyNode, OptionalSend, RaftNetworkFactory, RaftTypeConfig,
    alias::{EntryOf, LogIdOf, SnapshotOf, StoredMembershipOf, VoteOf},
    error::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::{RPCOption, v2::RaftNetworkV2},
    raft::{
        AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse, responder::Responder,
    },
};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::snapshot::Image;
use crate::state::{Applied, Proposal};

openraft::declare_raft_types!(
    pub(super) Types:
        D = Proposal,
        R = Vec<Applied>,
        Node = EmptyNode,
        Responder<T> = Reply<T>,
);

pub(super) type Entry = EntryOf<Types>;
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

/// The network of a group whose only voter is this node.
#[derive(Debug, thiserror::Error)]
#[error("this node knows no other")]
pub(super) struct Alone;

impl RaftNetworkFactory<Types> for Alone {
    type Network = Self;

    async fn new_client(&mut self, _: u64, _: &EmptyNode) -> Self {
        Self
    }
}

impl RaftNetworkV2<Types> for Alone {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Err(Unreachable::new(self).into())
    }

    async fn vote(
        &mut self,
        _: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Err(Unreachable::new(self).into())
    }

    async fn full_snapshot(
        &mut self,
        _: Vote,
        _: Snapshot,
        _: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Err(Unreachable::new(self).into())
    }
}
