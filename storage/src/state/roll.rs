//! The roll: which nodes make up the cluster.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use waypost_transport::{
    Name, Timestamp,
    call::Denial,
    cluster::{Duty, Member, NodeId},
    secret::Fingerprint,
};

use super::{
    Applied, State,
    directory::INVITE_LIFETIME,
    rows::{Key, Row, Table},
};
use crate::Error;

/// Invites past this many displace the oldest.
const MAX_INVITES: usize = 64;

/// A node's place on the roll.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// The node.
    pub member: Member,
    /// What is wanted of it.
    pub duty: Duty,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct NodeInvite {
    secret: Fingerprint,
    made: Timestamp,
    /// It works again for that node, in case the answer was lost.
    used_by: Option<NodeId>,
}

/// The cluster's nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roll {
    /// In the order of joining. A node that replaces another takes its seat, and so its shards.
    pub seats: Vec<Seat>,
    /// Ids that are never heard again.
    pub retired: BTreeSet<NodeId>,
    /// How often one node has outlived the others.
    pub recoveries: u64,
    invites: Vec<NodeInvite>,
}

impl Row for Roll {
    const TABLE: Table = Table::Roll;
}

/// A change to the roll.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum RollChange {
    /// A node tells its addresses, or the new id under which it goes on.
    Announce(Member),
    /// Records an invite by the fingerprint of its secret, and when it was made.
    Invite(Fingerprint, Timestamp),
    /// Uses an invite, at this time.
    Join(Fingerprint, Member, Timestamp),
    /// Gives a node a duty.
    Assign(NodeId, Duty),
    /// Takes a node off the roll for good.
    Retire(NodeId),
    /// Takes all others off the roll for good.
    Outlive(NodeId),
}

impl Roll {
    /// The seat of the node of this name.
    pub fn named(&self, name: &Name) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.member.name == *name)
    }

    /// The seat that `member` has or would take over: that of its id, else its name, else its addresses.
    pub fn seat_for(&self, member: &Member) -> Option<usize> {
        let find = |is_it: &dyn Fn(&Member) -> bool| self.seats.iter().position(|seat| is_it(&seat.member));
        find(&|other| other.id == member.id)
            .or_else(|| find(&|other| other.name == member.name))
            .or_else(|| find(&|other| other.addresses == member.addresses))
    }

    /// Whether the node `id` may use this invite at this time.
    pub fn admits(&self, secret: Fingerprint, id: NodeId, at: Timestamp) -> bool {
        self.invites.iter().any(|invite| {
            invite.secret == secret
                && at.since(invite.made) < INVITE_LIFETIME
                && invite.used_by.is_none_or(|user| user == id)
        })
    }

    fn seat(&mut self, member: &Member) -> Result<(), Denial> {
        if self.retired.contains(&member.id) {
            return Err(Denial::UnknownNode(member.name.clone()));
        }
        match self.seat_for(member) {
            Some(place) => {
                let former = std::mem::replace(&mut self.seats[place].member, member.clone());
                self.retired.extend((former.id != member.id).then_some(former.id));
            }
            None => self.seats.push(Seat { member: member.clone(), duty: Duty::Serving }),
        }
        Ok(())
    }

    fn retire(&mut self, goes: impl Fn(NodeId) -> bool) {
        let gone = self.seats.extract_if(.., |seat| goes(seat.member.id));
        self.retired.extend(gone.map(|seat| seat.member.id));
    }

    /// Makes a change, or else leaves the roll as it was.
    pub fn change(&mut self, change: &RollChange) -> Result<(), Denial> {
        match change {
            RollChange::Announce(member) => self.seat(member)?,
            &RollChange::Invite(secret, made) => {
                self.invites.drain(..(self.invites.len() + 1).saturating_sub(MAX_INVITES));
                self.invites.push(NodeInvite { secret, made, used_by: None });
            }
            RollChange::Join(secret, member, at) => {
                if !self.admits(*secret, member.id, *at) {
                    return Err(Denial::Forbidden);
                }
                self.seat(member)?;
                let used = self.invites.iter_mut().filter(|invite| invite.secret == *secret);
                used.for_each(|invite| invite.used_by = Some(member.id));
            }
            &RollChange::Assign(id, duty) => {
                let serves = |seat: &Seat| seat.member.id != id && seat.duty == Duty::Serving;
                if duty != Duty::Serving && !self.seats.iter().any(serves) {
                    return Err(Denial::Quorum("no other node would be serving".into()));
                }
                self.seats.iter_mut().filter(|seat| seat.member.id == id).for_each(|seat| seat.duty = duty);
            }
            &RollChange::Retire(id) => self.retire(|other| other == id),
            &RollChange::Outlive(id) => {
                self.retire(|other| other != id);
                self.retired.remove(&id);
                self.recoveries += 1;
                self.seats.iter_mut().for_each(|seat| seat.duty = Duty::Serving);
            }
        }
        Ok(())
    }
}

impl State {
    /// The roll, which is in the directory.
    pub fn roll(&self) -> Result<Roll, Error> {
        Ok(self.rows.get(&Key::<Roll>::table())?.unwrap_or_default().into_owned())
    }

    pub(super) fn change_roll(&mut self, change: &RollChange) -> Result<Applied, Error> {
        let roll = self.rows.entry(&Key::<Roll>::table())?;
        Ok(roll.change(change).map_or_else(Applied::Denied, |()| Applied::Done))
    }
}
