//! What keeps a channel's messages from its members: seen from the channel, or from one member.

use serde::{Deserialize, Serialize};
use waypost_storage::{Error, state::State};
use waypost_transport::{
    Kind, Name,
    attention::{Attention, ChannelMode},
    inspect::{Cause, Reason},
};

use super::{Front, reasons::reason, some_of};
use crate::inspect::OutboxCard;

/// One name, and words for all of them.
type Several = Option<(Name, String)>;

fn several(names: &[Name]) -> Several {
    Some((names.first()?.clone(), some_of(names.iter())))
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Channels {
    Channel {
        is_deserted: bool,
        full: Several,
    },
    /// `mode` is that of the channel whose mail is the first to be held.
    Member {
        attention: Attention,
        mode: ChannelMode,
        muted: Several,
    },
}

impl Channels {
    pub(super) fn of(
        state: &State,
        name: &Name,
        front: &Front,
        card: Option<&OutboxCard>,
    ) -> Result<Self, Error> {
        if name.kind() == Kind::Channel {
            let full = card.and_then(|card| several(&card.full_members));
            return Ok(Self::Channel { is_deserted: state.channel(name)?.members == 0, full });
        }
        let focusing = state.focusing(name)?;
        let muted = focusing.modes.iter().filter(|(_, mode)| **mode == ChannelMode::Muted);
        Ok(Self::Member {
            attention: focusing.attention,
            mode: front.held_from.as_ref().map(|channel| focusing.mode(channel)).unwrap_or_default(),
            muted: several(&muted.map(|(channel, _)| channel.clone()).collect::<Vec<_>>()),
        })
    }

    pub(super) fn reasons(&self, name: &Name, front: &Front) -> Vec<Reason> {
        let restore = |channel: &Name| format!("channel mode {channel} normal --as {name}");
        let found = match self {
            Self::Channel { is_deserted, full } => [
                is_deserted.then(|| {
                    let text = format!("{name} has no members, so its messages reach nobody.");
                    reason(Cause::NoMembers, text, format_args!("channel join {name} PEER"))
                }),
                full.as_ref().map(|(first, all)| {
                    let text = format!("{name} keeps messages for members whose outboxes are full: {all}.");
                    reason(Cause::MembersFull, text, format_args!("why {first}"))
                }),
            ],
            Self::Member { attention, mode, muted } => [
                front.held_from.as_ref().map(|channel| {
                    let (because, help) = match mode {
                        ChannelMode::Normal => {
                            (format!("its attention is {attention}"), format!("attention open --as {name}"))
                        }
                        mode => (format!("it has made {channel} {mode}"), restore(channel)),
                    };
                    let count = front.count(front.held);
                    reason(
                        Cause::Attention,
                        format!("Channel mail ({count}) waits for {name} to pull it: {because}."),
                        help,
                    )
                }),
                muted.as_ref().map(|(first, all)| {
                    reason(
                        Cause::Muted,
                        format!("{name} has muted {all}, and gets no copies from there."),
                        restore(first),
                    )
                }),
            ],
        };
        found.into_iter().flatten().collect()
    }
}
