//! The name of a peer, a node, a channel or a queue.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// 1 to 64 of `a-z 0-9 . _ -`, after the prefix of its [`Kind`]. Parsing folds upper case to lower.
/// Cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

/// What a [`Name`] stands for. Each kind has an outbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// `bob`: one who connects. Nodes have names of this form too.
    Peer,
    /// `channel:ops`: every member gets each message.
    Channel,
    /// `queue:builds`: one worker gets each message.
    Queue,
    /// `reply:…`: where one run of a client gets the replies to its requests.
    Reply,
}

/// Text that is not a [`Name`], or not one of the kind that is needed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidName {
    /// It is no name at all.
    #[error("{0:?} is not a name: use 1 to 64 of a-z 0-9 . _ -, after channel: or queue: for one of those")]
    Malformed(String),
    /// It is not of this kind.
    #[error("{0} names a {kind}, and a {1} is needed here", kind = .0.kind())]
    WrongKind(Name, Kind),
}

impl Kind {
    /// What names of this kind start with.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Peer => "",
            Self::Channel => "channel:",
            Self::Queue => "queue:",
            Self::Reply => "reply:",
        }
    }

    fn of(text: &str) -> Self {
        let prefixed = [Self::Channel, Self::Queue, Self::Reply];
        prefixed.into_iter().find(|kind| text.starts_with(kind.prefix())).unwrap_or(Self::Peer)
    }

    /// Parses a name of this kind, with or without its prefix.
    pub fn name(self, text: &str) -> Result<Name, InvalidName> {
        let name: Name = text.parse()?;
        match name.kind() {
            kind if kind == self => Ok(name),
            Self::Peer => Ok(Name([self.prefix(), name.as_str()].concat().into())),
            _ => Err(InvalidName::WrongKind(name, self)),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Peer => "peer",
            Self::Channel => "channel",
            Self::Queue => "queue",
            Self::Reply => "reply address",
        })
    }
}

impl Name {
    const MAX_LEN: usize = 64;

    /// The peer that a node makes for its administrator.
    pub fn admin() -> Self {
        Self("admin".into())
    }

    /// Parses the name of a peer or a node, and refuses the other kinds.
    pub fn peer(text: &str) -> Result<Self, InvalidName> {
        Kind::Peer.name(text)
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What it stands for.
    pub fn kind(&self) -> Kind {
        Kind::of(&self.0)
    }

    /// The name without the prefix of its kind.
    pub fn bare(&self) -> &str {
        &self.0[self.kind().prefix().len()..]
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        text.to_owned().try_into()
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(mut text: String) -> Result<Self, InvalidName> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        text.make_ascii_lowercase();
        let (prefix, bare) = text.split_at(Kind::of(&text).prefix().len());
        if !(1..=Self::MAX_LEN).contains(&bare.len()) || !bare.bytes().all(allowed) {
            let shown = text.chars().take(prefix.len() + Self::MAX_LEN + 1);
            return Err(InvalidName::Malformed(shown.collect()));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upper_case_folds_and_anything_else_is_refused() {
        assert_eq!("Bob.2_x-y".parse::<Name>().unwrap().as_str(), "bob.2_x-y");
        assert!("a".repeat(64).parse::<Name>().is_ok());
        for bad in ["", "a b", "é", "a:b", "a\0", &"a".repeat(65)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_prefix_gives_the_kind() {
        let queue: Name = "Queue:Builds".parse().unwrap();
        assert_eq!((queue.kind(), queue.bare()), (Kind::Queue, "builds"));
        assert_eq!(Name::peer("queue").unwrap().kind(), Kind::Peer);
        assert_eq!(
            ["builds", "queue:builds"].map(|text| Kind::Queue.name(text).unwrap()),
            [queue.clone(), queue]
        );
        let refusal = Name::peer("channel:ops").unwrap_err().to_string();
        assert_eq!(refusal, "channel:ops names a channel, and a peer is needed here");
        for bad in ["queue:", "queue:a:b", "queue:channel:a", "topic:a"] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn the_error_cannot_carry_an_escape_sequence() {
        assert!(!"\x1b[2J".parse::<Name>().unwrap_err().to_string().contains('\x1b'));
    }
}
