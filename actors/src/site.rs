//! What the actors of a node can reach: the store, each other, and the node's pools.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    task::Waker,
    time::Duration,
};

use parking_lot::Mutex;
use ractor::ActorCell;
use tokio::sync::{Notify, watch};
use waypost_storage::{
    Error,
    state::{Peer, Policy},
    store::{Edition, Group, GroupId, Store},
};
use waypost_transport::{Kind, Load, Name, budget::Budget, peer::Role};

use crate::{
    Settings, authority::Authority, bearer::Gate, census::Census, cluster::Cluster, home::Home,
    mailbox::Placement, roster::Roster, router::Router,
};

/// What outlives every restart within a node.
pub(crate) struct Grounds {
    /// The node's.
    pub(crate) name: Name,
    pub(crate) settings: Settings,
    pub(crate) authority: Authority,
    pub(crate) home: Home,
    pub(crate) census: Census,
    pub(crate) roster: Roster,
    pub(crate) pools: Pools,
    pub(crate) gate: Gate,
}

impl Grounds {
    pub(crate) fn under(&self, parent: ActorCell, path: impl Into<String>) -> Placement<'_> {
        Placement { census: &self.census, parent, path: path.into(), backoff: Duration::ZERO }
    }
}

/// The budgets that every session's own budgets draw on.
pub(crate) struct Pools {
    pub(crate) inbound: Budget,
    pub(crate) outbound: Budget,
    pub(crate) windows: Budget,
    /// Has no limit of its own: it tells admission what the store does not hold yet.
    pub(crate) proposed: Budget,
    /// Word to the directory that a session has ended. Without a permit, it goes unsaid.
    pub(crate) farewells: Budget,
    /// Channels' copies on their way to the log. They count as arriving.
    pub(crate) copies: Budget,
}

/// What a node's budgets hold at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Frames of the normal lane that are arriving or being stored.
    pub inbound: Load,
    /// Frames of the normal lane that their recipients have yet to get.
    pub outbound: Load,
    /// Messages of the normal lane that are delivered and not acknowledged.
    pub unacknowledged: Load,
    /// Messages that are admitted and not yet stored.
    pub proposed: Load,
}

impl Pools {
    pub(crate) fn new(settings: &Settings) -> Self {
        let memory = || Budget::new(Load::new(u64::MAX, settings.memory.0 / 8 * 3));
        let inbound = memory();
        Self {
            copies: inbound.share(Load::new(u64::MAX, settings.memory.0 / 16)),
            inbound,
            outbound: memory(),
            windows: Budget::new(Load::new(settings.unacknowledged_messages, u64::MAX)),
            proposed: Budget::new(Load::UNLIMITED),
            farewells: Budget::new(Load::new(settings.max_connections as u64, u64::MAX)),
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        let [inbound, outbound, unacknowledged, proposed] =
            [&self.inbound, &self.outbound, &self.windows, &self.proposed].map(Budget::used);
        Usage { inbound, outbound, unacknowledged, proposed }
    }
}

/// A node with its store open. A restart of the store makes a new one.
pub(crate) struct Site {
    pub(crate) grounds: Arc<Grounds>,
    pub(crate) store: Store,
    pub(crate) router: Router,
    pub(crate) exports: crate::backup::Exports,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) editions: watch::Receiver<Edition>,
    /// The revision of the directory that the node last acted on.
    pub(crate) noticed: Mutex<u64>,
    /// Counts the changes to the directory that outboxes must notice.
    revision: AtomicU64,
    /// Outboxes whose senders wait for room in the node's budget.
    crowded: Mutex<Vec<Waker>>,
    /// Notified when a channel's actor ends with work left.
    pub(crate) abandoned: Notify,
}

impl Site {
    pub(crate) fn new(grounds: Arc<Grounds>, store: Store, cluster: Arc<Cluster>) -> Self {
        Self {
            grounds,
            cluster,
            editions: store.group(GroupId::DIRECTORY).editions(),
            noticed: Mutex::default(),
            store,
            router: Router::default(),
            exports: Default::default(),
            revision: AtomicU64::new(0),
            crowded: Mutex::default(),
            abandoned: Notify::new(),
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.grounds.settings
    }

    pub(crate) fn directory(&self) -> &Group {
        self.store.group(GroupId::DIRECTORY)
    }

    pub(crate) fn shard_of(&self, name: &Name) -> &Group {
        self.store.group(GroupId::of(name))
    }

    pub(crate) fn peer(&self, name: &Name) -> Result<Option<(Peer, Policy)>, Error> {
        // A reply outbox has no record: its own shard knows whether it exists.
        let reply = (name.kind() == Kind::Reply).then(Peer::default);
        self.directory().read(|state| Ok(state.peer(name)?.or(reply).zip(Some(state.policy()?))))
    }

    pub(crate) fn is_operator(&self, name: &Name) -> Result<bool, Error> {
        Ok(self.peer(name)?.is_some_and(|(peer, _)| peer.role == Role::Operator))
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    pub(crate) fn revise(&self) {
        self.revision.fetch_add(1, SeqCst);
    }

    /// Has `waker` woken when any outbox shrinks.
    pub(crate) fn await_relief(&self, waker: &Waker) {
        let mut crowded = self.crowded.lock();
        if !crowded.iter().any(|waiting| waiting.will_wake(waker)) {
            crowded.push(waker.clone());
        }
    }

    pub(crate) fn relieve(&self) {
        let crowded = std::mem::take(&mut *self.crowded.lock());
        crowded.into_iter().for_each(Waker::wake);
    }
}
