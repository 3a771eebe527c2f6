//! What each node keeps telling the others. A node whose pulse stops is down.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use waypost_storage::{
    Error,
    store::{GroupId, Space},
};
use waypost_transport::{Name, cluster::NodeId};

use super::Reign;
use crate::site::Site;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pulse {
    /// The groups that it serves.
    pub(super) leads: BTreeMap<GroupId, Lead>,
    /// The groups whose leaders it can reach.
    pub(super) reaches: BTreeSet<GroupId>,
    pub(super) is_leaving: bool,
    /// The last entry of the directory that it has applied.
    pub(super) directory: Option<u64>,
    /// Its free bytes, and those that are free or its own.
    pub(super) space: [u64; 2],
    /// How much the hearer's own log had taken when this arrived.
    #[serde(skip)]
    pub(super) heard_at: u64,
}

/// A group as its leader sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Lead {
    pub(super) reign: Reign,
    pub(super) voters: BTreeSet<NodeId>,
    /// Voters and learners.
    pub(super) nodes: BTreeSet<NodeId>,
    /// Those that have all but the last moments of the log.
    pub(super) caught_up: BTreeSet<NodeId>,
    /// Whether the voters are those that the roll calls for.
    pub(super) is_settled: bool,
    /// See [`Group::floor`](waypost_storage::store::Group::floor).
    pub(super) floor: Option<u64>,
}

impl Pulse {
    /// Whether anyone who watches the cluster would act on the difference.
    pub(super) fn is_news_after(&self, earlier: &Self) -> bool {
        let gist = |pulse: &Self| {
            let leads = pulse.leads.iter().map(|(id, lead)| (*id, lead.reign, lead.nodes.clone()));
            (leads.collect::<Vec<_>>(), pulse.reaches.clone(), pulse.is_leaving)
        };
        gist(self) != gist(earlier)
    }
}

impl Site {
    /// Whether this node's copy of the directory has all that its leader had a moment ago. If not,
    /// a name that it lacks may exist all the same.
    pub(crate) fn is_current(&self) -> bool {
        let picture = self.cluster.picture();
        picture.leader(GroupId::DIRECTORY).is_some_and(|reign| {
            picture.pulse(reign.node).is_none_or(|pulse| self.editions.borrow().applied >= pulse.directory)
        })
    }

    /// Whether it takes messages for every outbox.
    pub(crate) fn is_ready(&self) -> bool {
        self.is_current() && !self.cluster.is_leaving() && self.cluster.picture().serves_all()
    }

    /// Returns when `holds` does, which may depend on the cluster and the directory.
    pub(crate) async fn until(&self, mut holds: impl FnMut() -> bool) {
        let (mut picture, mut editions) = (self.cluster.watch(), self.editions.clone());
        while !holds() {
            tokio::select! {
                _ = picture.changed() => {}
                _ = editions.changed() => {}
            }
        }
    }

    /// The disk of the fullest live voter of an outbox's shard, which this node leads.
    pub(crate) fn space(&self, now: Instant, outbox: &Name) -> Result<Space, Error> {
        let mut least = self.store.space(now)?;
        let picture = self.cluster.picture();
        if picture.others.is_empty() {
            return Ok(least);
        }
        let (own, appended) = (self.cluster.pulse.borrow(), self.store.log().appended_bytes());
        let voters = own.leads.get(&GroupId::of(outbox)).into_iter().flat_map(|lead| &lead.voters);
        for Pulse { space: [free, usable], heard_at, .. } in voters.filter_map(|voter| picture.pulse(*voter))
        {
            least.free = least.free.min(free.saturating_sub(appended.saturating_sub(*heard_at)));
            least.usable = least.usable.min(*usable);
        }
        Ok(least)
    }
}
