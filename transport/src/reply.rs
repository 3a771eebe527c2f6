//! Where the reply to a request goes.
//!
//! A request is a message with a [`ReplyTo`] in its headers. A reply is a message to that outbox
//! with that token. Both are too long to guess, so only who has read a request can answer it.

use std::{fmt, str::FromStr, time::Duration};

use crate::{
    Kind, Name,
    frame::{Incarnation, Turn},
    message::Headers,
    secret::Fingerprint,
};

/// The header that makes a message a request.
pub const REPLY_TO: &str = "waypost-reply-to";
/// The header of a reply that holds its request's [`Token`].
pub const IN_REPLY_TO: &str = "waypost-in-reply-to";
/// The header of a reply whose body says why there is no answer.
pub const FAILED: &str = "waypost-failed";

/// The longest that a reply outbox is kept while its client is away.
pub const LONGEST_LEASE: Duration = Duration::from_secs(7 * 24 * 3600);

impl Turn {
    /// The turn under which a client reads its reply outbox.
    pub const REPLIES: Self = Self(u64::MAX);
}

/// The reply outbox of one run of a peer's client. Since it follows from the two, a relay needs no
/// record to know whose it is.
pub fn outbox_of(peer: &Name, incarnation: Incarnation) -> Name {
    let Fingerprint(digest) = Fingerprint::of(&[&incarnation.0, peer.as_str().as_bytes()].concat());
    let id = u128::from_be_bytes(*digest.first_chunk().expect("a digest is longer"));
    Kind::Reply.name(&format!("{id:032x}")).expect("hex digits make a name")
}

/// Pairs a reply with its request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Token(u128);

impl Token {
    /// A new one.
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// The token that a reply's headers hold.
    pub fn of(headers: &Headers) -> Option<Self> {
        Self::parse(headers.get(IN_REPLY_TO)?)
    }

    fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32).map(Self)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// All that it takes to answer one request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReplyTo {
    outbox: Name,
    token: Token,
}

/// Text that is not a [`ReplyTo`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("that is no address for a reply: take it from the request's {REPLY_TO} header")]
pub struct InvalidReplyTo;

impl ReplyTo {
    /// `None` unless `outbox` is a reply outbox. Otherwise a request could have its recipient
    /// send, under the recipient's own name and rights, to a peer of the asker's choice.
    pub fn new(outbox: Name, token: Token) -> Option<Self> {
        (outbox.kind() == Kind::Reply).then_some(Self { outbox, token })
    }

    /// Where to reply, if these are the headers of a request.
    pub fn of(headers: &Headers) -> Option<Self> {
        headers.get(REPLY_TO)?.parse().ok()
    }

    /// The outbox to send the reply to.
    pub fn outbox(&self) -> &Name {
        &self.outbox
    }

    /// What the reply's [`IN_REPLY_TO`] header must hold.
    pub fn token(&self) -> Token {
        self.token
    }
}

impl fmt::Display for ReplyTo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.outbox, self.token)
    }
}

impl FromStr for ReplyTo {
    type Err = InvalidReplyTo;

    fn from_str(text: &str) -> Result<Self, InvalidReplyTo> {
        let parse = |(outbox, token): (&str, &str)| Self::new(outbox.parse().ok()?, Token::parse(token)?);
        text.split_once('/').and_then(parse).ok_or(InvalidReplyTo)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_back_and_can_name_only_a_reply_outbox() {
        let token = Token(7);
        let reply_to = ReplyTo::new(outbox_of(&Name::admin(), Incarnation([1; 16])), token).unwrap();
        assert_eq!(reply_to.to_string().parse(), Ok(reply_to));
        for bad in [&format!("bob/{token}"), &format!("queue:jobs/{token}"), "reply:x/7", "reply:x", ""] {
            assert_eq!(bad.parse::<ReplyTo>(), Err(InvalidReplyTo), "{bad}");
        }
    }
}
