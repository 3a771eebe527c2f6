//! What one node asks of another, or of itself, with one answer.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waypost_storage::store::GroupId;
use waypost_transport::{Name, Timestamp, access::Epoch, call::PAGE, ending::Ending, frame::Incarnation};

use crate::site::Site;

/// Encoded, it takes 128 KiB at most. What is larger goes in its payload.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Errand {
    /// Closes a peer's connections, but for this client's.
    Kick(Name, Incarnation),
    Presence(Vec<Name>),
    /// Wipes the outbox of an address that was removed.
    Wipe(Name, Epoch),
    /// Forgets when a removed peer was last connected.
    Forget(Name),
    /// The next page of a shard's outboxes that have dead letters.
    WithDead(GroupId, Option<Name>),
    Inspect(crate::inspect::Question),
}

/// The answer to an [`Errand`], under the same limit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Finding {
    Count(u64),
    /// Whether each peer is connected to the node, and when it last left.
    Presence(Vec<(bool, Option<Timestamp>)>),
    Done,
    Outboxes(Vec<Name>),
    Inspected(Box<crate::inspect::Testimony>),
}

/// No answer came. The errand may or may not have been run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("no node could answer")]
pub(crate) struct Unavailable;

/// The store has noted its own failure, and the supervisor acts on that.
impl From<waypost_storage::Error> for Unavailable {
    fn from(_: waypost_storage::Error) -> Self {
        Self
    }
}

/// Runs on the node that was asked.
pub(crate) async fn run(
    site: &Arc<Site>,
    errand: Errand,
    _payload: Bytes,
) -> Result<(Finding, Bytes), Unavailable> {
    let finding = match errand {
        Errand::Kick(name, spared) => {
            let mut lines = site.grounds.roster.lines(Some(&name));
            lines.retain(|line| line.incarnation != spared);
            lines.iter().for_each(|line| line.end(Ending::Kicked, "an operator closed this connection"));
            Finding::Count(lines.len() as u64)
        }
        Errand::Wipe(name, epoch) => crate::removal::wipe(site, name, epoch).await.map(|()| Finding::Done)?,
        Errand::Forget(name) => {
            site.grounds.roster.forget(&name);
            Finding::Done
        }
        Errand::Inspect(question) => {
            Finding::Inspected(crate::inspect::testify(site, question).await?.into())
        }
        Errand::Presence(names) => {
            Finding::Presence(names.iter().map(|name| site.grounds.roster.presence(name)).collect())
        }
        Errand::WithDead(shard, after) => Finding::Outboxes(
            site.store.group(shard).read(|state| state.outboxes_with_dead(after.as_ref(), PAGE))?,
        ),
    };
    Ok((finding, Bytes::new()))
}

#[allow(dead_code, reason = "not every call has a caller yet")]
impl Site {
    /// Whether this node serves the group, and so may read its state.
    pub(crate) fn leads(&self, _: GroupId) -> bool {
        true
    }

    pub(crate) fn has_leader(&self, _: GroupId) -> bool {
        true
    }

    pub(crate) async fn await_leader(&self, _: GroupId) {}

    /// Runs an errand on the node that leads a group.
    pub(crate) async fn ask_leader(
        self: &Arc<Self>,
        _: GroupId,
        errand: Errand,
        payload: Bytes,
    ) -> Result<(Finding, Bytes), Unavailable> {
        run(self, errand, payload).await
    }

    /// The members of the cluster.
    pub(crate) fn nodes(&self) -> Vec<Name> {
        vec![self.grounds.name.clone()]
    }

    /// Runs an errand on one node, for as long as the caller waits.
    pub(crate) async fn ask_node(
        self: &Arc<Self>,
        node: &Name,
        errand: Errand,
        payload: Bytes,
    ) -> Result<(Finding, Bytes), Unavailable> {
        if *node == self.grounds.name { run(self, errand, payload).await } else { Err(Unavailable) }
    }

    /// Runs an errand on every node, and names each with its answer.
    pub(crate) async fn ask_all(
        self: &Arc<Self>,
        errand: Errand,
    ) -> Vec<(Name, Result<Finding, Unavailable>)> {
        vec![(self.grounds.name.clone(), run(self, errand, Bytes::new()).await.map(|(finding, _)| finding))]
    }
}
