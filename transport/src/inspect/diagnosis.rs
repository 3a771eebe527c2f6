//! Answers in sentences: why messages wait, and where one is.

use serde::{Deserialize, Serialize};

use super::{Backlog, Fact};
use crate::words::words;

words! {
    /// What keeps messages from an address, or from leaving it.
    Cause {
        /// Its shard has no leader that a majority follows.
        NoQuorum = "no_quorum",
        /// An operator has paused it, or the relay.
        Paused = "paused",
        /// The peer has no connection.
        #[default]
        Offline = "offline",
        /// The peer is connected, and has not asked for its messages.
        NotReceiving = "not_receiving",
        /// Bytes sent to the peer do not arrive.
        Stalled = "stalled",
        /// The receiver has all that it may have unacknowledged.
        WindowFull = "window_full",
        /// The receiver has messages, and does not acknowledge them.
        NotAcknowledging = "not_acknowledging",
        /// A sender is past its rate.
        RateLimited = "rate_limited",
        /// The outbox, or a sender's share of it, is full.
        OutboxFull = "outbox_full",
        /// The node's budget or disk is used up.
        RelayFull = "relay_full",
        /// A sender may not send there.
        Forbidden = "forbidden",
        /// A message was past a size limit.
        TooLarge = "too_large",
        /// A sender named an address that did not exist.
        UnknownRecipient = "unknown_recipient",
        /// The peer blocks a sender.
        Blocked = "blocked",
        /// The next message fails its checksum.
        Damaged = "damaged",
        /// A sender or a worker has asked for a delay that is not over.
        Delayed = "delayed",
        /// The next message has failed, and is tried again.
        Failing = "failing",
        /// Messages have become dead letters.
        DeadLetters = "dead_letters",
        /// Jobs wait, and no worker asks for one or has one.
        NoWorkers = "no_workers",
        /// Jobs wait, and every worker has all that it takes.
        WorkersBusy = "workers_busy",
        /// As many jobs are leased as the queue allows.
        LeaseLimit = "lease_limit",
        /// The peer's attention, or a channel's mode, leaves mail for it to pull.
        Attention = "attention",
        /// The peer has muted a channel.
        Muted = "muted",
        /// The channel has nobody to copy messages to.
        NoMembers = "no_members",
        /// The channel keeps messages for members whose outboxes are full.
        MembersFull = "members_full",
    }
}

/// One thing that is in the way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    /// For programs.
    pub cause: Cause,
    /// For people.
    pub text: String,
    /// The command that would help.
    pub help: String,
}

/// Why an address gets no messages.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// What waits for it, unless its shard cannot be read.
    pub backlog: Option<Backlog>,
    /// The gravest first. With none, nothing is in the way.
    pub reasons: Vec<Reason>,
}

words! {
    /// Where a message is, or how it ended.
    Stage {
        /// No message has this id yet.
        #[default]
        Unused = "unused",
        /// It is stored, and no receiver has it now.
        Waiting = "waiting",
        /// A receiver has it, and has not acknowledged it.
        Delivered = "delivered",
        /// Its recipient acknowledged it.
        Acknowledged = "acknowledged",
        /// An operator purged it.
        Purged = "purged",
        /// Its recipient blocks its sender.
        Blocked = "blocked",
        /// It has ended, and how is forgotten or not for the asker to know.
        Ended = "ended",
        /// It is stored, and its delay is not over.
        Delayed = "delayed",
        /// Its time to live ran out.
        Expired = "expired",
        /// It became a dead letter for another reason.
        Dead = "dead",
        /// A worker has it.
        Leased = "leased",
        /// Its recipient's attention leaves it to be pulled.
        Held = "held",
        /// Its channel has passed it on to the members.
        Forwarded = "forwarded",
    }
}

/// One message's way so far.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    /// Where it is.
    pub stage: Stage,
    /// What else is known of it.
    pub facts: Vec<Fact>,
}

/// A length of time as people say it: in its two largest units.
pub fn roughly(span: std::time::Duration) -> String {
    match span.as_secs() {
        0 if span.as_micros() < 1000 => format!("{}us", span.as_micros()),
        0 => format!("{}ms", span.as_millis()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}
