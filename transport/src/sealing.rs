//! What a relay holds for peers who seal their messages. It can read none of it but the sizes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    Load, Name, Seq, Seqs,
    message::{Record, records},
};

/// The only header of a sealed message, and its value: the version of the body's layout.
pub const MARK: (&str, &str) = ("waypost-sealed", "1");
/// [`MARK`] as a record holds it, so that telling a plain message takes no decoding.
const ENCODED_MARK: &[u8] = b"\x01\x0ewaypost-sealed\x011";
/// The largest report.
pub const MAX_REPORT: usize = 6 << 10;

/// Whether a record says that it is sealed.
#[inline]
pub fn is_marked(payload: &[u8], record: &Record) -> bool {
    payload[record.headers.clone()] == *ENCODED_MARK
}

/// What precedes the first plain message of a payload, if it has one.
pub fn before_plain(payload: &[u8]) -> Option<Load> {
    let (record, count) = records(payload).zip(0..).find(|(record, _)| !is_marked(payload, record))?;
    Some(Load::new(count, record.start as u64))
}

/// The public half of a peer's signing key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(pub [u8; 32]);

/// The key packages with which others can start to seal for a peer while it is offline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stock {
    /// The key that signed them.
    pub key: PublicKey,
    /// Random for each stock, so that publishing one twice brings back no claimed package.
    pub edition: u64,
    /// Each is handed out once.
    pub packages: Vec<Vec<u8>>,
    /// Handed out when the others are gone.
    pub last_resort: Vec<u8>,
}

impl Stock {
    /// The most packages, beside the last resort.
    pub const PACKAGES: usize = 16;
    /// The largest package.
    pub const PACKAGE_BYTES: usize = 512;

    /// Whether a relay takes it.
    pub fn is_within_limits(&self) -> bool {
        let mut all = self.packages.iter().chain([&self.last_resort]);
        self.packages.len() <= Self::PACKAGES && all.all(|package| package.len() <= Self::PACKAGE_BYTES)
    }
}

/// A [`Stock`] without its packages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// As in the stock.
    pub key: PublicKey,
    /// As in the stock.
    pub edition: u64,
    /// How many packages are unclaimed.
    pub left: usize,
}

/// A request to the directory about sealing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum KeyRequest {
    /// Replaces the caller's stock. An operator who makes a home for a peer may publish its first.
    Publish(Name, Stock),
    /// Answered by [`Reply::Listing`].
    Look(Name),
    /// Answered by [`Reply::Bytes`] with one of the peer's packages.
    Claim(Name),
    /// Has plain messages to the caller refused (`true`), or taken again.
    Require(bool),
}

/// A request to an outbox about sealing.
///
/// A report tells one sender what the recipient has opened, and what it could not. It lies beside the
/// messages and not among them, so it meets no window, expiry or purge, and its sender needs no receiver.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ReportRequest {
    /// For the outbox's owner: replaces its report to this sender.
    File(Name, Vec<u8>),
    /// Answered by [`Reply::Bytes`] with the report to the caller.
    Fetch,
    /// For the outbox's owner: answered by [`Reply::Settled`].
    Settled(Vec<Range<Seq>>),
}

/// The reply to a request about sealing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// What a peer has published, if anything.
    Listing(Option<Listing>),
    /// A package or a report, if there is one.
    Bytes(Option<Vec<u8>>),
    /// Those of the ranges of which no message can be delivered again.
    Settled(Seqs),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::encode_headers;

    #[test]
    fn the_mark_is_encoded_as_any_header_is() {
        assert_eq!(encode_headers(&[(MARK.0.into(), MARK.1.into())].into()), ENCODED_MARK);
    }
}
