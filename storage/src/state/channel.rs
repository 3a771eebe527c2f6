//! A channel's topic and members. They lie in the channel's own shard, so that each message is
//! stored either before a join or after it.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use waypost_transport::{
    Kind, Lane, Name, Seq, access::Epoch, attention::Focusing, call::Denial, channel::MAX_MEMBERS,
};

use super::{
    Applied, State,
    feed::Feed,
    outbox::Outbox,
    rows::{Key, Row, Table},
};
use crate::Error;

/// A change to a channel.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ChannelCommand {
    /// Adds all of these peers, each named with the epoch that it was born in, or none.
    Join(Vec<(Name, Epoch)>, Sponsor),
    /// Removes members, but for any that were born after the epoch given.
    Leave(Vec<(Name, Epoch)>),
    /// Replaces the topic.
    SetTopic(String),
}

/// On whose right a peer is a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sponsor {
    /// Its own right to read the channel.
    Itself,
    /// An operator added it.
    Operator,
}

/// A channel in brief.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    /// Its topic.
    pub topic: String,
    /// How many members it has.
    pub members: u64,
    /// Changes whenever its members do.
    pub revision: u64,
}

impl Row for Channel {
    const TABLE: Table = Table::Channels;
}

/// Keyed by channel and member.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// The place of the first message that the member gets.
    pub since: Seq,
    /// When the peer was added, which tells it from a later peer of the same name.
    pub born: Epoch,
    /// Who made it one.
    pub sponsor: Sponsor,
}

impl Row for Membership {
    const TABLE: Table = Table::Members;
}

impl State {
    /// A channel in brief. One that was never used is empty.
    pub fn channel(&self, name: &Name) -> Result<Cow<'_, Channel>, Error> {
        Ok(self.rows.get(&Key::of(name))?.unwrap_or_default())
    }

    /// A peer's membership of a channel.
    pub fn membership(&self, name: &Name, member: &Name) -> Result<Option<Membership>, Error> {
        Ok(self.rows.get(&Key::of(name).name(member))?.as_deref().copied())
    }

    /// All members of a channel, by name.
    pub fn members(&self, name: &Name) -> Result<Vec<(Name, Membership)>, Error> {
        let found = self.rows.scan(Key::<Membership>::of(name), Key::of(name));
        found.map(|found| found.and_then(|(key, membership)| Ok((key.name_at(1)?, *membership)))).collect()
    }

    pub(super) fn change_channel(&mut self, name: &Name, command: &ChannelCommand) -> Result<Applied, Error> {
        let mut channel = self.channel(name)?.into_owned();
        match command {
            &ChannelCommand::Join(ref members, sponsor) => {
                let since = self.outbox_row(name)?.last_seq + 1;
                let mut new = BTreeMap::new();
                for (member, born) in members {
                    let before = self.membership(name, member)?;
                    let since =
                        before.filter(|before| before.born == *born).map_or(since, |before| before.since);
                    if before.is_none_or(|before| (before.born, before.sponsor) < (*born, sponsor))
                        && new.insert(member, Membership { since, born: *born, sponsor }).is_none()
                    {
                        channel.members += u64::from(before.is_none());
                    }
                }
                if channel.members > MAX_MEMBERS {
                    return Ok(Applied::Denied(Denial::TooManyMembers));
                }
                channel.revision += u64::from(!new.is_empty());
                new.into_iter().for_each(|(member, row)| self.rows.put(Key::of(name).name(member), row));
            }
            ChannelCommand::Leave(members) => {
                for (member, epoch) in members {
                    if self.membership(name, member)?.is_some_and(|joined| joined.born <= *epoch) {
                        self.rows.remove(Key::<Membership>::of(name).name(member));
                        channel.members -= 1;
                        channel.revision += 1;
                    }
                }
            }
            ChannelCommand::SetTopic(topic) => channel.topic.clone_from(topic),
        }
        self.rows.put(Key::of(name), channel);
        Ok(Applied::Done)
    }

    /// The channels that hold a message which some member may lack.
    pub fn channels_with_backlog(&self) -> Result<Vec<Name>, Error> {
        let (prefix, mut names) =
            (Key::<Outbox>::table().bytes(Kind::Channel.prefix().as_bytes()), Vec::new());
        for found in self.rows.scan(prefix.clone(), prefix) {
            let name = found?.0.name_at(0)?;
            names.extend((self.outbox(&name)?.load[Lane::Normal as usize].count > 0).then_some(name));
        }
        Ok(names)
    }

    /// Forgets what a removed address had as a channel, or as a member of any. A removed peer's
    /// memberships lie with their channels, which drop them when they next look.
    pub(super) fn wipe_channels(&mut self, name: &Name) -> Result<(), Error> {
        self.rows.remove_all(&Key::<Channel>::of(name))?;
        self.rows.remove_all(&Key::<Membership>::of(name))?;
        self.rows.remove_all(&Key::<Feed>::of(name))?;
        self.rows.remove_all(&Key::<Focusing>::of(name))
    }
}
