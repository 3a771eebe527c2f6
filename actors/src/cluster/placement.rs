//! Where each group belongs, and the next step there. Every leader works it out from the roll alone.

use std::collections::BTreeSet;

use waypost_storage::{
    state::Roll,
    store::{GroupId, Move, Role},
};
use waypost_transport::cluster::{Duty, NodeId};

const SHARD_VOTERS: usize = 3;
/// Every node has a copy of the directory. Past this many, more votes only slow it.
const DIRECTORY_VOTERS: usize = 5;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Placement {
    /// The first should lead.
    pub(super) voters: Vec<NodeId>,
    /// Voters and learners.
    nodes: BTreeSet<NodeId>,
}

impl Placement {
    /// Shards go round the serving nodes in the order of their seats, which spreads them evenly.
    pub(super) fn of(id: GroupId, roll: &Roll) -> Self {
        let serving = roll.seats.iter().filter(|seat| seat.duty == Duty::Serving);
        let serving: Vec<_> = serving.map(|seat| seat.member.id).collect();
        let most = if id == GroupId::DIRECTORY { DIRECTORY_VOTERS } else { SHARD_VOTERS };
        let voters: Vec<_> =
            serving.iter().cycle().skip(id.index()).take(most.min(serving.len())).copied().collect();
        let everyone = roll.seats.iter().map(|seat| seat.member.id).filter(|_| id == GroupId::DIRECTORY);
        Self { nodes: everyone.chain(voters.iter().copied()).collect(), voters }
    }

    pub(super) fn is_met_by(&self, role: &Role) -> bool {
        role.outgoing.is_none() && role.voters == self.voters.iter().copied().collect()
    }

    /// What the leader `own` does next. `fit` are up and caught up; `steady` have been for a while.
    pub(super) fn next_move(&self, own: NodeId, role: &Role, nodes: &Nodes) -> Option<Move> {
        let Nodes { up, fit, steady } = nodes;
        if role.outgoing.is_some() {
            return Some(Move::Empower(role.voters.clone()));
        }
        let first = *self.voters.first()?;
        let missing = &(&self.nodes - &role.nodes()) & up;
        if !missing.is_empty() {
            return Some(Move::Teach(missing));
        }

        // A voter stays until one that is caught up takes its place, so no copy is lost on the way.
        let mut voters: BTreeSet<_> = self
            .voters
            .iter()
            .copied()
            .filter(|node| role.voters.contains(node) || fit.contains(node))
            .collect();
        let mut surplus: Vec<_> = role.voters.difference(&voters).copied().collect();
        surplus.sort_by_key(|node| (*node != own, !up.contains(node)));
        voters.extend(surplus.into_iter().take(self.voters.len() - voters.len()).collect::<Vec<_>>());
        if !voters.contains(&own) {
            match self.voters.iter().find(|node| role.voters.contains(node) && fit.contains(node)) {
                Some(heir) => return Some(Move::HandOver(*heir)),
                None => _ = voters.insert(own),
            }
        }
        if voters != role.voters && 2 * voters.intersection(up).count() > voters.len() {
            return Some(Move::Empower(voters));
        }

        let dismissed = &role.learners - &self.nodes;
        if !dismissed.is_empty() {
            return Some(Move::Dismiss(dismissed));
        }
        (first != own && role.voters.contains(&first) && steady.contains(&first))
            .then_some(Move::HandOver(first))
    }
}

/// How the nodes stand, as one group's leader sees them.
#[derive(Debug, Clone, Default)]
pub(super) struct Nodes {
    pub(super) up: BTreeSet<NodeId>,
    pub(super) fit: BTreeSet<NodeId>,
    pub(super) steady: BTreeSet<NodeId>,
}

#[cfg(test)]
mod tests {
    use waypost_storage::state::RollChange;
    use waypost_transport::cluster::Member;

    use super::*;

    fn roll(nodes: u64) -> Roll {
        let mut roll = Roll::default();
        for n in 0..nodes {
            let member = Member {
                id: NodeId(n),
                name: format!("n{n}").parse().unwrap(),
                addresses: vec![n.to_string()],
            };
            roll.change(&RollChange::Announce(member)).unwrap();
        }
        roll
    }

    fn ids(ids: &[u64]) -> BTreeSet<NodeId> {
        ids.iter().copied().map(NodeId).collect()
    }

    /// Makes moves until there are none. Returns the leader, the voters, and the fewest voters on the way.
    fn settle(
        placement: &Placement,
        mut leader: NodeId,
        voters: &[u64],
        up: &[u64],
    ) -> (NodeId, Role, usize) {
        let (mut role, mut fewest) = (Role { voters: ids(voters), ..Role::default() }, usize::MAX);
        for _ in 0..20 {
            let fit = &ids(up) & &role.nodes();
            match placement.next_move(leader, &role, &Nodes { up: ids(up), steady: fit.clone(), fit }) {
                None => return (leader, role, fewest),
                Some(Move::Teach(nodes)) => role.learners.extend(nodes),
                Some(Move::Dismiss(nodes)) => role.learners = &role.learners - &nodes,
                Some(Move::HandOver(heir)) => leader = heir,
                Some(Move::Empower(voters)) => {
                    (role.learners, role.voters) = (&role.nodes() - &voters, voters)
                }
            }
            assert!(role.voters.contains(&leader));
            fewest = fewest.min(role.voters.len());
        }
        panic!("it never settles");
    }

    #[test]
    fn shards_and_their_leaders_spread_evenly() {
        let placements: Vec<_> = GroupId::all().skip(1).map(|id| Placement::of(id, &roll(5))).collect();
        let count =
            |has: &dyn Fn(&Placement) -> bool| placements.iter().filter(|placement| has(placement)).count();
        for node in (0..5).map(NodeId) {
            assert!((1..=2).contains(&count(&|placement| placement.voters[0] == node)));
            assert!((4..=6).contains(&count(&|placement| placement.voters.contains(&node))));
        }
    }

    #[test]
    fn a_shard_moves_to_three_other_nodes_without_ever_having_fewer_voters() {
        let placement = Placement::of(GroupId::all().nth(3).unwrap(), &roll(6));
        let (leader, role, fewest) = settle(&placement, NodeId(0), &[0, 1, 2], &[0, 1, 2, 3, 4, 5]);
        assert_eq!((leader, role.nodes(), fewest), (NodeId(3), ids(&[3, 4, 5]), 3));
    }

    #[test]
    fn a_node_that_never_comes_up_gets_no_vote_and_displaces_nobody() {
        let placement = Placement::of(GroupId::all().nth(1).unwrap(), &roll(4));
        assert_eq!(settle(&placement, NodeId(0), &[0, 1, 2], &[0, 1, 2]).1.voters, ids(&[0, 1, 2]));
        assert_eq!(settle(&placement, NodeId(0), &[0], &[0]).1.voters, ids(&[0]));
    }
}
