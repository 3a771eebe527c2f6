//! The one place that knows bincode. Bodies travel outside it, because it would copy them.

use bincode::config::{Config, standard};
use serde::{Serialize, de::DeserializeOwned};

/// bincode allocates a claimed length before reading it, so every decode has a limit. The limit
/// counts integers at their decoded size, up to eight times what they take on the wire.
const PEER_LIMIT: usize = 8 * crate::frame::MAX_HEAD;
/// The largest stored value: the largest message, with an entry's worth beside it.
pub const STORED_LIMIT: usize = 320 << 20;

/// Bytes that are not the value they should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

/// Appends the encoding of `value` to `out`.
pub fn encode_into<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, out, standard()).expect("our types encode into memory");
}

/// The encoding of `value`.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::with_capacity(128);
    encode_into(value, &mut out);
    out
}

/// Decodes what a peer sent. Trailing bytes are an error.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    decode_all(bytes, standard().with_limit::<PEER_LIMIT>())
}

/// Decodes what was read from disk, which may be larger than any frame.
pub fn decode_stored<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    decode_all(bytes, standard().with_limit::<STORED_LIMIT>())
}

fn decode_all<T: DeserializeOwned>(bytes: &[u8], config: impl Config) -> Result<T, Malformed> {
    match bincode::serde::decode_from_slice(bytes, config) {
        Ok((value, read)) if read == bytes.len() => Ok(value),
        Ok((_, read)) => Err(Malformed(format!("{} trailing bytes", bytes.len() - read))),
        Err(error) => Err(Malformed(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_value_has_room_for_the_largest_message() {
        let claim = encode(&crate::message::SizeLimit::CEILING.record());
        assert!(decode_stored::<String>(&claim).unwrap_err().0.starts_with("UnexpectedEnd"));
    }

    #[test]
    fn trailing_bytes_and_huge_claims_are_refused() {
        assert_eq!(decode::<u8>(&[1, 2]), Err(Malformed("1 trailing bytes".into())));
        assert_eq!(decode::<String>(&encode(&(1_u64 << 40))), Err(Malformed("LimitExceeded".into())));
    }
}
