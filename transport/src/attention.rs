//! Attention: which of a peer's mail wakes it, and which the relay holds back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Name, channel::Via, frame::Turn, words::words};

/// The most channels that one peer sets a mode for.
pub const MAX_MODES: usize = 1000;

words! {
    /// What becomes of channel traffic that does not mention the peer. Direct messages always wake.
    Attention {
        /// It wakes.
        #[default]
        Open = "open",
        /// It waits for the next read.
        Dnd = "dnd",
        /// It is left for an explicit pull.
        Focus = "focus",
    }
}

words! {
    /// How a peer treats one channel.
    ChannelMode {
        /// As its attention says.
        #[default]
        Normal = "normal",
        /// Only mentions wake; the rest is left for an explicit pull.
        Quiet = "quiet",
        /// No copies are kept, not even of mentions.
        Muted = "muted",
    }
}

/// All that a peer has said about its attention.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Focusing {
    /// For all its channels.
    pub attention: Attention,
    /// The channels whose mode is not [`ChannelMode::Normal`].
    pub modes: BTreeMap<Name, ChannelMode>,
}

/// What stored mail waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Held {
    /// Any [`Pull`].
    UntilRead,
    /// One that is not [`Pull::Waiting`].
    UntilPulled,
}

impl Focusing {
    /// The mode of a channel.
    pub fn mode(&self, channel: &Name) -> ChannelMode {
        self.modes.get(channel).copied().unwrap_or_default()
    }

    /// How mail that came `via` a channel, or directly, is held. What is not held wakes.
    pub fn holds(&self, via: Option<&Via>) -> Option<Held> {
        let via = via?;
        match (self.mode(&via.channel), self.attention) {
            // Copies from before the channel was muted.
            (ChannelMode::Muted, _) => Some(Held::UntilPulled),
            _ if via.mentioned => None,
            (ChannelMode::Quiet, _) | (_, Attention::Focus) => Some(Held::UntilPulled),
            (_, Attention::Dnd) => Some(Held::UntilRead),
            (_, Attention::Open) => None,
        }
    }
}

/// Which held mail a receiver asks for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pull {
    /// What waits for the next read under [`Attention::Dnd`].
    Waiting,
    /// All of it.
    All,
    /// All that came through this channel.
    Channel(Name),
}

/// A request about the attention of an outbox's peer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum AttentionRequest {
    /// Asks for its [`Focusing`].
    Get,
    /// Sets its attention.
    Set(Attention),
    /// Sets the mode of one channel.
    Mode(Name, ChannelMode),
    /// Lets this many held messages at most through to the receiver that has the hold.
    /// Answered with a count: 1 if this receiver has it, else 0.
    Pull(Turn, Pull, u64),
}

/// Word that a receiver has had mail for a whole reminder period without acknowledging it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reminder {
    /// How many messages are delivered and not acknowledged.
    pub unacknowledged: u64,
    /// Whether any of them would wake under the peer's present attention.
    pub wakes: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attention_and_mode_hold_only_channel_traffic() {
        use {Attention::*, ChannelMode::*};
        let (read, pulled) = (Some(Held::UntilRead), Some(Held::UntilPulled));
        // Ordinary traffic, and a mention.
        let table = [
            (Open, Normal, [None, None]),
            (Dnd, Normal, [read, None]),
            (Focus, Normal, [pulled, None]),
            (Open, Quiet, [pulled, None]),
            (Dnd, Quiet, [pulled, None]),
            (Open, Muted, [pulled, pulled]),
        ];
        let channel: Name = "channel:ops".parse().unwrap();
        for (attention, mode, expected) in table {
            let focusing = Focusing { attention, modes: [(channel.clone(), mode)].into() };
            let via = |mentioned| Via { channel: channel.clone(), mentioned };
            assert_eq!([false, true].map(|mentioned| focusing.holds(Some(&via(mentioned)))), expected);
            assert_eq!(focusing.holds(None), None);
        }
    }
}
