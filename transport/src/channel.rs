//! Channels: what members ask of one, and what a copy tells of where it came from.

use serde::{Deserialize, Serialize};

use crate::{
    Load, Name,
    message::{Headers, Record},
};

/// The longest topic, in bytes.
pub const MAX_TOPIC: usize = 1024;
/// The most members of one channel.
pub const MAX_MEMBERS: u64 = 10_000;
/// The header that mentions members without naming them in the body. Commas separate the names.
pub const MENTIONS: &str = "mentions";

/// A request to the directory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum RegistryRequest {
    /// The next page of channels after this one.
    List(Option<Name>),
    /// Adds a channel.
    Add(Name),
    /// Removes a channel, with its members and what it holds.
    Remove(Name),
}

/// A request to a channel's outbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ChannelRequest {
    /// Describes the channel.
    Info,
    /// The next page of members after this one.
    Members(Option<Name>),
    /// Makes these peers members, from the next message on.
    Join(Vec<Name>),
    /// Ends these memberships.
    Leave(Vec<Name>),
    /// Replaces the topic.
    SetTopic(String),
}

/// A channel as a peer sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelInfo {
    /// Its address.
    pub name: Name,
    /// Untrusted text of [`MAX_TOPIC`] bytes at most.
    pub topic: String,
    /// How many members it has.
    pub members: u64,
    /// Whether the peer that asks is one.
    pub joined: bool,
    /// Messages that some member has yet to get a copy of.
    pub backlog: Load,
    /// Members whose outboxes are known to have no room for their next copy.
    pub full: u64,
}

/// Marks messages as one member's copies.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Via {
    /// The channel that they were sent to.
    pub channel: Name,
    /// Whether they mention that member.
    pub mentioned: bool,
}

/// Whom a message mentions: each `@name` in its body, and each name in its [`MENTIONS`] header.
/// A name may come more than once, and need not be any peer's.
pub fn mentions<'a>(payload: &'a [u8], record: &Record) -> impl Iterator<Item = Name> + 'a {
    let listed = record.decode_headers(payload).ok().and_then(|mut all: Headers| all.remove(MENTIONS));
    let listed: Vec<_> = listed
        .iter()
        .flat_map(|names| names.split(','))
        .filter_map(|name| name.trim().parse().ok())
        .collect();
    listed.into_iter().chain(named_in(&payload[record.body.clone()]))
}

fn named_in(body: &[u8]) -> impl Iterator<Item = Name> {
    let is_of_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    // An `@` that follows a letter or a digit is part of a mail address.
    let signs =
        memchr::memchr_iter(b'@', body).filter(|at| *at == 0 || !body[at - 1].is_ascii_alphanumeric());
    signs.filter_map(move |at| {
        let rest = &body[at + 1..];
        let word = str::from_utf8(&rest[..rest.iter().take_while(|byte| is_of_name(byte)).count()]).ok()?;
        word.trim_end_matches('.').parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{encode_headers, push_record};

    fn mentioned(header: &str, body: &[u8]) -> Vec<String> {
        let mut payload = Vec::new();
        push_record(&mut payload, &encode_headers(&[(MENTIONS.into(), header.into())].into()), body);
        mentions(&payload, &Record::at(&payload, 0).unwrap()).map(|name| name.to_string()).collect()
    }

    #[test]
    fn a_mention_is_a_whole_name_and_never_a_mail_address() {
        assert_eq!(mentioned("", b"@Bob, ask (@carol.2) or @dan."), ["bob", "carol.2", "dan"]);
        assert_eq!(mentioned("", b"ann@bob.org @ @@ \xff@\xff @"), [""; 0]);
        assert_eq!(mentioned("", format!("@{}", "a".repeat(65)).as_bytes()), [""; 0]);
        assert_eq!(mentioned("bob, no name,carol", b"@bobby"), ["bob", "carol", "bobby"]);
    }
}
