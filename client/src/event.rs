//! What a client reports while it works.

use std::fmt;

use waypost_transport::{Name, Refusal, attention::Reminder};

use crate::Error;

/// A change in a client's state. See [`Client::events`](crate::Client::events).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A session began.
    Connected,
    /// A session ended or an attempt to connect failed. The client tries again.
    Disconnected(Error),
    /// Messages to a peer have begun to wait in the client. They keep their order.
    Deferred {
        /// The recipient.
        to: Name,
        /// What they wait for.
        reason: Deferral,
    },
    /// The receiver has left messages unacknowledged for a whole reminder period. They do not come again.
    Reminder(Reminder),
}

/// Why messages wait in the client. It displays as a stable word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deferral {
    /// Too much is unconfirmed for this recipient.
    PeerWindow,
    /// Too much is unconfirmed for all recipients together.
    AckCapacity,
    /// There is no connection.
    Offline,
    /// The relay refuses them for now, and will say when it has room.
    Refused(Refusal),
}

impl fmt::Display for Deferral {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PeerWindow => f.pad("peer_window"),
            Self::AckCapacity => f.pad("ack_capacity"),
            Self::Offline => f.pad("offline"),
            Self::Refused(refusal) => refusal.fmt(f),
        }
    }
}
