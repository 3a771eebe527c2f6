//! How the cluster stands, from the pulses that this node hears.

use std::collections::BTreeSet;

use waypost_storage::{Error, state::Seat, store::GroupId};
use waypost_transport::cluster::{ClusterStatus, Duty, NodeId, NodeStatus};

use super::{Cluster, pulse::Lead};
use crate::site::Site;

impl Cluster {
    /// By group: what its leader says of it.
    pub(super) fn leads(&self) -> Vec<Option<Lead>> {
        let (picture, own) = (self.picture(), self.pulse.borrow());
        let own = |id| own.leads.get(&id).filter(|lead| Some(lead.reign) == picture.leader(id));
        GroupId::all().map(|id| picture.lead(id).or(own(id)).cloned()).collect()
    }
}

/// How many more of `voters` may fail; negative if too many have.
pub(super) fn margin(voters: &BTreeSet<NodeId>, is_up: impl Fn(NodeId) -> bool) -> i64 {
    voters.iter().filter(|voter| is_up(**voter)).count() as i64 - (voters.len() / 2 + 1) as i64
}

impl Site {
    /// It needs no majority, and asks nobody.
    pub(crate) fn cluster_status(&self) -> Result<ClusterStatus, Error> {
        let (cluster, mut seats) = (&self.cluster, self.directory().read(|state| state.roll())?.seats);
        // Nodes that this copy of the roll has yet to hear of.
        for member in [cluster.own.clone()].into_iter().chain(cluster.others()) {
            if !seats.iter().any(|seat| seat.member.name == member.name) {
                seats.push(Seat { member, duty: Duty::Serving });
            }
        }
        let is_up = |node| cluster.is_up(&cluster.picture(), node);
        let name = |node| seats.iter().find(|seat| seat.member.id == node).map(|seat| &seat.member.name);
        let (leads, mut problems, mut tolerates) = (cluster.leads(), Vec::new(), i64::MAX);
        let (mut voters, mut leaderless, mut moving) = (Vec::new(), Vec::new(), Vec::new());
        let mut behind = BTreeSet::new();
        for (id, lead) in GroupId::all().zip(&leads) {
            let Some(lead) = lead else {
                voters.push(self.store.group(id).view().role.voters);
                leaderless.push(id.to_string());
                tolerates = 0;
                continue;
            };
            // The leader may not have heard yet of a change to the roll that this node knows.
            let wanted =
                super::placement::Placement::of(id, &self.directory().read(|state| state.roll())?).voters;
            let is_settled = lead.is_settled && lead.voters == wanted.into_iter().collect();
            moving.extend((!is_settled).then(|| id.to_string()));
            behind.extend(lead.voters.difference(&lead.caught_up).filter(|node| is_up(**node)));
            tolerates = tolerates.min(margin(&lead.voters, is_up));
            voters.push(lead.voters.clone());
        }
        let down = seats.iter().filter(|seat| !is_up(seat.member.id));
        let is_needed = |seat: &&Seat| {
            seat.duty == Duty::Serving || voters.iter().any(|set| set.contains(&seat.member.id))
        };
        problems.extend(down.filter(is_needed).map(|seat| format!("{} is down", seat.member.name)));
        problems.extend(behind.into_iter().filter_map(name).map(|name| format!("{name} is catching up")));
        for (groups, words) in
            [(leaderless, "no leader can be reached for"), (moving, "voters are yet to move for")]
        {
            problems.extend((!groups.is_empty()).then(|| format!("{words} {}", groups.join(", "))));
        }
        let node = |Seat { member, duty }: &Seat| NodeStatus {
            name: member.name.clone(),
            addresses: member.addresses.clone(),
            duty: *duty,
            up: is_up(member.id),
            leads: leads[1..].iter().flatten().filter(|lead| lead.reign.node == member.id).count() as u32,
            votes: voters.iter().any(|voters| voters.contains(&member.id)),
            voter_of: voters[1..].iter().filter(|voters| voters.contains(&member.id)).count() as u32,
        };
        Ok(ClusterStatus {
            nodes: seats.iter().map(node).collect(),
            healthy: problems.is_empty(),
            tolerates: tolerates.max(0) as u32,
            terms: leads.iter().flatten().map(|lead| lead.reign.term).sum(),
            problems,
        })
    }
}
