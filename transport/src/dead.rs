//! Dead letters: messages that will not be delivered, kept with the reason.

use std::{fmt, ops::Range};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Lane, Name, Seq, Timestamp};

/// Why a message is a dead letter. It displays as a stable word.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// Its time to live ran out.
    Expired,
    /// Every attempt failed.
    Failed,
    /// Its recipient said that no attempt could succeed.
    Rejected,
    /// Its sender or an operator withdrew it.
    Cancelled,
    /// Its body fails its checksum.
    Damaged,
    /// It has no body, and stands for these messages of a channel, which this member never got.
    Missed(Name, Range<Seq>),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Expired => "expired",
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::Cancelled => "cancelled",
            Self::Damaged => "damaged",
            Self::Missed(..) => "missed",
        })
    }
}

/// How a message became a dead letter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Death {
    /// Why.
    pub reason: Reason,
    /// What was said of the last attempt: untrusted text, which may be empty.
    pub detail: String,
    /// How many attempts had failed.
    pub attempts: u32,
    /// When.
    pub at: Timestamp,
}

/// A request about the dead letters at these places. Each does a bounded step, and its reply
/// names the places that remain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeadRequest {
    /// Reads them.
    List(Range<Seq>),
    /// Stores them afresh at the end of the outbox.
    Replay(Range<Seq>),
    /// Discards them.
    Purge(Range<Seq>),
}

/// Consecutive dead letters that came together and died together.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadRun {
    /// Their places.
    pub seqs: Range<Seq>,
    /// The sender.
    pub from: Name,
    /// The lane.
    pub lane: Lane,
    /// When the relay took them.
    pub sent_at: Timestamp,
    /// How they died.
    pub death: Death,
    /// Whether the payload has their records. It lacks those that are damaged, or never had a body.
    pub has_records: bool,
}

/// The reply to [`DeadRequest::List`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadPage {
    /// In order.
    pub runs: Vec<DeadRun>,
    /// The places that remain.
    pub rest: Range<Seq>,
    /// Their records. These travel as the frame's payload.
    #[serde(skip)]
    pub payload: Bytes,
}
