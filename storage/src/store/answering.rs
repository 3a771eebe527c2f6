//! The called side of replication, elections and snapshots.

use std::pin::pin;

use futures_util::{StreamExt, stream};
use openraft::{
    SnapshotMeta,
    raft::{StreamAppendResult, VoteRequest},
};
use tokio::sync::mpsc;
use waypost_transport::{ending::Hangup, inlet::Arrival, quic::Channel};

use super::{
    Group, GroupId, Import, Store,
    network::{Call, SnapshotFrame, widen},
    parcel,
    raft::{Reached, Snapshot, Types, Vote},
    snapshot::Image,
};

impl Store {
    /// Serves a stream that another node's store opened, until it ends.
    pub async fn answer(&self, mut channel: Channel) -> Result<(), Hangup> {
        widen(&mut channel);
        let group =
            |id: GroupId| self.groups.get(id.index()).ok_or_else(|| Hangup::protocol("it names no group"));
        let call = channel.inlet.next().await?.head;
        let outlet = &mut channel.outlet;
        match call {
            Call::Append(id) => group(id)?.follow(channel).await,
            Call::Vote(id, request) => {
                group(id)?.check_floor(&request)?;
                outlet.say(&group(id)?.raft().vote(request).await.map_err(Hangup::restart)?).await
            }
            Call::PreVote(id, request) => {
                group(id)?.check_floor(&request)?;
                outlet.say(&group(id)?.raft().pre_vote(request).await.map_err(Hangup::restart)?).await
            }
            Call::Transfer(id, request) => {
                let raft = group(id)?.raft();
                if request.to_node_id() == raft.node_id() && !self.core.replica(id).flawed.lock().is_empty() {
                    return Err(Hangup::restart("this node has entries to mend before it can lead"));
                }
                outlet.say(&raft.handle_transfer_leader(request).await.map_err(Hangup::restart)?).await
            }
            Call::Snapshot(id, vote, reached) => group(id)?.take_snapshot(channel, vote, reached).await,
            Call::Bodies(wanted) => self.core.donate(outlet, wanted).await,
        }
    }
}

impl Group {
    /// A replica that was given up still votes as if it had its log.
    fn check_floor(&self, request: &VoteRequest<Types>) -> Result<(), Hangup> {
        if request.last_log_id < self.core.votes.get(self.id).floor {
            return Err(Hangup::restart("the candidate's log is too short"));
        }
        Ok(())
    }

    async fn follow(&self, Channel { inlet, mut outlet }: Channel) -> Result<(), Hangup> {
        // A frame's permit lasts until its entries are synced.
        let (hold, mut held) = mpsc::unbounded_channel();
        let requests = stream::unfold((inlet, hold), |(mut inlet, hold)| async move {
            let Arrival { head, payload, permit } = inlet.next().await.ok()?;
            hold.send(permit).ok()?;
            let request =
                parcel::unpack(head, payload).inspect_err(|error| tracing::error!("{error}")).ok()?;
            Some((request, (inlet, hold)))
        });
        let mut answers = pin!(self.raft().stream_append(requests));
        while let Some(answer) = answers.next().await {
            held.try_recv().ok();
            let answer: StreamAppendResult<Types> = answer.map_err(Hangup::restart)?.map_err(Into::into);
            outlet.say(&answer).await?;
        }
        Ok(())
    }

    async fn take_snapshot(&self, mut channel: Channel, vote: Vote, reached: Reached) -> Result<(), Hangup> {
        tracing::info!(group = %self.id, "receiving a copy from its leader");
        let mut import = Import::begin(&self.core).await.map_err(Hangup::restart)?;
        while let Arrival { head: Some(part), payload, permit: _permit } =
            channel.inlet.next::<SnapshotFrame>().await?
        {
            import = import.take(part, payload).await.map_err(Hangup::restart)?;
        }
        let meta = SnapshotMeta { last_log_id: reached.log_id, last_membership: reached.membership };
        let snapshot = Snapshot { meta, snapshot: Image(Some(import)) };
        let response = self.raft().install_full_snapshot(vote, snapshot).await.map_err(Hangup::restart)?;
        channel.outlet.say(&response).await
    }
}
