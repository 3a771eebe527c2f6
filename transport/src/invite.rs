//! The one-time invite that a peer trades for its certificate.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use crate::{
    codec,
    secret::{Fingerprint, Secret},
};

const TAG: &str = "wp1.";
const CHECK_LEN: usize = 4;

/// Where the relay is, how to recognise it, and the secret that it knows the peer by.
///
/// It displays as one word. Parsing skips what comes before it, and whatever cannot be part of it, so an
/// invite survives being wrapped and quoted by a mail program. Its checksum makes that safe.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invite {
    /// The relay's addresses.
    pub relays: Vec<String>,
    /// The fingerprint of its certificate authority.
    pub authority: Fingerprint,
    /// The secret.
    pub secret: Secret,
}

/// Text that is not an [`Invite`]. The error never quotes it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidInvite {
    /// It is something else.
    #[error("that is not an invite: one starts with `{TAG}`, in lower case")]
    NotAnInvite,
    /// It holds more than one.
    #[error("that is several invites: give one")]
    Several,
    /// Its checksum fails.
    #[error("the invite is cut short, mistyped or followed by other words: copy it again, whole and alone")]
    Damaged,
}

impl fmt::Display for Invite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = codec::encode(self);
        bytes.extend_from_slice(&Fingerprint::of(&bytes).0[..CHECK_LEN]);
        write!(f, "{TAG}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Invite {
    type Err = InvalidInvite;

    fn from_str(text: &str) -> Result<Self, InvalidInvite> {
        let word = text.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "");
        let (_, encoded) = word.split_once(TAG).ok_or(InvalidInvite::NotAnInvite)?;
        if encoded.contains(TAG) {
            return Err(InvalidInvite::Several);
        }
        let bytes =
            URL_SAFE_NO_PAD.decode(encoded.trim_end_matches('.')).map_err(|_| InvalidInvite::Damaged)?;
        let (body, check) = bytes.split_last_chunk::<CHECK_LEN>().ok_or(InvalidInvite::Damaged)?;
        if !Fingerprint::of(body).0.starts_with(check) {
            return Err(InvalidInvite::Damaged);
        }
        codec::decode(body).map_err(|_| InvalidInvite::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invite_survives_wrapping_and_says_when_it_did_not() {
        let invite = Invite {
            relays: vec!["127.0.0.1:7460".into()],
            authority: Fingerprint([7; 32]),
            secret: Secret::random(),
        };
        let text = invite.to_string();
        let (start, end) = text.split_at(40);
        for pasted in [
            format!("\u{201c}{text}\u{201d}."),
            format!("> waypost login '{start}\\\n> \u{200b}{end}'"),
            format!("{{\"invite\":\"{text}\"}}"),
        ] {
            assert_eq!(pasted.parse().as_ref(), Ok(&invite), "{pasted}");
        }
        assert_eq!(format!("\u{feff} {}\r\n  {}\r\n", &text[..40], &text[40..]).parse(), Ok(invite));
        assert!(
            (TAG.len()..text.len()).all(|cut| text[..cut].parse::<Invite>() == Err(InvalidInvite::Damaged))
        );
        assert_eq!(format!("{text}\n{text}").parse::<Invite>(), Err(InvalidInvite::Several));
        assert_eq!("bob".parse::<Invite>(), Err(InvalidInvite::NotAnInvite));
    }
}
