//! This node among the others: who they are, which are up, and which leads what.

mod hosting;
mod joining;
mod neighbour;
mod pilot;
mod placement;
mod pulse;
mod recovery;
mod requests;
mod spending;
mod status;
mod steward;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

pub(crate) use hosting::{Guest, Opening, host};
pub(crate) use joining::{admit, join};
use neighbour::Connections;
pub(crate) use pilot::{hand_over, pilot};
use pulse::Lead;
pub(crate) use pulse::Pulse;
use quinn::{Endpoint, crypto::rustls::QuicClientConfig};
pub use recovery::recover;
pub(crate) use requests::answer;
pub(crate) use spending::Spending;
pub(crate) use steward::{heed_roll, run};
use tokio::sync::watch;
use waypost_storage::store::GroupId;
use waypost_transport::cluster::{Member, NodeId};

/// One unbroken time of one node's serving a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct Reign {
    term: u64,
    /// A node may stop serving, and start again, within a term.
    serial: u64,
    pub(crate) node: NodeId,
}

#[derive(Debug)]
struct Neighbour {
    member: Member,
    /// Set while it is up.
    contact: Option<(Connections, Pulse)>,
    /// How often it has dialled this node.
    knocks: u64,
}

/// What the node knows of the cluster. Watchers are woken when members, leaders or reach change.
#[derive(Debug, Default)]
pub(crate) struct Picture {
    others: BTreeMap<NodeId, Neighbour>,
    retired: BTreeSet<NodeId>,
    /// The groups that this node serves.
    led: BTreeMap<GroupId, Reign>,
    /// By group: the latest reign of this node or one that is up.
    leaders: Vec<Option<Reign>>,
    is_leaving: bool,
    is_removed: bool,
}

impl Picture {
    fn pulse(&self, node: NodeId) -> Option<&Pulse> {
        self.others.get(&node)?.contact.as_ref().map(|(_, pulse)| pulse)
    }

    fn pulses(&self) -> impl Iterator<Item = &Pulse> {
        self.others.keys().filter_map(|node| self.pulse(*node))
    }

    pub(crate) fn leader(&self, id: GroupId) -> Option<Reign> {
        self.leaders.get(id.index()).copied().flatten()
    }

    /// What another node says of a group that it leads.
    fn lead(&self, id: GroupId) -> Option<&Lead> {
        self.pulse(self.leader(id)?.node)?.leads.get(&id)
    }

    pub(crate) fn serves_all(&self) -> bool {
        GroupId::all().all(|id| self.leader(id).is_some())
    }

    /// Returns whether any has changed.
    fn find_leaders(&mut self) -> bool {
        let leader = |id| {
            let claims = self.pulses().filter_map(|pulse| pulse.leads.get(&id)).map(|lead| lead.reign);
            claims.chain(self.led.get(&id).copied()).max()
        };
        let leaders: Vec<_> = GroupId::all().map(leader).collect();
        std::mem::replace(&mut self.leaders, leaders) != self.leaders
    }

    /// Whether a client that waits for this group would do better on another node.
    pub(crate) fn is_cut_off_from(&self, id: GroupId) -> bool {
        2 * self.pulses().count() < self.others.len()
            || self.pulses().any(|pulse| pulse.reaches.contains(&id))
    }
}

pub(crate) struct Cluster {
    pub(crate) own: Member,
    /// The election timeout, by which all waits between nodes are scaled.
    pub(crate) timeout: Duration,
    endpoint: Endpoint,
    tls: Arc<QuicClientConfig>,
    picture: watch::Sender<Picture>,
    /// This node's own.
    pulse: watch::Sender<Pulse>,
    pub(crate) spending: Spending,
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Cluster").field(&self.own).finish()
    }
}

impl Cluster {
    pub(crate) fn new(
        own: Member,
        others: &[Member],
        timeout: Duration,
        endpoint: Endpoint,
        tls: Arc<QuicClientConfig>,
    ) -> Self {
        let (picture, pulse, spending) = Default::default();
        let cluster = Self { own, timeout, endpoint, tls, picture, pulse, spending };
        cluster.change(|picture| others.iter().for_each(|member| _ = cluster.note(picture, member)));
        cluster
    }

    /// Keep it briefly: changes wait meanwhile.
    pub(crate) fn picture(&self) -> watch::Ref<'_, Picture> {
        self.picture.borrow()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Picture> {
        self.picture.subscribe()
    }

    pub(crate) async fn until(&self, holds: impl FnMut(&Picture) -> bool) {
        self.watch().wait_for(holds).await.map(drop).expect("the sender is borrowed");
    }

    fn change(&self, change: impl FnOnce(&mut Picture)) {
        self.picture.send_modify(|picture| {
            change(picture);
            picture.find_leaders();
        });
    }

    /// Learns of a node, or of its new addresses. Returns whether that was news.
    fn note(&self, picture: &mut Picture, member: &Member) -> bool {
        // Under this node's name, another id is a former self.
        if member.name == self.own.name || picture.retired.contains(&member.id) {
            return false;
        }
        let is_news = picture.others.get(&member.id).is_none_or(|known| known.member != *member);
        let fresh = || Neighbour { member: member.clone(), contact: None, knocks: 0 };
        picture.others.entry(member.id).or_insert_with(fresh).member.clone_from(member);
        is_news
    }

    pub(crate) fn others(&self) -> Vec<Member> {
        self.picture().others.values().map(|other| other.member.clone()).collect()
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.picture().others.is_empty()
    }

    fn is_up(&self, picture: &Picture, node: NodeId) -> bool {
        node == self.own.id || picture.pulse(node).is_some()
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.picture().is_leaving
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.picture().is_removed
    }

    /// Every node's addresses, this one's first.
    pub(crate) fn addresses(&self) -> Vec<String> {
        let others = self.others().into_iter().flat_map(|member| member.addresses);
        self.own.addresses.iter().cloned().chain(others).collect()
    }

    /// What clients are told to dial, once there has been another node.
    pub(crate) fn relays(&self) -> Option<Vec<String>> {
        let is_news = !self.is_alone() || !self.picture().retired.is_empty();
        is_news.then(|| self.addresses())
    }
}
