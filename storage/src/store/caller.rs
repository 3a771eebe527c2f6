//! openraft's network: the calling side of replication, elections and snapshots.

use std::{pin::pin, sync::Arc};

use futures_util::{
    FutureExt, Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use openraft::{
    EmptyNode, OptionalSend, RaftNetworkFactory,
    error::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::{RPCOption, v2::RaftNetworkV2},
    raft::{
        AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};
use serde::de::DeserializeOwned;
use tokio::{sync::mpsc, time::timeout};
use waypost_transport::{cluster::NodeId, ending::Hangup, quic::Channel};

use super::{
    Core, Export, GroupId, Track,
    network::{Call, SnapshotFrame},
    raft::{Snapshot, Types, Vote},
    snapshot::Image,
};

/// A snapshot holds entries back and may slow senders, so one that does not move is given up.
const STUCK: std::time::Duration = std::time::Duration::from_secs(30);

type Reply<T> = Result<T, RPCError<Types>>;

fn unreachable(hangup: Hangup) -> RPCError<Types> {
    Unreachable::new(&hangup).into()
}

pub(super) struct Callers(pub(super) Arc<Core>, pub(super) GroupId);

impl Callers {
    fn on(&self, to: NodeId, track: Track) -> Caller {
        Caller { core: self.0.clone(), id: self.1, to, track, appends: None, is_in_step: false }
    }
}

impl RaftNetworkFactory<Types> for Callers {
    type Network = Caller;

    async fn new_client(&mut self, to: NodeId, _: &EmptyNode) -> Caller {
        self.on(to, Track::Bulk)
    }

    async fn new_heartbeat_client(&mut self, to: NodeId, _: &EmptyNode) -> Caller {
        self.on(to, Track::Control)
    }
}

/// Calls have no timeouts of their own: all fail together when the other node falls silent.
pub(super) struct Caller {
    core: Arc<Core>,
    id: GroupId,
    to: NodeId,
    track: Track,
    appends: Option<Channel>,
    /// Whether all that was sent on `appends` was accepted, so that it can be used again.
    is_in_step: bool,
}

impl Caller {
    async fn ask<T: DeserializeOwned>(&mut self, call: Call) -> Reply<T> {
        let mut channel = self.core.call(self.to, Track::Control, &call).await.map_err(unreachable)?;
        Ok(channel.inlet.next().await.map_err(unreachable)?.head)
    }

    /// The snapshot is taken now rather than from Raft, which only knows of the latest checkpoint.
    async fn send_snapshot(
        &mut self,
        vote: Vote,
        after: Option<u64>,
    ) -> Result<SnapshotResponse<Types>, Hangup> {
        let _entries = self.core.replica(self.id).retention.lock().hold(after);
        // An export costs a checkpoint, which a node that is down is not worth.
        drop(self.core.call(self.to, Track::Control, &Call::Bodies(Vec::new())).await?);
        let mut export = Export::begin(&self.core, self.id).await.map_err(Hangup::restart)?;
        if self.core.votes.get(self.id).vote != Some(vote) {
            return Err(Hangup::restart("another node leads by now"));
        }
        let call = Call::Snapshot(self.id, vote, export.reached.clone());
        let mut channel = self.core.call(self.to, Track::Bulk, &call).await?;
        while let Some((part, payload)) = export.next().await.map_err(Hangup::restart)? {
            channel.outlet.push(&SnapshotFrame::Some(part), payload, None);
            timeout(STUCK, channel.outlet.flushed()).await.map_err(Hangup::restart)??;
        }
        channel.outlet.say(&SnapshotFrame::None).await?;
        Ok(timeout(10 * STUCK, channel.inlet.next()).await.map_err(Hangup::restart)??.head)
    }
}

impl RaftNetworkV2<Types> for Caller {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Reply<AppendResult<Types>> {
        let mut answers = self.stream_append(stream::iter([request]), option).await?;
        answers.next().await.expect("each request is answered or fails")
    }

    /// Requests go out as fast as the follower takes them, and answers are read meanwhile.
    fn stream_append<'s, S>(
        &'s mut self,
        mut requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Reply<BoxStream<'s, Reply<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + OptionalSend + Unpin + 'static,
    {
        Box::pin(async move {
            let Self { core, id, to, track, appends, is_in_step } = self;
            let channel = match appends.take().filter(|_| std::mem::take(is_in_step)) {
                Some(channel) => channel,
                None => core.call(*to, *track, &Call::Append(*id)).await.map_err(unreachable)?,
            };
            let Channel { inlet, outlet } = appends.insert(channel);
            // One token for each request that is under way, which QUIC's flow control bounds.
            let (sent, owed) = mpsc::unbounded_channel();
            let mut abandoned = core.replica(*id).abandoned.subscribe();
            let (to, carries_entries) = (*to, *track == Track::Bulk);
            let abandoning = async move {
                while abandoned.changed().await.is_ok()
                    && !(carries_entries && abandoned.borrow().contains(&to))
                {}
            };
            let writing = async move {
                while let Some(request) = requests.next().await {
                    let outcome = core.send_entries(*id, outlet, request).await;
                    let failed = outcome.is_err();
                    if sent.send(outcome).is_err() || failed {
                        break;
                    }
                }
            };
            let start = Some((writing.boxed().fuse(), inlet, owed, is_in_step));
            let answers = stream::unfold(start, |state| async {
                let (mut writing, inlet, mut owed, is_in_step) = state?;
                let answer = {
                    let mut reading = pin!(async {
                        Some(match owed.recv().await? {
                            Ok(()) => inlet.next::<StreamAppendResult<Types>>().await,
                            Err(hangup) => Err(hangup),
                        })
                    });
                    loop {
                        tokio::select! {
                            biased;
                            () = &mut writing => {}
                            answer = &mut reading => break answer,
                        }
                    }
                };
                *is_in_step = answer.is_none();
                let answer = answer?.map(|arrival| arrival.head.map_err(Into::into)).map_err(unreachable);
                let goes_on = matches!(answer, Ok(Ok(_)));
                Some((answer, goes_on.then_some((writing, inlet, owed, is_in_step))))
            });
            let given_up =
                stream::once(abandoning.map(|()| Some(Err(unreachable(Hangup::restart("it lags too far"))))));
            let answers = stream::select(
                answers.map(Some).chain(stream::iter([None])),
                given_up.chain(stream::iter([None])),
            );
            Ok(answers.scan((), |(), answer| std::future::ready(answer)).boxed())
        })
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Reply<VoteResponse<Types>> {
        self.ask(Call::Vote(self.id, request)).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Reply<VoteResponse<Types>> {
        self.ask(Call::PreVote(self.id, request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Reply<TransferLeaderResponse<Types>> {
        self.ask(Call::Transfer(self.id, request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let after = snapshot.meta.last_log_id.map(|log_id| log_id.index);
        let send = async {
            let sent = self.send_snapshot(vote, after).await;
            if sent.is_err() {
                // Each attempt costs a checkpoint, and a follower whose disk is full fails them all.
                tokio::time::sleep(self.core.options.election_timeout).await;
            }
            sent
        };
        tokio::select! {
            sent = send => sent.map_err(|hangup| Unreachable::new(&hangup).into()),
            closed = cancel => Err(closed.into()),
        }
    }
}
