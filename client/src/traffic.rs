//! What a client has cost its link.

use crate::Load;

/// The messages that a client has moved since it started, repeats included. A message's bytes
/// are its body, its headers and their lengths; packets that QUIC repeats are not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Handed to a connection. A message counts again if it goes again, after a refusal or a reconnect.
    pub sent: Load,
    /// Brought by a connection, with the repeats that a receiver does not show.
    pub received: Load,
}
