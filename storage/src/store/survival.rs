//! Makes one node's data a cluster of its own, after a majority is lost for good.

use std::{collections::BTreeSet, sync::Arc};

use openraft::{Membership, StoredMembership, vote::RaftLeaderId};

use super::{
    Core, GroupId, Store, StoreOptions,
    machine::Machine,
    raft::{LeaderId, LogId},
};
use crate::Error;

/// What a survivor had of a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remains {
    /// A voter's copy, which lacks only what had not yet reached it.
    Voter,
    /// A copy that was still being filled, or no longer was.
    Partial,
    /// Nothing.
    Nothing,
}

impl Store {
    /// Applies every entry in the log, since any may have been confirmed, and makes the node the
    /// only voter of every group. The store must be closed. Tells what there was of each group.
    pub async fn survive(options: StoreOptions) -> Result<Vec<(GroupId, Remains)>, Error> {
        let core = crate::blocking(move || Ok(Arc::new(Core::open(options)?.0))).await?;
        let working = core.clone();
        let remains = crate::blocking(move || {
            if working.replica(GroupId::DIRECTORY).entries.lock().last().is_none() {
                return Err(Error::Snapshot("this node never got the directory".into()));
            }
            let remains =
                GroupId::all().map(|id| Ok((id, working.stand_alone(id)?))).collect::<Result<_, Error>>()?;
            working.with_keeper(|keeper| keeper.checkpoint(&working)).map(|()| remains)
        });
        let remains = remains.await;
        core.log.close().await.and(remains)
    }
}

impl Core {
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
