//! What a relay knows about a peer.

use serde::{Deserialize, Serialize};

pub use crate::words::UnknownWord;
use crate::{Load, Name, Timestamp, bucket::Rate, words::words};

words! {
    /// The kind of a peer, which sets its window, rate, timeouts and whom it may send to.
    Profile {
        /// A program on a good network. Sends to anyone.
        #[default]
        Service = "service",
        /// An AI agent. Sends to agents and services, at a limited rate.
        Agent = "agent",
        /// Something small on a bad link. Sends to services.
        Device = "device",
    }
}

impl Profile {
    /// Whether a peer of this profile may send to one of `recipient`'s.
    pub fn may_send_to(self, recipient: Self) -> bool {
        self == Self::Service || recipient == Self::Service || (self, recipient) == (Self::Agent, Self::Agent)
    }
}

words! {
    /// What a peer may do besides sending and receiving.
    Role {
        /// Nothing more.
        #[default]
        Member = "member",
        /// Sees every peer's backlog and limits.
        Viewer = "viewer",
        /// Manages peers, uses the control lane, sends to anyone and cannot be blocked.
        Operator = "operator",
    }
}

words! {
    /// What a grant lets a peer do to an address.
    Action {
        /// Send to it.
        #[default]
        Send = "send",
        /// See its messages: work a queue, join a channel, look into an outbox.
        Read = "read",
        /// Use its control lane.
        Control = "control",
    }
}

words! {
    /// Whether an operator holds the normal lane back. Later variants hold more.
    Flow {
        /// Nothing is held.
        #[default]
        Open = "open",
        /// Messages are stored and not delivered.
        Held = "held",
        /// Sends are refused too.
        Refusing = "refusing",
    }
}

words! {
    /// What a connected peer says it is doing.
    Activity {
        /// Nothing.
        #[default]
        Idle = "idle",
        /// It is busy.
        Working = "working",
        /// It waits for someone else.
        Waiting = "waiting",
    }
}

/// What a peer last said about itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// What it is doing.
    pub activity: Activity,
    /// Its own words: untrusted text of [`Status::MAX_LINE`] bytes at most.
    pub line: String,
}

impl Status {
    /// The longest status line, in bytes.
    pub const MAX_LINE: usize = 256;
}

/// How fast a peer, or every peer of a profile, may send.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Throttle {
    /// A peer follows its profile; a profile has its built-in rate.
    #[default]
    Default,
    /// No limit.
    Unlimited,
    /// This rate.
    Limited(Rate),
}

/// A peer as others see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PeerInfo {
    /// Its name.
    pub name: Name,
    /// Its profile.
    pub profile: Profile,
    /// Its role.
    pub role: Role,
    /// Whether it has a connection.
    pub online: bool,
    /// What it last said about itself.
    pub status: Status,
    /// When it last had a connection.
    pub last_seen: Option<Timestamp>,
    /// Shown only to viewers, operators and the peer itself.
    pub details: Option<PeerDetails>,
}

/// A peer's backlog and the limits in force for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PeerDetails {
    /// Stored and not yet acknowledged, in both lanes.
    pub backlog: Load,
    /// The cap on its normal lane.
    pub max_backlog: Load,
    /// Its own pause or the relay's, whichever holds more.
    pub flow: Flow,
    /// Its send rate, if it has one.
    pub rate: Option<Rate>,
}

/// Changes to a peer. What is `None` stays.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerEdit {
    /// A new profile.
    pub profile: Option<Profile>,
    /// A new role.
    pub role: Option<Role>,
    /// A new cap on the number of messages in its outbox.
    pub max_messages: Option<u64>,
    /// A new cap on the bytes in its outbox.
    pub max_bytes: Option<u64>,
    /// A pause, or the end of one.
    pub flow: Option<Flow>,
    /// A new send rate.
    pub throttle: Option<Throttle>,
}

/// A sender whom a peer blocks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// Who is blocked.
    pub sender: Name,
    /// How many of its messages were discarded.
    pub discarded: u64,
}
