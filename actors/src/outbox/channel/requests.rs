//! Requests to a channel, and who counts as its member.

use waypost_storage::{
    Error,
    state::{ChannelCommand, Membership, OutboxCommand, Sponsor},
};
use waypost_transport::{
    Kind, Lane, Name,
    access::Epoch,
    call::{Denial, PAGE, Response},
    channel::{ChannelInfo, ChannelRequest, MAX_TOPIC},
};

use super::Forwarder;
use crate::{
    line::Line,
    outbox::{desk::Desk, served::Served},
    rights::Rights,
};

/// Whether the peer that joined has been removed since, or has lost its right to read the channel.
pub(super) fn has_lapsed(desk: &Desk, member: &Name, membership: Membership) -> Result<bool, Error> {
    // This node's directory may be behind, and not yet know a peer that joined through another.
    if desk.site.directory().read(|state| state.last_epoch())? < membership.born {
        return Ok(false);
    }
    Ok(desk.site.peer(member)?.is_none_or(|(peer, policy)| {
        let rights = Rights::of(member, &peer, &policy);
        let may_stay = match membership.sponsor {
            Sponsor::Itself => rights.may_read(&desk.name),
            Sponsor::Operator => rights.may_stay_in(&desk.name),
        };
        peer.born != membership.born || !may_stay
    }))
}

pub(in crate::outbox) fn is_member(desk: &Desk, peer: &Name) -> Result<bool, Error> {
    let membership = desk.read(|state, name| state.membership(name, peer))?;
    membership.map_or(Ok(false), |membership| Ok(!has_lapsed(desk, peer, membership)?))
}

impl Forwarder {
    pub(in crate::outbox) fn serve(
        &mut self,
        desk: &mut Desk,
        line: &Line,
        request: ChannelRequest,
    ) -> Result<Served, Error> {
        let (rights, joined) = (line.rights(), is_member(desk, &line.name)?);
        let may_see = joined || rights.may_read(&desk.name) || rights.may_inspect();
        let is_own = |names: &[Name]| names == std::slice::from_ref(&line.name);
        let propose = |command| Served::Change(OutboxCommand::Channel(command));
        Ok(match request {
            ChannelRequest::Info if may_see => {
                let backlog = self.enrol(desk)?.load[Lane::Normal as usize];
                let cursors = || self.routes.iter().map(|route| &route.cursors);
                Served::Answer(Response::Channel(ChannelInfo {
                    name: desk.name.clone(),
                    topic: desk.read(|state, name| Ok(state.channel(name)?.topic.clone()))?,
                    members: cursors().flat_map(|cursors| cursors.names()).count() as u64,
                    joined,
                    backlog,
                    full: cursors().flat_map(|cursors| cursors.full()).count() as u64,
                }))
            }
            ChannelRequest::Members(after) if may_see => {
                self.enrol(desk)?;
                let all = self.routes.iter().flat_map(|route| route.cursors.names());
                let mut page: Vec<_> = all.filter(|name| Some(*name) > after.as_ref()).cloned().collect();
                page.sort();
                page.truncate(PAGE);
                let next = page.get(PAGE - 1).cloned();
                Served::Answer(Response::Outboxes(page, next))
            }
            ChannelRequest::Join(names)
                if rights.is_operator() || (is_own(&names) && (joined || rights.may_read(&desk.name))) =>
            {
                let (mut members, is_own) = (Vec::new(), is_own(&names));
                for name in names {
                    if name.kind() != Kind::Peer {
                        return Ok(Served::Deny(Denial::NotAPeer(name)));
                    }
                    let Some((peer, policy)) = desk.site.peer(&name)? else {
                        return Ok(Served::Deny(Denial::UnknownPeer(name)));
                    };
                    if !Rights::of(&name, &peer, &policy).may_stay_in(&desk.name) {
                        return Ok(Served::Deny(Denial::MayNotRead(name, desk.name.clone())));
                    }
                    members.push((name, peer.born));
                }
                let sponsor = if is_own { Sponsor::Itself } else { Sponsor::Operator };
                propose(ChannelCommand::Join(members, sponsor))
            }
            ChannelRequest::Leave(names) if rights.is_operator() || is_own(&names) => propose(
                ChannelCommand::Leave(names.into_iter().map(|name| (name, Epoch(u64::MAX))).collect()),
            ),
            ChannelRequest::SetTopic(topic) if topic.len() > MAX_TOPIC => Served::Deny(Denial::TopicTooLong),
            ChannelRequest::SetTopic(topic)
                if rights.is_operator() || (joined && rights.may_send_to_joined(&desk.name)) =>
            {
                propose(ChannelCommand::SetTopic(topic))
            }
            _ => Served::Deny(Denial::ChannelForbidden(desk.name.clone())),
        })
    }
}
