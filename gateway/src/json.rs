//! A look at a peer's JSON before it is parsed.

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
    if json.len() > MAX_VALUES && json.iter().filter(opens_a_value).nth(MAX_VALUES).is_some() {
        return Err(TooManyValues);
    }
    Ok(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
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
