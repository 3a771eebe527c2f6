//! The directory: peers, invites and the relay-wide policy.

use std::{borrow::Cow, time::Duration};

use serde::{Deserialize, Serialize};
use waypost_transport::{
    Kind, Load, Name, Timestamp,
    access::{Epoch, Rules},
    bucket::Rate,
    call::Denial,
    peer::{Flow, PeerEdit, Profile, Role, Status, Throttle},
    queue::QueueEdit,
    secret::Fingerprint,
};

use super::{
    Applied, DirectoryCommand, State,
    rows::{Key, Row, Table},
};
use crate::Error;

pub(super) const INVITE_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// A peer's record. Channels and queues have one too, for their cap and their pause.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    /// Its profile.
    pub profile: Profile,
    /// Its role.
    pub role: Role,
    max_messages: Option<u64>,
    max_bytes: Option<u64>,
    flow: Flow,
    throttle: Throttle,
    /// Its status when last recorded.
    pub status: Status,
    /// When that was.
    pub last_seen: Option<Timestamp>,
    /// Whether it refuses plain messages.
    pub sealed_only: bool,
    /// The epoch that it was added with, which tells it from others that had its name.
    pub born: Epoch,
    /// Its credentials are good if they were issued under this.
    pub epoch: Epoch,
    /// What it was granted and refused.
    pub rules: Rules,
    /// For a queue: its own terms.
    pub terms: QueueEdit,
}

impl Row for Peer {
    const TABLE: Table = Table::Peers;
}

impl Peer {
    /// The cap on its normal lane.
    pub fn max_backlog(&self, default: Load) -> Load {
        Load::new(self.max_messages.unwrap_or(default.count), self.max_bytes.unwrap_or(default.bytes))
    }

    /// Its own pause or the relay's, whichever holds more.
    pub fn flow(&self, policy: &Policy) -> Flow {
        self.flow.max(policy.flow)
    }

    /// Its own rate, else its profile's.
    pub fn rate(&self, policy: &Policy) -> Option<Rate> {
        match (self.throttle, policy.throttles[self.profile as usize]) {
            (Throttle::Limited(rate), _) | (Throttle::Default, Throttle::Limited(rate)) => Some(rate),
            (Throttle::Unlimited, _) | (Throttle::Default, Throttle::Unlimited) => None,
            (Throttle::Default, Throttle::Default) => (self.profile == Profile::Agent).then_some(Rate::AGENT),
        }
    }

    fn edit(&mut self, edit: &PeerEdit) {
        self.profile = edit.profile.unwrap_or(self.profile);
        self.role = edit.role.unwrap_or(self.role);
        self.max_messages = edit.max_messages.or(self.max_messages);
        self.max_bytes = edit.max_bytes.or(self.max_bytes);
        self.flow = edit.flow.unwrap_or(self.flow);
        self.throttle = edit.throttle.unwrap_or(self.throttle);
    }
}

/// What operators have set for the whole relay.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    flow: Flow,
    /// By profile.
    throttles: [Throttle; 3],
}

impl Row for Policy {
    const TABLE: Table = Table::Policy;
}

/// Keyed by the fingerprint of its secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Invitation {
    name: Name,
    epoch: Epoch,
    pub(super) made: Timestamp,
    /// The key that it was used with. It works again with that key, in case the answer was lost.
    used_by: Option<Fingerprint>,
}

impl Row for Invitation {
    const TABLE: Table = Table::Invites;
}

impl State {
    /// A peer's record.
    pub fn peer(&self, name: &Name) -> Result<Option<Peer>, Error> {
        Ok(self.rows.get(&Key::<Peer>::of(name))?.map(Cow::into_owned))
    }

    /// The `most` peers after `after`, by name.
    pub fn peers(&self, after: Option<&Name>, most: usize) -> Result<Vec<(Name, Peer)>, Error> {
        self.records(Kind::Peer, after, most)
    }

    /// The `most` records of one kind after `after`, by name.
    pub fn records(&self, kind: Kind, after: Option<&Name>, most: usize) -> Result<Vec<(Name, Peer)>, Error> {
        let prefix = Key::<Peer>::table().bytes(kind.prefix().as_bytes());
        let from = after.map_or(prefix.clone(), |after| Key::of(after).successor());
        let found = self.rows.scan(prefix, from);
        let named = found.map(|found| found.and_then(|(key, peer)| Ok((key.name_at(0)?, peer.into_owned()))));
        named.filter(|found| !matches!(found, Ok((name, _)) if name.kind() != kind)).take(most).collect()
    }

    /// The relay-wide policy.
    pub fn policy(&self) -> Result<Policy, Error> {
        Ok(self.rows.get(&Key::<Policy>::table())?.as_deref().copied().unwrap_or_default())
    }

    /// Who is invited by `secret`, if `key` may use it at this time.
    pub fn invited(
        &self,
        secret: Fingerprint,
        key: Fingerprint,
        at: Timestamp,
    ) -> Result<Option<(Name, Epoch)>, Error> {
        let invitation = self.rows.get(&Key::<Invitation>::table().bytes(&secret.0))?;
        let is_open = |open: &Invitation| {
            at.since(open.made) < INVITE_LIFETIME && open.used_by.is_none_or(|used| used == key)
        };
        let Some(open) = invitation.filter(|invitation| is_open(invitation)) else { return Ok(None) };
        let peer = self.peer(&open.name)?.filter(|peer| peer.epoch == open.epoch);
        Ok(peer.map(|peer| (open.name.clone(), peer.epoch)))
    }

    pub(super) fn apply_to_directory(&mut self, command: &DirectoryCommand) -> Result<Applied, Error> {
        use DirectoryCommand::{Add, Edit, Invite, Redeem, Seen, SetFlow, SetThrottle};
        if let Edit(name, _) | Seen(name, ..) | Invite(name, ..) = command
            && self.peer(name)?.is_none()
        {
            return Ok(Applied::Denied(Denial::UnknownPeer(name.clone())));
        }
        match command {
            Add(names, profile, role) => {
                for name in names {
                    if self.peer(name)?.is_some() {
                        return Ok(Applied::Denied(Denial::PeerExists(name.clone())));
                    }
                    if self.removal(name)?.is_some() {
                        return Ok(Applied::Denied(Denial::Removing(name.clone())));
                    }
                }
                let born = self.next_epoch()?;
                let peer = Peer { profile: *profile, role: *role, born, epoch: born, ..Peer::default() };
                names.iter().for_each(|name| self.rows.put(Key::of(name), peer.clone()));
            }
            Edit(name, edit) => self.rows.entry(&Key::<Peer>::of(name))?.edit(edit),
            Seen(name, at, status) => {
                let peer: &mut Peer = self.rows.entry(&Key::of(name))?;
                peer.last_seen = Some(*at);
                status.iter().for_each(|status| peer.status.clone_from(status));
            }
            Invite(name, secret, made) => {
                let epoch = self.peer(name)?.unwrap_or_default().epoch;
                self.rows.put(
                    Key::table().bytes(&secret.0),
                    Invitation { name: name.clone(), epoch, made: *made, used_by: None },
                );
            }
            Redeem { secret, key, at } => {
                let (invited, row) =
                    (self.invited(*secret, *key, *at)?, Key::<Invitation>::table().bytes(&secret.0));
                if let Some(invitation) = self.rows.get(&row)?.filter(|_| invited.is_some()) {
                    self.rows.put(row, Invitation { used_by: Some(*key), ..invitation.into_owned() });
                }
                return Ok(Applied::Redeemed(invited));
            }
            DirectoryCommand::Access(name, command) => return self.change_access(name, command),
            DirectoryCommand::Removed(name, epoch) => self.finish_removal(name, *epoch)?,
            DirectoryCommand::Keys(name, command) => return self.apply_to_keys(name, command),
            DirectoryCommand::SignPause(peer, pause) => self.sign_pause(peer.as_ref(), pause.as_ref()),
            DirectoryCommand::Queue { name, edit, creates } => {
                if *creates {
                    let added =
                        self.apply_to_directory(&Add(vec![name.clone()], Profile::Service, Role::Member))?;
                    if added != Applied::Done {
                        return Ok(added);
                    }
                }
                let Some(queue) = self.peer(name)? else {
                    return Ok(Applied::Denied(Denial::UnknownPeer(name.clone())));
                };
                self.rows.put(Key::of(name), Peer { terms: edit.or(queue.terms), ..queue });
            }
            SetFlow(flow) => self.rows.entry(&Key::<Policy>::table())?.flow = *flow,
            SetThrottle(profile, throttle) => {
                self.rows.entry(&Key::<Policy>::table())?.throttles[*profile as usize] = *throttle;
            }
        }
        Ok(Applied::Done)
    }
}
