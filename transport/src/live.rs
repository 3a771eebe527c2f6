//! Live messages: handed to those who are receiving now, and never stored.

use serde::{Deserialize, Serialize};

use crate::message::Key;

/// The header under which a live message, and a stored one with the same key, carry that key.
/// A receiver that gets both shows only the first.
pub const TWIN: &str = "live-key";

/// A live message. It travels on the control stream, and has that lane's size limit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Live {
    /// A payload of one record.
    pub record: Vec<u8>,
    /// The key that its stored twin has, if it has one.
    pub key: Option<Key>,
}
