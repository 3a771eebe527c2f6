//! The body of a sealed message.
//!
//! It is the sender's stream (8 bytes), the message's number (little-endian `u64`), a Welcome behind its
//! `u16` length, and an MLS private message. That holds the number again, and a record with the
//! headers and the body.

use bytes::{Buf, BufMut, Bytes};
use waypost_transport::message;

use super::{identity::Stream, mls::Rejected};

/// More than sealing adds to a message.
pub(super) const OVERHEAD: usize = 2 << 10;
/// No sender gets this far, so sums of numbers cannot overflow.
pub(super) const MAX_NUMBER: u64 = u64::MAX / 2;

/// The end of a ciphertext, which is its authentication tag, and so tells it from any other.
pub(super) type Tag = [u8; 8];

pub(super) struct Envelope<'a> {
    pub(super) stream: Stream,
    /// Counts the sender's seals for this recipient, across groups.
    pub(super) number: u64,
    /// Empty once the recipient has confirmed the group. Until then every message brings it, so that
    /// no expiry, purge, block or window can part a message from its Welcome.
    pub(super) welcome: &'a [u8],
    pub(super) ciphertext: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut body = Vec::with_capacity(18 + self.welcome.len() + self.ciphertext.len());
        body.put_slice(&self.stream.0);
        body.put_u64_le(self.number);
        body.put_u16_le(self.welcome.len() as u16);
        body.put_slice(self.welcome);
        body.put_slice(self.ciphertext);
        body
    }

    pub(super) fn parse(body: &'a [u8]) -> Option<Self> {
        let (stream, mut rest) = body.split_first_chunk()?;
        let (number, length) = (rest.try_get_u64_le().ok()?, rest.try_get_u16_le().ok()?);
        let (welcome, ciphertext) = rest.split_at_checked(length.into())?;
        let is_sound = number < MAX_NUMBER && ciphertext.len() >= size_of::<Tag>();
        is_sound.then_some(Self { stream: Stream(*stream), number, welcome, ciphertext })
    }

    pub(super) fn tag(&self) -> Tag {
        *self.ciphertext.last_chunk().expect("checked when it was parsed")
    }

    pub(super) fn plaintext(number: u64, record: &[u8]) -> Vec<u8> {
        [&number.to_le_bytes(), record].concat()
    }

    /// The record in what the ciphertext opened to.
    pub(super) fn record(&self, plaintext: Vec<u8>) -> Result<Bytes, Rejected> {
        let mut record = Bytes::from(plaintext);
        if record.try_get_u64_le() != Ok(self.number) {
            return Err("its number was changed on the way".into());
        }
        message::check(&record, 1)?;
        Ok(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_holds_and_a_cut_body_is_no_envelope() {
        let envelope =
            Envelope { stream: Stream(*b"streamid"), number: 5, welcome: b"w", ciphertext: b"12345678" };
        let body = envelope.encode();
        assert_eq!(body, b"streamid\x05\0\0\0\0\0\0\0\x01\0w12345678");
        assert_eq!(Envelope::parse(&body).unwrap().encode(), body);
        assert!((0..body.len()).all(|cut| Envelope::parse(&body[..cut]).is_none()));
        assert!(envelope.record(Envelope::plaintext(5, b"\0\0\0\0")).is_ok());
        assert!(envelope.record(Envelope::plaintext(6, b"\0\0\0\0")).is_err());
    }
}
