//! Who paused a peer or the relay, for whoever wonders later.

use serde::{Deserialize, Serialize};
use waypost_transport::{Name, Timestamp};

use super::{
    State,
    rows::{Key, Row, Table},
};
use crate::Error;

/// Keyed by the paused peer, or by nothing for the relay.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    /// The operator.
    pub by: Name,
    /// When.
    pub at: Timestamp,
}

impl Row for Pause {
    const TABLE: Table = Table::Pauses;
}

fn key(peer: Option<&Name>) -> Key<Pause> {
    peer.map_or_else(Key::table, Key::of)
}

impl State {
    /// Who made the present pause of a peer, or of the relay.
    pub fn pause(&self, peer: Option<&Name>) -> Result<Option<Pause>, Error> {
        Ok(self.rows.get(&key(peer))?.as_deref().cloned())
    }

    pub(super) fn sign_pause(&mut self, peer: Option<&Name>, pause: Option<&Pause>) {
        match pause {
            Some(pause) => self.rows.put(key(peer), pause.clone()),
            None => self.rows.remove(key(peer)),
        }
    }
}
