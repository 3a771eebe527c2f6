//! Why a relay does not take a message.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The reason for a refusal. It displays as a stable word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// No peer has that name.
    UnknownRecipient,
    /// The body or the headers are past a limit.
    TooLarge,
    /// The sender may not send to that peer, or on that lane.
    Forbidden,
    /// The outbox, or the sender's share of it, is full.
    OutboxFull,
    /// The node's budget, or this outbox's share of it, is used up, or the disk is nearly full.
    RelayFull,
    /// The sender is past its rate.
    RateLimited,
    /// An operator has paused sends.
    Paused,
    /// No relay could take the message in time.
    Unavailable,
}

impl Refusal {
    /// Whether waiting cannot help.
    pub fn is_permanent(self) -> bool {
        matches!(self, Self::UnknownRecipient | Self::TooLarge | Self::Forbidden)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::UnknownRecipient => "unknown_recipient",
            Self::TooLarge => "too_large",
            Self::Forbidden => "forbidden",
            Self::OutboxFull => "outbox_full",
            Self::RelayFull => "relay_full",
            Self::RateLimited => "rate_limited",
            Self::Paused => "paused",
            Self::Unavailable => "unavailable",
        })
    }
}
