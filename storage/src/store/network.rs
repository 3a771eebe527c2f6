//! What the store says to other nodes' stores, and how it reaches them.

use std::fmt::Debug;

use futures_util::future::BoxFuture;
use openraft::raft::{TransferLeaderRequest, VoteRequest};
use serde::{Deserialize, Serialize};
use waypost_transport::{Load, budget::Budget, cluster::NodeId, ending::Hangup, quic::Channel};

use super::{
    GroupId, Part,
    raft::{Reached, Types, Vote},
};
use crate::log::Shape;

/// What one stream may have in a node that is not yet on disk. One frame of any size fits.
const UNSYNCED: Load = Load::new(256, 8 << 20);
/// The largest message, with an entry's worth beside it.
const LARGEST_PAYLOAD: usize = 320 << 20;

/// Which of the connections to a node a stream takes, so that votes never wait behind bodies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Track {
    /// For what is small and urgent.
    Control,
    /// For bodies.
    Bulk,
}

/// The way to the other nodes.
pub trait Network: Debug + Send + Sync + 'static {
    /// The other nodes, whether up or not.
    fn others(&self) -> Vec<NodeId>;

    /// Opens a stream that the node hands to its [`Store::answer`](super::Store::answer). The
    /// stream fails when the node stops answering.
    fn open(&self, to: NodeId, track: Track) -> BoxFuture<'static, Result<Channel, Hangup>>;
}

/// The first frame of a stream.
#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    /// Frames of entries follow, each answered in its turn.
    Append(GroupId),
    Vote(GroupId, VoteRequest<Types>),
    PreVote(GroupId, VoteRequest<Types>),
    Transfer(GroupId, TransferLeaderRequest<Types>),
    /// Each [`SnapshotFrame`] follows, and the last is answered.
    Snapshot(GroupId, Vote, Reached),
    /// Answered by a frame for each: whether it was found, and its bytes.
    Bodies(Vec<Shape>),
}

/// `None` ends a snapshot.
pub(super) type SnapshotFrame = Option<Part>;

pub(super) fn widen(channel: &mut Channel) {
    channel.inlet.set_limits(Budget::new(UNSYNCED), LARGEST_PAYLOAD);
}

impl super::Core {
    pub(super) async fn call(&self, to: NodeId, track: Track, call: &Call) -> Result<Channel, Hangup> {
        let network =
            self.options.network.as_ref().ok_or_else(|| Hangup::restart("this store has no network"))?;
        let mut channel = network.open(to, track).await?;
        widen(&mut channel);
        channel.outlet.say(call).await?;
        Ok(channel)
    }

    pub(super) fn others(&self) -> Vec<NodeId> {
        self.options.network.as_ref().map(|network| network.others()).unwrap_or_default()
    }
}
