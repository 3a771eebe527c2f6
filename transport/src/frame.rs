//! The frames of protocol version 1.
//!
//! A frame is two little-endian `u32` lengths, an encoded head and a payload. A client opens two
//! streams. The data stream carries the normal lane's messages; the control stream, which has
//! priority, carries everything else.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Lane, Load, Name, Refusal, Seq, Seqs, Timestamp,
    attention::Reminder,
    call::{CallId, Denial, Request, Response},
    channel::Via,
    cluster::{Member, NodeId},
    message::{Key, SizeLimit},
    secret::Secret,
    timing::Timing,
};

/// The bytes of the two lengths.
pub const PREFIX: usize = 8;
/// The largest head.
pub const MAX_HEAD: usize = 128 << 10;
/// The most that one batch holds, unless it is a single message.
pub const MAX_BATCH: Load = Load::new(4096, 256 << 10);
/// The most batches to one recipient and lane that may await an answer.
pub const MAX_UNANSWERED: usize = 256;
/// The most ranges of sequence numbers that a client puts in one frame.
pub const MAX_RANGES: usize = 4096;
/// How long a relay remembers a sender's place and its keys.
pub const MEMORY_SPAN: Duration = Duration::from_secs(24 * 3600);

/// The largest payload on `lane`'s stream.
pub fn max_payload(limit: SizeLimit, lane: Lane) -> usize {
    limit.on(lane).record().max(max_batch(lane).bytes as usize)
}

/// The most that one batch on `lane` holds, unless it is a single message.
pub fn max_batch(lane: Lane) -> Load {
    match lane {
        Lane::Control => MAX_BATCH.part(16),
        Lane::Normal => MAX_BATCH,
    }
}

/// Tells one run of a client program from every other. It is random, so a wiped and
/// re-enrolled device is never taken for its former self.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Incarnation(pub [u8; 16]);

impl Incarnation {
    /// A new one.
    pub fn random() -> Self {
        Self(rand::random())
    }
}

/// Numbers the receivers that one client opens, one after another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Turn(pub u64);

/// A client's first frame.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Hello {
    /// Opens a session as the peer that the certificate names.
    Session {
        /// The same on every connection of this client.
        incarnation: Incarnation,
        /// For the administrator: the peer to act as.
        acting_as: Option<Name>,
    },
    /// Trades an invite for a certificate.
    Enrol {
        /// From the invite.
        secret: Secret,
        /// A DER certificate signing request for the client's new key.
        request: Vec<u8>,
    },
    /// Trades a node's invite for a seat in the cluster. Answered by [`Joined`](crate::cluster::Joined).
    Join(Secret, Member),
    /// Opens a connection from one node to the node with this id. Answered by `()`.
    Node(Member, NodeId),
}

/// The answer to [`Hello::Session`]: the terms that the session runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The largest message.
    pub size_limit: SizeLimit,
    /// The most that is delivered and not acknowledged.
    pub window: Load,
    /// The client sends something at least this often.
    pub heartbeat: Duration,
    /// Either side gives up on output that makes no progress for this long.
    pub stall: Duration,
    /// How long the client gives each later attempt to connect.
    pub connect: Duration,
}

/// The answer to [`Hello::Enrol`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolled {
    /// The peer that was invited.
    pub name: Name,
    /// Its certificate, as PEM.
    pub certificate: String,
    /// The certificate authority's, as PEM.
    pub authority: String,
}

/// Every later frame from a client.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ClientFrame {
    /// Messages, in the payload. Answered by [`RelayFrame::Answer`].
    Send(Batch),
    /// After a temporary refusal: asks to be told [`RelayFrame::Room`] for a message of this size.
    AwaitRoom(Name, Lane, u64),
    /// Asks for the hold on the peer's outbox. Answered by [`RelayFrame::Holding`] or
    /// [`RelayFrame::HoldEnded`].
    Receive(Receive),
    /// Gives up the hold, or the wait for it.
    Release(Turn),
    /// Asks for [`RelayFrame::Drained`], having received this many messages under the hold.
    Poll(Turn, u64),
    /// Acknowledges messages of the peer's own outbox. Answered in order by [`RelayFrame::Acked`].
    Ack(Seqs),
    /// A request. Answered by [`RelayFrame::Reply`].
    Call(CallId, Request),
    /// A heartbeat. It also asks that the acknowledgements so far be confirmed as soon as they can be.
    Ping,
    /// Asks for what is in the client's reply outbox, as a hold under [`Turn::REPLIES`].
    Collect(Name),
    /// Acknowledges messages of the client's reply outbox. It has no answer.
    Collected(Name, Seqs),
}

impl ClientFrame {
    /// The outbox that it concerns, whose leader serves it. `own` is the client's.
    pub fn outbox<'a>(&'a self, own: &'a Name) -> Option<&'a Name> {
        match self {
            Self::Send(Batch { to: name, .. })
            | Self::AwaitRoom(name, ..)
            | Self::Call(_, Request::Outbox(name, _))
            | Self::Collect(name)
            | Self::Collected(name, _) => Some(name),
            Self::Receive(_) | Self::Release(_) | Self::Poll(..) | Self::Ack(_) => Some(own),
            Self::Call(..) | Self::Ping => None,
        }
    }
}

/// Consecutive messages from one client to one recipient's lane.
///
/// A client numbers its messages to each destination. The relay stores a batch only if no number
/// is missing before it, and never stores a number twice.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// The recipient.
    pub to: Name,
    /// The lane.
    pub lane: Lane,
    /// The number of the first message.
    pub first: u64,
    /// How many messages the payload holds.
    pub count: u32,
    /// The lowest number that the client still wants stored or answered.
    pub oldest: u64,
    /// Whether these messages were sent before.
    pub attempt: Attempt,
    /// One key per message, or none.
    pub keys: Vec<Key>,
    /// The delay and time to live of every message.
    pub timing: Timing,
}

/// What became of a batch's earlier transmissions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attempt {
    /// There were none, or each was answered.
    Fresh,
    /// One got no answer.
    Unanswered,
    /// One got no answer so long ago that the relay may have forgotten it.
    Stale,
}

/// Asks for the hold on an outbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receive {
    /// Which of the client's receivers asks.
    pub turn: Turn,
    /// What to do about another receiver.
    pub claim: Claim,
    /// The most messages to deliver.
    pub limit: u64,
}

/// How a receiver treats the one before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// Displaces it.
    #[default]
    Takeover,
    /// Fails if it is connected.
    IfFree,
    /// Waits until it has gone.
    Standby,
    /// Carries on after a reconnect, unless another has held the outbox since.
    Resume,
}

/// Every later frame from a relay.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum RelayFrame {
    /// What became of a batch.
    Answer(Answer),
    /// This destination would now take this much.
    Room(Name, Lane, Load),
    /// The hold is committed.
    Holding(Turn),
    /// The hold is over, or was not granted. For damage, it follows the last sound message on
    /// that lane's stream.
    HoldEnded(Turn, HoldEnd),
    /// Messages, in the payload.
    Deliver(Turn, Run),
    /// How many messages were delivered under the hold. If that is what the poll said, nothing
    /// more can be delivered for now.
    Drained(Turn, u64),
    /// The oldest unanswered [`ClientFrame::Ack`] is on disk.
    Acked,
    /// The reply to a request.
    Reply(CallId, Result<Response, Denial>),
    /// The addresses of the cluster's nodes: after the welcome, and whenever they change.
    Relays(Vec<String>),
    /// One live message, which has no place. Its record travels as the payload.
    Live(Turn, Run, #[serde(skip)] Bytes),
    /// The receiver has left messages unacknowledged for a while.
    Reminder(Turn, Reminder),
    /// A new certificate for the client's key, as PEM, to use from now on.
    Certificate(String),
    /// These were delivered, and have since expired or been taken out of the outbox by someone else.
    Withdrawn(Turn, Seqs),
}

impl RelayFrame {
    /// The records that a reply carries beside its head. Such a reply takes the data stream.
    pub fn enclosure(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Reply(_, Ok(Response::Dead(page))) => Some(&mut page.payload),
            Self::Reply(_, Ok(Response::Jobs(Some(jobs)))) => Some(&mut jobs.payload),
            Self::Live(.., payload) => Some(payload),
            Self::Reply(_, Ok(Response::Backup(crate::backup::BackupResponse::Piece(piece)))) => {
                Some(&mut piece.payload)
            }
            _ => None,
        }
    }
}

/// What became of a batch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// As in the batch.
    pub to: Name,
    /// As in the batch.
    pub lane: Lane,
    /// As in the batch.
    pub first: u64,
    /// The leading messages that are on disk.
    pub kept: Vec<Kept>,
    /// Why the others are not, if there are others.
    pub rest: Option<Rest>,
}

/// Consecutive messages of a batch that have consecutive places in the outbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    /// How many.
    pub count: u32,
    /// The place of the first.
    pub seq: Seq,
    /// Whether earlier messages with the same keys hold these places.
    pub duplicate: bool,
}

/// Why the rest of a batch was not stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rest {
    /// Its first message was refused.
    Refused(Refusal),
    /// An earlier message is missing.
    Gap,
    /// The relay no longer knows whether it stored them.
    Forgotten,
}

/// Consecutive messages of an outbox that one batch brought.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// The sender, as its credential named it.
    pub from: Name,
    /// The lane.
    pub lane: Lane,
    /// The place of the first message.
    pub first: Seq,
    /// How many messages the payload holds.
    pub count: u32,
    /// When the relay took them.
    pub sent_at: Timestamp,
    /// Whether they may have been delivered before.
    pub redelivered: bool,
    /// The channel that they came through.
    pub via: Option<Via>,
    /// Whether the recipient's attention lets them wake it. If not, they were pulled.
    pub wakes: bool,
}

/// Why a receiver gets no more messages.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum HoldEnd {
    /// A newer receiver has the hold.
    #[error("a newer receiver took over this name")]
    Superseded,
    /// Another receiver is connected, and this one would not displace or await it.
    #[error("another receiver is connected under this name")]
    Busy,
    /// The next messages fail their checksum. Acknowledging them by id moves past them.
    #[error("messages {first} to {last} are damaged on the relay's disk and cannot be delivered")]
    Damaged {
        /// The first of them.
        first: Seq,
        /// The last of them.
        last: Seq,
    },
}
