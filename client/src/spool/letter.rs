//! A message as the spool keeps it.

use serde::{Deserialize, Serialize};
use waypost_transport::message::{encode_headers, record_size};

use crate::{Headers, Key, Load, Schedule, SizeLimit};

/// A message in a spool.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Letter {
    /// Its body.
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    /// Its headers.
    pub headers: Headers,
    /// The key that the relay is given; without one, the spool makes its own. It is the relay
    /// that drops repeats of a key: the spool keeps them all.
    pub key: Option<Key>,
    /// When it is due and when it expires, by this device's clock. The relay is given what remains,
    /// so one that expires in the spool becomes a dead letter there.
    pub schedule: Schedule,
    /// Whether the forwarder seals it, with the keys in the spool's home. It then takes the normal
    /// lane and no delay, since sealed messages must arrive in order.
    pub sealed: bool,
}

impl Letter {
    /// One without headers or a key.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    pub(super) fn fits(&self, limit: SizeLimit) -> bool {
        limit.allows(encode_headers(&self.headers).len(), self.body.len())
    }

    /// What it counts for against the cap.
    pub(super) fn load(&self) -> Load {
        let key = self.key.as_ref().map_or(0, |key| key.as_str().len());
        Load::one(record_size(encode_headers(&self.headers).len(), self.body.len()) + key)
    }
}
