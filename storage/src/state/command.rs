//! What goes into a Raft log, and what applying it yields.

use std::{fmt, ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use waypost_transport::{
    Lane, Name, Seq, Seqs, Timestamp,
    access::Epoch,
    call::Denial,
    dead::Reason,
    frame::{Incarnation, Kept, Turn},
    message::Key,
    peer::{Flow, PeerEdit, Profile, Role, Status, Throttle},
    queue::QueueEdit,
    secret::Fingerprint,
    timing::Schedule,
};

use super::AccessCommand;
use super::{AttentionCommand, ChannelCommand, Copied, Lease, Ruling};
use crate::log::{Body, Location};

/// The commands of one log entry.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Proposal {
    pub(crate) commands: Arc<Vec<Command>>,
    /// The log stores these beside the entry.
    #[serde(skip)]
    pub(crate) bodies: Bodies,
}

#[derive(Debug, Clone)]
pub(crate) enum Bodies {
    Carried(Vec<Body>),
    /// From the leader. A follower delivers nothing, and keeps none in memory.
    Copied(Vec<Body>),
    Logged(Arc<[Location]>),
}

impl Default for Bodies {
    fn default() -> Self {
        Self::Carried(Vec::new())
    }
}

impl Proposal {
    /// `bodies` has one for each [`Intake`] that admits anything and each revival, in order.
    pub fn new(commands: Vec<Command>, bodies: Vec<Body>) -> Self {
        Self { commands: Arc::new(commands), bodies: Bodies::Carried(bodies) }
    }

    pub(crate) fn locations(&self) -> &[Location] {
        match &self.bodies {
            Bodies::Carried(_) | Bodies::Copied(_) => &[],
            Bodies::Logged(locations) => locations,
        }
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.commands.len())
    }
}

/// One change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    /// To the named outbox.
    Outbox(Name, OutboxCommand),
    /// To the directory.
    Directory(DirectoryCommand),
    /// Forgets some of what is too old at this time. Yields [`Applied::Swept`].
    Sweep(Timestamp),
    /// Ends some of the messages that have expired by this time. Yields [`Applied::Expired`].
    Expire(Timestamp),
    /// To the roll of nodes, which is in the directory.
    Roll(super::RollChange),
    /// Leaves out the places that a lost part of the named outbox may have given away, in the
    /// cluster's recovery of this number.
    Skip(Name, u64),
}

impl Command {
    /// Whether it may change what running sessions, outboxes or nodes go by.
    pub(crate) fn revises(&self) -> bool {
        use super::KeyCommand::{Claim, Publish};
        use DirectoryCommand::{Add, Invite, Keys, Redeem, Seen, SignPause};
        !matches!(
            self,
            Self::Sweep(_)
                | Self::Directory(
                    Add(..)
                        | Seen(..)
                        | Invite(..)
                        | Redeem { .. }
                        | Keys(_, Claim | Publish(_))
                        | SignPause(..)
                )
        )
    }
}

/// A change to an outbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum OutboxCommand {
    /// Stores a batch. Yields [`Applied::Stored`].
    Store(Intake),
    /// Settles messages as acknowledged.
    Ack(Seqs),
    /// Discards every message. Yields [`Applied::Purged`].
    Purge(Timestamp),
    /// Gives a receiver the hold. Yields [`Applied::Held`].
    Hold {
        /// The receiver.
        holder: Holder,
        /// Only if it was the last to have it.
        resume: bool,
    },
    /// Notes that the holder has gone.
    Release {
        /// The receiver.
        holder: Holder,
        /// How far it got in each lane, if that is known.
        delivered_below: Option<[Seq; 2]>,
        /// The time. It cannot have had what was delayed beyond this.
        at: Timestamp,
    },
    /// Blocks a sender (`true`) or lifts the block.
    Block(Name, bool),
    /// Forgets all that it holds, for the removal that has this epoch.
    Wipe(Epoch),
    /// Keeps a reply outbox for this peer, at least until this time.
    KeepReplies(Name, Timestamp),
    /// Removes a reply outbox, unless it is kept beyond this time.
    EndReplies(Timestamp),
    /// Applies a verdict of the outbox's own peer. Yields [`Applied::Ended`].
    Rule(Ruling),
    /// Makes dead letters of messages. Yields [`Applied::Ended`].
    Withdraw(Seqs, Reason, Timestamp),
    /// Discards some of the dead letters at these places. Yields [`Applied::Cleared`].
    Clear(Range<Seq>),
    /// Trades dead letters for new messages, whose records are its body. Yields [`Applied::Revived`].
    Revive(Range<Seq>, Timestamp),
    /// Replaces the owner's report to a sender of sealed messages.
    Report(Name, Vec<u8>),
    /// Grants a lease on jobs of this lane. Yields [`Applied::Leased`].
    Lease(Lane, Lease),
    /// Applies this worker's verdict, whose mark is the lease's token. Yields [`Applied::LeaseEnded`].
    EndLease(Name, Ruling),
    /// Changes a channel's members or topic.
    Channel(ChannelCommand),
    /// Changes a peer's attention.
    Attention(AttentionCommand),
    /// Stores a member's copies. Yields [`Applied::Fed`].
    Copy(Copied),
    /// Makes a dead letter of what a member lacks of these places in a channel. Yields [`Applied::Fed`].
    Miss(Name, Range<Seq>, Timestamp),
}

/// One receiver of one run of a client.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder(pub Incarnation, pub Turn);

/// A batch as its outbox proposes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Intake {
    /// The sender.
    pub from: Name,
    /// The run of its client.
    pub incarnation: Incarnation,
    /// The lane.
    pub lane: Lane,
    /// The sender's number for the first message.
    pub first: u64,
    /// The lowest number that the sender still cares about.
    pub oldest: u64,
    /// How many messages the batch holds.
    pub count: u32,
    /// How many leading ones were admitted, and are in the body. The others are only looked up.
    pub admitted: u32,
    /// Whether it was first sent longer ago than senders are remembered.
    pub stale: bool,
    /// Whether a block applies to this sender.
    pub blockable: bool,
    /// One key per message, or none.
    pub keys: Vec<Key>,
    /// When it arrived.
    pub at: Timestamp,
    /// When its messages are due, and when they expire.
    pub schedule: Schedule,
}

/// A change to the directory.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum DirectoryCommand {
    /// Adds all of these peers, or none.
    Add(Vec<Name>, Profile, Role),
    /// Changes a peer.
    Edit(Name, PeerEdit),
    /// Notes when a peer was last connected, and its status if it gave a new one.
    Seen(Name, Timestamp, Option<Status>),
    /// Records an invite by the fingerprint of its secret, and when it was made.
    Invite(Name, Fingerprint, Timestamp),
    /// Uses an invite. Yields [`Applied::Redeemed`].
    Redeem {
        /// The fingerprint of its secret.
        secret: Fingerprint,
        /// The fingerprint of the key to certify.
        key: Fingerprint,
        /// The time.
        at: Timestamp,
    },
    /// Pauses or resumes the relay.
    SetFlow(Flow),
    /// Sets a profile's rate.
    SetThrottle(Profile, Throttle),
    /// Changes a peer's access.
    Access(Name, AccessCommand),
    /// Frees a name whose outbox was wiped for the removal that has this epoch.
    Removed(Name, Epoch),
    /// Changes a peer's key packages, or whether it requires sealing.
    Keys(Name, super::KeyCommand),
    /// Notes who paused a peer or the relay, or that its pause is over.
    SignPause(Option<Name>, Option<super::Pause>),
    /// Sets a queue's terms.
    Queue {
        /// The queue.
        name: Name,
        /// The changes.
        edit: QueueEdit,
        /// Whether it is to be added first.
        creates: bool,
    },
}

/// What a command came to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Applied {
    /// It is done.
    Done,
    /// It changed nothing.
    Denied(Denial),
    /// The leading messages of the batch that are kept, and why any others are not.
    Stored(Vec<Kept>, Option<Shortfall>),
    /// How many messages were discarded, and a bound on their places.
    Purged(u64, Seq),
    /// Whether the hold was granted.
    Held(bool),
    /// Who was invited, unless the invite is unknown, expired, revoked or used with another key.
    Redeemed(Option<(Name, Epoch)>),
    /// Whether the sweep has been round once.
    Swept(bool),
    /// The messages that are no longer live for it.
    Ended(Seqs),
    /// Likewise, by outbox.
    Expired(Vec<(Name, Seqs)>),
    /// How many dead letters were discarded, and the places that remain.
    Cleared(u64, Range<Seq>),
    /// How many dead letters are live again.
    Revived(u64),
    /// The key package that was taken, if one was left.
    Claimed(Option<Vec<u8>>),
    /// The lease's token, unless one of its jobs was not waiting.
    Leased(Option<u64>),
    /// A verdict under a lease.
    LeaseEnded {
        /// The jobs that the lease still covered.
        released: Seqs,
        /// Those of them that are no longer live.
        ended: Seqs,
    },
    /// The first place in the channel that the member still lacks.
    Fed(Seq),
}

impl Applied {
    /// Fails if the command was denied.
    pub fn granted(self) -> Result<(), Denial> {
        if let Self::Denied(denial) = self { Err(denial) } else { Ok(()) }
    }
}

/// Why a batch was not kept whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shortfall {
    /// The next message is new, and was not admitted.
    NotAdmitted,
    /// An earlier message is missing.
    Gap,
    /// It is no longer known whether the next message was stored.
    Forgotten,
}
