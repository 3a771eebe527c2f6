//! JSON as the gateway reads and writes it.

use std::{fmt::Display, io, sync::LazyLock};

use base64::{
    engine::{self, general_purpose},
    write::EncoderWriter,
};
use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

cfg_select! {
    any(target_arch = "x86_64", target_arch = "aarch64") => {
        pub(crate) static BASE64: LazyLock<engine::Simd> =
            LazyLock::new(|| engine::Simd::standard(general_purpose::PAD));
    }
    _ => {
        pub(crate) static BASE64: LazyLock<engine::GeneralPurpose> = LazyLock::new(|| general_purpose::STANDARD);
    }
}

/// A parsed value takes tens of bytes, however short its text, and only the text is charged.
const MAX_VALUES: usize = 250_000;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a request has {MAX_VALUES} values at most")]
pub(crate) struct TooManyValues;

/// Returns it without the byte-order mark that some editors and shells put before it.
pub(crate) fn screen(json: &[u8]) -> Result<&[u8], TooManyValues> {
    let (mut in_string, mut is_escaped) = (false, false);
    let opens_a_value = |byte: &&u8| {
        let was_escaped = std::mem::take(&mut is_escaped);
        in_string ^= **byte == b'"' && !was_escaped;
        is_escaped = **byte == b'\\' && !was_escaped;
        !in_string && b",[{".contains(byte)
    };
    let may_have_too_many = memchr::memchr3_iter(b',', b'[', b'{', json).nth(MAX_VALUES).is_some();
    if may_have_too_many && json.iter().filter(opens_a_value).nth(MAX_VALUES).is_some() {
        return Err(TooManyValues);
    }
    Ok(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
}

/// Writes bytes as a string of base64, which then needs no search for what to escape.
struct BytesAsBase64;

impl Formatter for BytesAsBase64 {
    fn write_byte_array<W: io::Write + ?Sized>(&mut self, out: &mut W, bytes: &[u8]) -> io::Result<()> {
        out.write_all(b"\"")?;
        let mut encoder = EncoderWriter::new(out, &*BASE64);
        io::Write::write_all(&mut encoder, bytes)?;
        encoder.finish()?.write_all(b"\"")
    }
}

/// `room` is what it is expected to take at most.
pub(crate) fn write(value: &impl Serialize, room: usize) -> Vec<u8> {
    let mut json = serde_json::Serializer::with_formatter(Vec::with_capacity(room), BytesAsBase64);
    value.serialize(&mut json).expect("it is all text and numbers");
    json.into_inner()
}

/// Serializes as the string that it displays as.
pub(crate) struct Shown<T>(pub(crate) T);

impl<T: Display> Serialize for Shown<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_outside_strings_only() {
        let zeros = "0,".repeat(MAX_VALUES);
        assert!(screen(format!(r#"["\"{zeros}"]"#).as_bytes()).is_ok());
        assert_eq!(screen(format!(r#"["\\",{zeros}0]"#).as_bytes()), Err(TooManyValues));
    }
}
