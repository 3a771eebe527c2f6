//! Makes one node's data a cluster of its own, after a majority is lost for good.

use std::{collections::BTreeSet, sync::Arc};

use openraft::{Membership, StoredMembership, vote::RaftLeaderId};
use waypost_transport::{Kind, Name};

use super::{
    Core, GroupId, Store, StoreOptions,
    machine::Machine,
    raft::{LeaderId, LogId},
};
use crate::{
    Error,
    state::{Command, Proposal, RollChange, State},
};

/// What a survivor had of a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Remains {
    /// A voter's copy, which lacks only what had not yet reached it.
    Voter,
    /// A copy that was still being filled, or no longer was.
    Partial,
    /// Nothing.
    Nothing,
}

/// What a recovery found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Recovery {
    /// The nodes that were taken off the roll.
    pub removed: Vec<Name>,
    /// The shards of which the survivor was no voter.
    pub lost: Vec<LostShard>,
}

/// A shard whose messages are lost, in whole or in part.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LostShard {
    /// Its number.
    pub shard: usize,
    /// Whether the survivor had a copy that was incomplete or old, rather than none.
    pub is_partial: bool,
    /// The outboxes in it.
    pub outboxes: Vec<Name>,
}

impl Store {
    /// Makes a closed store a cluster of one, whose history may lack its end. Every entry in the log
    /// is applied, since any may have been confirmed. It is one checkpoint, so it happens whole or not at all.
    pub async fn survive(mut options: StoreOptions) -> Result<Recovery, Error> {
        options.log.create = false;
        let core = crate::blocking(move || Ok(Arc::new(Core::open(options)?.0))).await?;
        let working = core.clone();
        let recovery = crate::blocking(move || {
            let recovery = working.outlive()?;
            working.with_keeper(|keeper| keeper.checkpoint(&working)).map(|()| recovery)
        });
        let recovery = recovery.await;
        core.log.close().await.and(recovery)
    }
}

fn apply(state: &mut State, commands: Vec<Command>) -> Result<(), Error> {
    state.apply(&Proposal::new(commands, Vec::new())).map(drop)
}

impl Core {
    fn outlive(self: &Arc<Self>) -> Result<Recovery, Error> {
        let own = self.options.node_id;
        if self.stand_alone(GroupId::DIRECTORY)? == Remains::Nothing {
            return Err(Error::Snapshot("this node never got the directory".into()));
        }
        let (roll, names) = self.change(GroupId::DIRECTORY, |applied| {
            let (roll, mut names) = (applied.state.roll()?, Vec::new());
            // A channel too: its members may have copies of places that it has yet to give out.
            for kind in [Kind::Peer, Kind::Queue, Kind::Channel] {
                names
                    .extend(applied.state.records(kind, None, usize::MAX)?.into_iter().map(|(name, _)| name));
            }
            applied.state.skip_epochs(std::time::SystemTime::now())?;
            apply(&mut applied.state, vec![Command::Roll(RollChange::Outlive(own))]).map(|()| (roll, names))
        })?;
        let others = roll.seats.into_iter().filter(|seat| seat.member.id != own);
        let mut recovery =
            Recovery { removed: others.map(|seat| seat.member.name).collect(), lost: Vec::new() };
        for id in GroupId::all().skip(1) {
            let remains = self.stand_alone(id)?;
            let outboxes: Vec<_> = names.iter().filter(|name| GroupId::of(name) == id).cloned().collect();
            let skips =
                outboxes.iter().map(|name| Command::Skip(name.clone(), roll.recoveries + 1)).collect();
            self.change(id, |applied| apply(&mut applied.state, skips))?;
            if remains != Remains::Voter {
                recovery.lost.push(LostShard {
                    shard: id.index(),
                    is_partial: remains == Remains::Partial,
                    outboxes,
                });
            }
        }
        Ok(recovery)
    }

    pub(super) fn stand_alone(self: &Arc<Self>, id: GroupId) -> Result<Remains, Error> {
        let (own, entries) = (self.options.node_id, self.replica(id).entries.lock().all());
        entries
            .into_iter()
            .try_for_each(|entry| Machine::new(self.clone(), id).apply_entry(entry, false).map(drop))?;
        self.change(id, |applied| {
            let reached = &mut applied.reached;
            let remains = match reached.log_id {
                None => Remains::Nothing,
                Some(_) if reached.membership.voter_ids().any(|voter| voter == own) => Remains::Voter,
                Some(_) => Remains::Partial,
            };
            let log_id = *reached.log_id.get_or_insert(LogId::new(LeaderId::new(0, own), 0));
            let alone = Membership::new_with_defaults(vec![BTreeSet::from([own])], []);
            reached.membership = StoredMembership::new(Some(log_id), alone);
            Ok(remains)
        })
    }
}
