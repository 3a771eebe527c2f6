//! Cursors. One spells out what an answer carried, so any node can settle it at any later time.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use waypost_client::{Client, Name, Seq, Seqs};
use waypost_transport::codec;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// The messages that were carried to their end.
    pub(crate) seqs: Seqs,
    /// A message that was carried in part, and where its next part begins.
    pub(crate) part: Option<(Seq, usize)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("that is not a cursor of this peer: pass one exactly as it was given")]
pub(crate) struct InvalidCursor;

/// Keeps a mistyped cursor, or another peer's, from settling the wrong messages.
fn checksum(owner: &Name, bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(&[owner.as_str().as_bytes(), bytes].concat()).to_le_bytes()
}

impl Cursor {
    pub(crate) fn spell(&self, owner: &Name) -> String {
        let mut bytes = codec::encode(self);
        bytes.extend(checksum(owner, &bytes));
        URL_SAFE_NO_PAD.encode(bytes)
    }

    pub(crate) fn parse(text: &str, owner: &Name) -> Result<Self, InvalidCursor> {
        let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| InvalidCursor)?;
        let sound = bytes.split_last_chunk().filter(|(bytes, sum)| **sum == checksum(owner, bytes));
        sound.and_then(|(bytes, _)| codec::decode(bytes).ok()).ok_or(InvalidCursor)
    }
}

/// Queues the acknowledgements. They reach the relay ahead of any later request for the hold.
pub(crate) fn acknowledge(client: &Client, seqs: &Seqs) {
    seqs.iter().for_each(|range| client.ack(range.clone()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_reads_back_only_whole_and_for_its_owner() {
        let [bob, eve] = ["bob", "eve"].map(|name| name.parse().unwrap());
        let cursor = Cursor { seqs: [1..4, 9..10].into_iter().collect(), part: Some((10, 512)) };
        let text = cursor.spell(&bob);
        assert_eq!(Cursor::parse(&text, &bob), Ok(cursor));
        assert_eq!(Cursor::parse(&text, &eve), Err(InvalidCursor));
        assert!((0..text.len()).all(|cut| Cursor::parse(&text[..cut], &bob).is_err()));
    }
}
