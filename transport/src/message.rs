//! Messages, and how a run of them is laid out in a payload.
//!
//! A payload has the same bytes from the sender, on disk and to the recipient. Each record is a
//! little-endian `u32` body length whose top bit announces headers; if so a `u32` length and the
//! encoded headers; then the body.

use std::{collections::BTreeMap, fmt, ops::Range, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    Load, Name, Seq,
    codec::{self, Malformed},
};

/// The two queues of an outbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Lane {
    /// For operators: passes pauses, rate limits and a full ack window.
    Control,
    /// Everything else.
    #[default]
    Normal,
}

impl Lane {
    /// Both lanes, in the order they are served.
    pub const BOTH: [Self; 2] = [Self::Control, Self::Normal];
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Control => "control",
            Self::Normal => "normal",
        })
    }
}

/// Names a stored message: `bob:42` is number 42 in bob's outbox.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    /// The recipient.
    pub to: Name,
    /// The position in its outbox.
    pub seq: Seq,
}

/// Text that is not a [`MessageId`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a message id: one looks like bob:42")]
pub struct InvalidId(String);

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.to, self.seq)
    }
}

impl FromStr for MessageId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let parse = |(to, seq): (&str, &str)| {
            Some(Self {
                to: to.parse().ok()?,
                seq: seq.parse().ok().filter(|seq| (1..Seq::MAX).contains(seq))?,
            })
        };
        text.rsplit_once(':').and_then(parse).ok_or_else(|| InvalidId(text.into()))
    }
}

/// A sender's own name for a message: 1 to 256 bytes. The relay stores one message per key,
/// sender and recipient, and remembers a key for 24 hours.
///
/// Keys that end in a counter, like `import:17`, take the relay far less room than unrelated ones.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Key(String);

/// Text that is not a [`Key`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a key takes 1 to 256 bytes, not {0}")]
pub struct InvalidKey(usize);

impl Key {
    /// The key as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Key {
    type Error = InvalidKey;

    fn try_from(text: String) -> Result<Self, InvalidKey> {
        if (1..=256).contains(&text.len()) { Ok(Self(text)) } else { Err(InvalidKey(text.len())) }
    }
}

impl FromStr for Key {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        text.to_owned().try_into()
    }
}

/// Text that travels beside a body.
pub type Headers = BTreeMap<String, String>;

/// The largest message a relay takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizeLimit {
    /// Bytes of body.
    pub body: usize,
    /// Bytes of encoded headers.
    pub headers: usize,
}

impl SizeLimit {
    /// A relay's limit unless its settings say otherwise.
    pub const DEFAULT: Self = Self { body: 8 << 20, headers: 16 << 10 };
    /// No setting raises the limit past this.
    pub const CEILING: Self = Self { body: 256 << 20, headers: 64 << 10 };
    /// Control messages share a stream with acknowledgements, and must not hold them up.
    const CONTROL: Self = Self { body: 16 << 10, headers: 16 << 10 };

    /// The limit on `lane`.
    pub fn on(self, lane: Lane) -> Self {
        match lane {
            Lane::Control => Self {
                body: self.body.min(Self::CONTROL.body),
                headers: self.headers.min(Self::CONTROL.headers),
            },
            Lane::Normal => self,
        }
    }

    /// Whether a message with these sizes is within the limit.
    pub fn allows(self, headers: usize, body: usize) -> bool {
        headers <= self.headers && body <= self.body
    }

    /// The size of the largest record.
    pub fn record(self) -> usize {
        record_size(self.headers, self.body)
    }
}

const HAS_HEADERS: u32 = 1 << 31;

/// Headers as a record holds them; empty if there are none.
pub fn encode_headers(headers: &Headers) -> Vec<u8> {
    if headers.is_empty() { Vec::new() } else { codec::encode(headers) }
}

/// The bytes that a message takes in a payload, and counts for against every limit.
#[inline]
pub fn record_size(headers: usize, body: usize) -> usize {
    4 + if headers == 0 { 0 } else { 4 + headers } + body
}

/// Appends a record. `headers` come from [`encode_headers`].
#[inline]
pub fn push_record(payload: &mut Vec<u8>, headers: &[u8], body: &[u8]) {
    if headers.is_empty() {
        payload.extend_from_slice(&(body.len() as u32).to_le_bytes());
    } else {
        payload.extend_from_slice(&(body.len() as u32 | HAS_HEADERS).to_le_bytes());
        payload.extend_from_slice(&(headers.len() as u32).to_le_bytes());
        payload.extend_from_slice(headers);
    }
    payload.extend_from_slice(body);
}

/// Where one message lies in a payload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// Its first byte.
    pub start: usize,
    /// Its encoded headers.
    pub headers: Range<usize>,
    /// Its body, with which it ends.
    pub body: Range<usize>,
}

impl Record {
    /// The record that starts at `start`, if a whole one does.
    #[inline]
    pub fn at(payload: &[u8], start: usize) -> Option<Self> {
        let word = |at: usize| Some(u32::from_le_bytes(*payload.get(at..)?.first_chunk()?));
        let first = word(start)?;
        let headers = match first & HAS_HEADERS {
            0 => start + 4..start + 4,
            _ => start + 8..(start + 8).checked_add(word(start + 4)? as usize)?,
        };
        let body = headers.end..headers.end.checked_add((first & !HAS_HEADERS) as usize)?;
        (body.end <= payload.len()).then_some(Self { start, headers, body })
    }

    /// The bytes it takes.
    #[inline]
    pub fn size(&self) -> usize {
        self.body.end - self.start
    }

    /// Decodes its headers.
    pub fn decode_headers(&self, payload: &[u8]) -> Result<Headers, Malformed> {
        if self.headers.is_empty() {
            Ok(Headers::new())
        } else {
            codec::decode(&payload[self.headers.clone()])
        }
    }
}

/// The whole records of a payload, in order.
#[inline]
pub fn records(payload: &[u8]) -> impl Iterator<Item = Record> {
    std::iter::successors(Record::at(payload, 0), |record| Record::at(payload, record.body.end))
}

/// The longest run of leading records that fits `room`.
pub fn prefix(payload: &[u8], room: Load) -> Load {
    let runs = records(payload).zip(1..).map(|(record, count)| Load::new(count, record.body.end as u64));
    runs.take_while(|run| run.fits(room)).last().unwrap_or_default()
}

/// The bytes of a payload's first `count` records.
pub fn length_of(payload: &[u8], count: u64) -> usize {
    prefix(payload, Load::new(count, u64::MAX)).bytes as usize
}

/// As [`prefix`], but the first record whatever its size, unless `room` has no slot for it.
pub fn prefix_or_first(payload: &[u8], room: Load) -> Load {
    let first = Record::at(payload, 0).map_or(0, |record| record.size() as u64);
    prefix(payload, Load::new(room.count, room.bytes.max(first)))
}

/// How many leading records are within `limit`.
pub fn count_within(payload: &[u8], limit: SizeLimit) -> u32 {
    records(payload).take_while(|record| limit.allows(record.headers.len(), record.body.len())).count() as u32
}

/// Checks that a peer's payload is exactly `count` sound records.
pub fn check(payload: &[u8], count: u32) -> Result<(), Malformed> {
    let mut found = Load::ZERO;
    for record in records(payload) {
        if !record.headers.is_empty() {
            record.decode_headers(payload)?;
        }
        found += Load::one(record.size());
    }
    if count == 0 || found != Load::new(count.into(), payload.len() as u64) {
        return Err(Malformed(format!("the payload is not the {count} messages that its frame announces")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn payload() -> Vec<u8> {
        let mut payload = Vec::new();
        push_record(&mut payload, &[], b"one");
        push_record(&mut payload, &encode_headers(&[("k".into(), "v".into())].into()), b"");
        payload
    }

    #[test]
    fn records_keep_their_layout() {
        let payload = payload();
        assert_eq!(payload, b"\x03\0\0\0one\0\0\0\x80\x05\0\0\0\x01\x01k\x01v");
        assert_eq!(records(&payload).last().unwrap().decode_headers(&payload).unwrap()["k"], "v");
        assert_eq!(prefix(&payload, Load::new(9, 19)), Load::one(7));
        assert_eq!(prefix(&payload, Load::new(9, 20)), Load::new(2, 20));
    }

    #[test]
    fn a_cut_or_miscounted_payload_is_malformed() {
        let payload = payload();
        assert_eq!(check(&payload, 2), Ok(()));
        assert!(check(&payload, 1).is_err());
        assert!((0..payload.len()).all(|cut| check(&payload[..cut], 2).is_err()));
    }

    #[test]
    fn ids_read_back() {
        assert_eq!("Bob:42".parse::<MessageId>().unwrap().to_string(), "bob:42");
        assert_eq!("queue:builds:42".parse::<MessageId>().unwrap().to.as_str(), "queue:builds");
        for bad in ["queue:builds", "bob", "bob:", ":1", "bob:0", "bob:-1", "bob:18446744073709551615"] {
            assert!(bad.parse::<MessageId>().is_err(), "{bad}");
        }
    }
}
