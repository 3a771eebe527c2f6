//! What a peer has said about its attention. It lies with the peer's outbox, which obeys it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use waypost_transport::{
    Name,
    attention::{Attention, ChannelMode, Focusing, MAX_MODES},
    call::Denial,
};

use super::{
    Applied, State,
    rows::{Key, Row, Table},
};
use crate::Error;

/// A change to a peer's attention.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum AttentionCommand {
    /// For all its channels.
    Set(Attention),
    /// For one.
    Mode(Name, ChannelMode),
}

impl Row for Focusing {
    const TABLE: Table = Table::Attention;
}

impl State {
    /// A peer's attention, and its channels' modes.
    pub fn focusing(&self, name: &Name) -> Result<Cow<'_, Focusing>, Error> {
        Ok(self.rows.get(&Key::of(name))?.unwrap_or_default())
    }

    pub(super) fn attend(&mut self, name: &Name, command: &AttentionCommand) -> Result<Applied, Error> {
        let mut focusing = self.focusing(name)?.into_owned();
        match command {
            AttentionCommand::Set(attention) => focusing.attention = *attention,
            AttentionCommand::Mode(channel, ChannelMode::Normal) => drop(focusing.modes.remove(channel)),
            AttentionCommand::Mode(channel, mode) => drop(focusing.modes.insert(channel.clone(), *mode)),
        }
        if focusing.modes.len() > MAX_MODES {
            return Ok(Applied::Denied(Denial::TooManyModes));
        }
        self.rows.put(Key::of(name), focusing);
        Ok(Applied::Done)
    }
}
