//! The bearer token with which a peer proves its name over HTTP.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use crate::{Name, codec, secret::Secret};

const TAG: &str = "wpt1.";

/// Displays as `wpt1.NAME.SECRET`. A relay stores only the secret's fingerprint.
///
/// Parsing skips white space, quotes and a byte-order mark around it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// The peer that it claims to be for.
    pub name: Name,
    /// The proof.
    pub secret: Secret,
}

/// Text that is not a [`Token`]. The error never quotes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("that is not a whole token: `waypost peer token NAME` prints one, which starts with {TAG}")]
pub struct InvalidToken;

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TAG}{}.{}", self.name, URL_SAFE_NO_PAD.encode(codec::encode(&self.secret)))
    }
}

impl FromStr for Token {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        let parse = || {
            let word = text.trim_matches(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
            let (name, secret) = word.strip_prefix(TAG)?.rsplit_once('.')?;
            let secret = codec::decode(&URL_SAFE_NO_PAD.decode(secret).ok()?).ok()?;
            Some(Self { name: name.parse().ok()?, secret })
        };
        parse().ok_or(InvalidToken)
    }
}
