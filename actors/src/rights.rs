//! Who may do what. Every feature asks here, and nowhere else are roles and profiles weighed.

use waypost_storage::state::{Peer, Policy};
use waypost_transport::{
    Kind, Name,
    access::{Epoch, Rules},
    bucket::Rate,
    peer::{Action, Profile, Role},
};

/// What the directory says of a session's peer. Cheap to clone.
#[derive(Debug, Clone)]
pub(crate) struct Rights {
    name: Name,
    pub(crate) epoch: Epoch,
    pub(crate) profile: Profile,
    role: Role,
    pub(crate) rate: Option<Rate>,
    rules: Rules,
}

impl Rights {
    pub(crate) fn of(name: &Name, peer: &Peer, policy: &Policy) -> Self {
        let (name, rate, rules) = (name.clone(), peer.rate(policy), peer.rules.clone());
        Self { name, epoch: peer.epoch, profile: peer.profile, role: peer.role, rate, rules }
    }

    pub(crate) fn is_operator(&self) -> bool {
        self.role == Role::Operator
    }

    /// Whether it may see how the relay and other peers fare. That never includes a message's content.
    pub(crate) fn may_inspect(&self) -> bool {
        self.role >= Role::Viewer
    }

    /// `record` is the directory's for `to`. For a channel, this is the answer for a non-member.
    pub(crate) fn may_send_to(&self, to: &Name, record: &Peer) -> bool {
        let by_default = match to.kind() {
            Kind::Peer => self.profile.may_send_to(record.profile),
            // Only whoever got the request can know this address.
            Kind::Reply => return true,
            Kind::Channel | Kind::Queue => self.profile == Profile::Service,
        };
        self.may(Action::Send, to, by_default)
    }

    pub(crate) fn may_send_to_joined(&self, channel: &Name) -> bool {
        self.may(Action::Send, channel, self.profile != Profile::Device)
    }

    /// Whether it may see the messages at `address`: work a queue, join a channel, look into an outbox.
    pub(crate) fn may_read(&self, address: &Name) -> bool {
        let by_default = match address.kind() {
            Kind::Queue => self.profile == Profile::Service,
            Kind::Channel => self.profile != Profile::Device,
            Kind::Peer | Kind::Reply => false,
        };
        *address == self.name || self.may(Action::Read, address, by_default)
    }

    /// Whether it may peek at or watch `address`. No default allows it, since that passes pauses,
    /// delays and a channel's list of members.
    pub(crate) fn may_look_into(&self, address: &Name) -> bool {
        self.may(Action::Read, address, false)
    }

    /// Whether it may be a member of a channel. An operator can add any peer that no rule keeps out.
    pub(crate) fn may_stay_in(&self, channel: &Name) -> bool {
        self.may(Action::Read, channel, true)
    }

    /// Whether it may use the control lane to `address`.
    pub(crate) fn may_control(&self, address: &Name) -> bool {
        self.may(Action::Control, address, false)
    }

    fn may(&self, action: Action, address: &Name, by_default: bool) -> bool {
        self.is_operator() || self.rules.decide(action, address).unwrap_or(by_default)
    }
}
