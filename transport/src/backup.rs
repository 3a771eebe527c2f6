//! How a backup is drawn from a cluster: an export of each Raft group, piece by piece.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Name;

/// One group's export, on the node that makes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExportId {
    /// The node.
    pub node: Name,
    /// Its number there.
    pub number: u64,
}

/// For the administrator. Each is safe to repeat.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum BackupRequest {
    /// Starts an export of every group.
    Open,
    /// The piece that follows this many.
    Next(ExportId, u64),
}

/// The answer to a [`BackupRequest`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum BackupResponse {
    /// The exports, and the bytes of all their bodies.
    Opened(Vec<ExportId>, u64),
    /// A piece.
    Piece(Piece),
    /// The export has no more. This many of its bodies were damaged on every node.
    End(u64),
}

/// Some rows or some bodies of one group. Only storage looks inside.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    /// Says what the payload is.
    pub label: Vec<u8>,
    /// It travels as the frame's payload.
    #[serde(skip)]
    pub payload: Bytes,
}
