//! What one node asks of another, or of itself, with one answer.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use waypost_storage::{
    state::Applied,
    store::{GroupId, Track},
};
use waypost_transport::{
    Load, Name, Timestamp,
    access::Epoch,
    budget::Budget,
    call::PAGE,
    cluster::NodeId,
    codec,
    ending::{Ending, Hangup},
    frame::Incarnation,
    inlet::Arrival,
    quic::Channel,
};

use crate::{cluster::Opening, directory, site::Site};

/// How long a question to every node waits for each.
const PATIENCE: Duration = Duration::from_millis(800);
const LARGEST_PAYLOAD: usize = 320 << 20;

/// Encoded, it takes 128 KiB at most. What is larger goes in its payload.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Errand {
    /// Closes a peer's connections, but for this client's.
    Kick(Name, Incarnation),
    Presence(Vec<Name>),
    Backlogs(Vec<Name>),
    /// Applies the command in the payload to the directory.
    Commit,
    /// Answered when the node has applied this entry of the directory, and acted on it.
    CatchUp(Option<u64>),
    /// Whether the group's log goes to this node.
    Excludes(GroupId, NodeId),
    /// Tokens that senders have spent on this node.
    Spent(NodeId, Vec<(Name, u64)>),
    /// Wipes the outbox of an address that was removed.
    Wipe(Name, Epoch),
    /// Forgets when a removed peer was last connected.
    Forget(Name),
    /// The next page of a shard's outboxes that have dead letters.
    WithDead(GroupId, Option<Name>),
    Inspect(crate::inspect::Question),
    /// From this channel to its members on a shard. The payload starts with an order of this length.
    Fanout(Name, usize),
    Backup(crate::backup::Step),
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
    /// With the index of an entry at or after the command's.
    Committed(Applied, Option<u64>),
    Excluded(bool),
    Backlogs(Vec<Load>),
    Backup(Result<waypost_transport::backup::BackupResponse, String>),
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
    payload: Bytes,
) -> Result<(Finding, Bytes), Unavailable> {
    let finding = match errand {
        Errand::Kick(name, spared) => {
            let mut lines = site.grounds.roster.lines(Some(&name));
            lines.retain(|line| line.incarnation != spared && !line.is_guest);
            lines.iter().for_each(|line| line.end(Ending::Kicked, "an operator closed this connection"));
            Finding::Count(lines.len() as u64)
        }
        Errand::Backlogs(names) => {
            let backlog = |name| {
                site.shard_of(name)
                    .read(|state| state.outbox(name))
                    .map(|outbox| outbox.load[0] + outbox.load[1])
            };
            Finding::Backlogs(names.iter().map(backlog).collect::<Result<_, _>>()?)
        }
        Errand::Commit => {
            let applied =
                site.directory().apply(codec::decode_stored(&payload).map_err(|_| Unavailable)?).await?;
            Finding::Committed(applied, site.editions.borrow().applied)
        }
        Errand::CatchUp(index) => {
            site.editions
                .clone()
                .wait_for(|edition| edition.applied >= index)
                .await
                .map_err(|_| Unavailable)?;
            directory::notice(site).map(|()| Finding::Done)?
        }
        Errand::Excludes(id, node) => Finding::Excluded(site.store.group(id).excludes(node).await?),
        Errand::Spent(node, spent) => {
            for (sender, tokens) in spent.iter().filter(|_| node != site.cluster.own.id) {
                if let Some(rate) = site.peer(sender)?.and_then(|(peer, policy)| peer.rate(&policy)) {
                    let allowance = site.grounds.roster.allowance(sender, &site.grounds.pools.inbound);
                    allowance.sends.lock().charge(tokio::time::Instant::now(), rate, *tokens);
                }
            }
            Finding::Done
        }
        Errand::Wipe(name, epoch) => crate::removal::wipe(site, name, epoch).await.map(|()| Finding::Done)?,
        Errand::Fanout(channel, length) => return crate::fanout::run(site, channel, length, payload).await,
        Errand::Backup(step) => return Ok(crate::backup::run(site, step).await),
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

/// `None` from a node that was asked as a group's leader, is not, and has done nothing.
pub(crate) type Answer = Option<Result<Finding, Unavailable>>;

fn widen(channel: &mut Channel) {
    channel.inlet.set_limits(Budget::new(Load::UNLIMITED), LARGEST_PAYLOAD);
}

/// Boxed, since an errand may run others.
fn run_as(
    site: &Arc<Site>,
    leader_of: Option<GroupId>,
    errand: Errand,
    payload: Bytes,
) -> BoxFuture<'_, (Answer, Bytes)> {
    Box::pin(async move {
        if leader_of.is_some_and(|id| !site.leads(id)) {
            return (None, Bytes::new());
        }
        match run(site, errand, payload).await {
            Ok((finding, payload)) => (Some(Ok(finding)), payload),
            Err(unavailable) => (Some(Err(unavailable)), Bytes::new()),
        }
    })
}

/// Runs another node's errand, for as long as that node waits for it.
pub(crate) async fn serve(site: &Arc<Site>, mut channel: Channel) -> Result<(), Hangup> {
    widen(&mut channel);
    let Arrival { head: (leader_of, errand), payload, .. } = channel.inlet.next().await?;
    let (answer, payload) = tokio::select! {
        done = run_as(site, leader_of, errand, payload) => done,
        abandoned = channel.inlet.next::<()>() => return abandoned.map(drop),
    };
    channel.outlet.push(&answer, payload, None);
    channel.outlet.flushed().await
}

impl Site {
    /// Whether this node serves the group, and so may read its state.
    pub(crate) fn leads(&self, id: GroupId) -> bool {
        self.cluster.picture().leader(id).is_some_and(|reign| reign.node == self.cluster.own.id)
    }

    /// Whether a node that this one can reach serves the group, with a majority behind it.
    pub(crate) fn has_leader(&self, id: GroupId) -> bool {
        self.cluster.picture().leader(id).is_some()
    }

    pub(crate) async fn await_leader(&self, id: GroupId) {
        self.cluster.until(|picture| picture.leader(id).is_some()).await;
    }

    async fn ask(
        self: &Arc<Self>,
        node: NodeId,
        leader_of: Option<GroupId>,
        errand: Errand,
        payload: Bytes,
    ) -> Result<(Answer, Bytes), Hangup> {
        if node == self.cluster.own.id {
            return Ok(run_as(self, leader_of, errand, payload).await);
        }
        let track = if payload.len() < 1024 { Track::Control } else { Track::Bulk };
        let mut channel = self.cluster.open(node, track, Opening::Errand).await?;
        widen(&mut channel);
        channel.outlet.push(&(leader_of, errand), payload, None);
        channel.outlet.flushed().await?;
        channel.inlet.next().await.map(|arrival| (arrival.head, arrival.payload))
    }

    /// Runs an errand on the node that leads a group. It fails at once if none does.
    pub(crate) async fn ask_leader(
        self: &Arc<Self>,
        id: GroupId,
        errand: Errand,
        payload: Bytes,
    ) -> Result<(Finding, Bytes), Unavailable> {
        loop {
            let leader = self.cluster.picture().leader(id).ok_or(Unavailable)?;
            match self
                .ask(leader.node, Some(id), errand.clone(), payload.clone())
                .await
                .map_err(|_| Unavailable)?
            {
                (Some(finding), payload) => return Ok((finding?, payload)),
                // It has just handed over. Word of its heir is on the way.
                (None, _) => tokio::select! {
                    () = self.cluster.until(|picture| picture.leader(id).is_some_and(|heir| heir != leader)) => {}
                    () = sleep(self.cluster.timeout) => return Err(Unavailable),
                },
            }
        }
    }

    /// Every node's name, this one's first.
    pub(crate) fn nodes(&self) -> Vec<Name> {
        self.members().into_iter().map(|(name, _)| name).collect()
    }

    pub(crate) fn leader_name(&self, id: GroupId) -> Option<Name> {
        let leader = self.cluster.picture().leader(id)?.node;
        self.members().into_iter().find(|(_, node)| *node == leader).map(|(name, _)| name)
    }

    fn members(&self) -> Vec<(Name, NodeId)> {
        let members = self.cluster.others().into_iter().map(|member| (member.name, member.id));
        [(self.grounds.name.clone(), self.cluster.own.id)].into_iter().chain(members).collect()
    }

    async fn ask_any(
        self: &Arc<Self>,
        node: NodeId,
        errand: Errand,
        payload: Bytes,
    ) -> Result<(Finding, Bytes), Unavailable> {
        let (answer, payload) = self.ask(node, None, errand, payload).await.map_err(|_| Unavailable)?;
        Ok((answer.ok_or(Unavailable)??, payload))
    }

    /// Runs an errand on one node, without a time limit. Dropping the future cancels it.
    pub(crate) async fn ask_node(
        self: &Arc<Self>,
        node: &Name,
        errand: Errand,
        payload: Bytes,
    ) -> Result<(Finding, Bytes), Unavailable> {
        let (_, id) = self.members().into_iter().find(|(name, _)| name == node).ok_or(Unavailable)?;
        self.ask_any(id, errand, payload).await
    }

    /// Runs an errand on every node, and names each with its answer.
    pub(crate) async fn ask_all(
        self: &Arc<Self>,
        errand: Errand,
    ) -> Vec<(Name, Result<Finding, Unavailable>)> {
        let ask = |(name, id)| {
            let asked = timeout(PATIENCE, self.ask_any(id, errand.clone(), Bytes::new()));
            async move { (name, asked.await.unwrap_or(Err(Unavailable)).map(|(finding, _)| finding)) }
        };
        join_all(self.members().into_iter().map(ask)).await
    }
}
