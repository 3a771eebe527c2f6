//! Requests with one reply each: everything but the flow of messages.

use std::{ops::Range, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    Name, Refusal, Seq, Seqs,
    access::{AccessRequest, Rules},
    attention::{AttentionRequest, Focusing, MAX_MODES},
    channel::{ChannelInfo, ChannelRequest, MAX_MEMBERS, MAX_TOPIC, RegistryRequest},
    cluster::{ClusterRequest, ClusterStatus},
    dead::{DeadPage, DeadRequest},
    invite::Invite,
    live::Live,
    peer::{Block, Flow, PeerEdit, PeerInfo, Profile, Role, Status, Throttle},
    queue::{InvalidTerm, Jobs, QueueChange, QueueInfo, WorkRequest},
    token::Token,
    verdict::{Fate, Verdict},
};

/// Pairs a reply with its request, within one client.
pub type CallId = u64;

/// The most entries in one request or reply; longer lists are paged.
pub const PAGE: usize = 200;

/// What a client asks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Answered by the directory.
    Directory(DirectoryRequest),
    /// Answered by the named peer's outbox.
    Outbox(Name, OutboxRequest),
    /// Answered by the session, whichever node it is on.
    Inspect(crate::inspect::Inquiry),
    /// Answered by the node.
    Cluster(ClusterRequest),
    /// Answered by the node, on the data stream.
    Backup(crate::backup::BackupRequest),
}

/// A request about peers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum DirectoryRequest {
    /// Adds all of these peers, or none.
    Add(Vec<Name>, Profile, Role),
    /// Makes a one-time invite.
    Invite(Name),
    /// The next page of peers after this one.
    List(Option<Name>),
    /// One peer.
    Info(Name),
    /// Changes a peer.
    Edit(Name, PeerEdit),
    /// Pauses or resumes the whole relay.
    SetFlow(Flow),
    /// Sets the send rate of a profile.
    SetThrottle(Profile, Throttle),
    /// Closes a peer's connections.
    Kick(Name),
    /// Sets the caller's status.
    SetStatus(Status),
    /// About a peer's grants and credentials.
    Access(Name, AccessRequest),
    /// The next page of outboxes after this one that have dead letters.
    WithDead(Option<Name>),
    /// About key packages.
    Keys(crate::sealing::KeyRequest),
    /// Adds, changes or removes a queue.
    Queue(Name, QueueChange),
    /// The next page of queues after this one.
    Queues(Option<Name>),
    /// About which channels there are.
    Channels(RegistryRequest),
}

/// A request about one outbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum OutboxRequest {
    /// Blocks this sender (`true`) or lifts the block.
    Block(Name, bool),
    /// The next page of blocked senders after this one.
    Blocks(Option<Name>),
    /// Discards everything queued.
    Purge,
    /// Answered when all these messages of the caller have ended.
    Receipt(Seqs),
    /// Opens the caller's reply outbox if need be, and keeps it for at least this long.
    KeepReplies(std::time::Duration),
    /// Removes the caller's reply outbox.
    CloseReplies,
    /// About its dead letters.
    Dead(DeadRequest),
    /// The outbox's own peer fails or rejects a message. Answered by [`Response::Fate`].
    Judge {
        /// The message.
        seq: Seq,
        /// Random, so that a request that is sent twice counts once.
        mark: u64,
        /// How the attempt ended.
        verdict: Verdict,
    },
    /// Makes a dead letter of one of the caller's messages.
    Cancel(Seq),
    /// About its owner's reports on sealed messages.
    Reports(crate::sealing::ReportRequest),
    /// To a queue.
    Work(WorkRequest),
    /// About the channel that it belongs to.
    Channel(ChannelRequest),
    /// About its peer's attention.
    Attention(AttentionRequest),
    /// Passes a live message on. Answered with how many receivers it reached.
    Live(Live),
}

impl OutboxRequest {
    /// Whether its reply may wait for an event, and so must not hold up other requests.
    pub fn may_wait(&self) -> bool {
        matches!(
            self,
            Self::Receipt(_)
                | Self::Dead(DeadRequest::List(_) | DeadRequest::Replay(_))
                | Self::Work(WorkRequest::Lease(_) | WorkRequest::Heartbeat { .. })
        )
    }
}

impl Request {
    /// Whether asking again after a lost reply does no harm and gets the same answer.
    pub fn is_repeatable(&self) -> bool {
        if let Self::Directory(DirectoryRequest::Access(_, request)) = self {
            return request.is_repeatable();
        }
        !matches!(
            self,
            Self::Directory(DirectoryRequest::Add(..) | DirectoryRequest::Kick(_))
                | Self::Directory(DirectoryRequest::Queue(_, QueueChange::Add(_) | QueueChange::Remove))
                | Self::Outbox(_, OutboxRequest::Purge)
                | Self::Outbox(_, OutboxRequest::Cancel(_) | OutboxRequest::Dead(DeadRequest::Purge(_)))
                | Self::Directory(DirectoryRequest::Channels(
                    RegistryRequest::Add(_) | RegistryRequest::Remove(_)
                ))
                | Self::Outbox(_, OutboxRequest::Live(_))
        )
    }
}

/// What a relay replies.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Response {
    /// It is done.
    Done,
    /// This many messages or connections were affected.
    Count(u64),
    /// The invite.
    Invite(Invite),
    /// Peers, and where to go on if there may be more.
    Peers(Vec<PeerInfo>, Option<Name>),
    /// Blocked senders, and where to go on if there may be more.
    Blocks(Vec<Block>, Option<Name>),
    /// How the messages ended.
    Receipt(Receipt),
    /// How the cluster stands.
    Cluster(ClusterStatus),
    /// The node that serves an outbox.
    Leader(Option<Name>),
    /// A peer's rules.
    Rules(Rules),
    /// The token.
    Token(Token),
    /// Dead letters.
    Dead(DeadPage),
    /// This many messages were affected, and these places remain.
    Step(u64, Range<Seq>),
    /// What has become of a message that failed.
    Fate(Fate),
    /// Outboxes, and where to go on if there may be more.
    Outboxes(Vec<Name>, Option<Name>),
    /// What was asked about sealing.
    Sealing(crate::sealing::Reply),
    /// What an inquiry found.
    Insight(crate::inspect::Insight),
    /// How a queue stands.
    Queue(QueueInfo),
    /// A lease, unless no job came in time.
    Jobs(Option<Jobs>),
    /// A lease is renewed for this long.
    Term(Duration),
    /// A verdict is on disk, but for these jobs, whose lease was lost.
    Lost(Seqs),
    /// A channel.
    Channel(ChannelInfo),
    /// A peer's attention.
    Focusing(Focusing),
    /// A step of a backup.
    Backup(crate::backup::BackupResponse),
}

/// How stored messages ended. For several, it is the latest variant that holds for any of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Receipt {
    /// The recipient acknowledged it.
    Acknowledged,
    /// An operator purged it.
    Purged,
    /// Its time to live ran out, which made it a dead letter.
    Expired,
    /// It became a dead letter for another reason.
    Dead,
    /// The relay cannot say: it is not the caller's message, or it ended over 24 hours ago.
    Unknown,
}

/// Why a relay does not do what was asked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Denial {
    /// The caller's role does not allow it.
    #[error("forbidden: only an operator may do that")]
    Forbidden,
    /// There is no such peer.
    #[error("no {kind} is named {name}", kind = .0.kind(), name = .0.bare())]
    UnknownPeer(Name),
    /// There is such a peer already.
    #[error("a {kind} named {name} already exists", kind = .0.kind(), name = .0.bare())]
    PeerExists(Name),
    /// The administrator's credentials and role come from the node's home alone.
    #[error("the administrator cannot be invited, given a token, restricted or removed")]
    Administrator,
    /// Operators cannot be blocked.
    #[error("{0} is an operator and cannot be blocked")]
    Unblockable(Name),
    /// The status line is past its limit.
    #[error("a status line takes {} bytes at most", Status::MAX_LINE)]
    StatusTooLong,
    /// The caller changes its status too often.
    #[error("rate_limited: the status was changed too often")]
    RateLimited,
    /// The connection has too many requests waiting for an event.
    #[error("too many receipts are awaited on this connection")]
    TooManyWaits,
    /// There is no such node.
    #[error("no node is named {0}")]
    UnknownNode(Name),
    /// The cluster could not go on after the change.
    #[error("that would lose a quorum: {0}")]
    Quorum(String),
    /// A node's invite leads to the authority's key, and so to every right.
    #[error("forbidden: only the administrator may invite a node or take a backup")]
    NotAdministrator,
    /// The peer has as many rules as it may.
    #[error("a peer has {} grants at most: let one pattern stand for several", Rules::MAX)]
    TooManyRules,
    /// The request is about peers, and names something else.
    #[error("{0} is not a peer")]
    NotAPeer(Name),
    /// The address is gone, and its outbox could not be reached.
    #[error("{0} is removed, but its messages are not yet discarded: try again")]
    Removing(Name),
    /// An operator would lock itself out.
    #[error("an operator cannot revoke or remove itself: ask another")]
    Oneself,
    /// The peer has as many reply outboxes as it may.
    #[error("too many clients of this peer await replies, or left while they did")]
    TooManyAskers,
    /// It would take disk that is kept for acknowledgements.
    #[error("relay_full: too little of the relay's disk is free")]
    DiskFull,
    /// A node that has part of the answer cannot be reached.
    #[error("unavailable: a part of the relay did not answer")]
    Unavailable,
    /// Key packages or a report are past their limit.
    #[error("too_large: the key packages or the report are past the relay's limit")]
    SealingTooLarge,
    /// The caller publishes too often.
    #[error("rate_limited: keys were changed too often")]
    KeysChangedTooOften,
    /// The request is about queues, and names something else.
    #[error("{0} is not a queue")]
    NotAQueue(Name),
    /// The caller may not read the queue.
    #[error("forbidden: this peer may not work {0}")]
    NotAWorker(Name),
    /// The lease does not cover the job, or no longer does.
    #[error("the lease is lost: it ran out, or its job has ended")]
    LeaseLost,
    /// A queue cannot have that term.
    #[error("{0}")]
    InvalidTerm(InvalidTerm),
    /// The request is about channels, and names something else.
    #[error("{0} is not a channel")]
    NotAChannel(Name),
    /// The caller lacks the membership, grant or role that it takes.
    #[error("forbidden: your role, grants and membership do not allow that in {0}")]
    ChannelForbidden(Name),
    /// A rule keeps this peer out of this channel.
    #[error("forbidden: {0} may not read {1}")]
    MayNotRead(Name, Name),
    /// The channel would have too many members.
    #[error("a channel has {MAX_MEMBERS} members at most")]
    TooManyMembers,
    /// The topic is past its limit.
    #[error("a topic takes {MAX_TOPIC} bytes at most")]
    TopicTooLong,
    /// The peer has set as many modes as it may.
    #[error("at most {MAX_MODES} channels can be quiet or muted for one peer")]
    TooManyModes,
    /// A live message was not passed on.
    #[error("refused: {0}")]
    Refused(Refusal),
    /// A backup cannot begin or go on.
    #[error("unavailable: {0}")]
    BackupBroken(String),
}
