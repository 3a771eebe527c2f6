//! Finds the directory's and the outboxes' mailboxes, and starts an outbox when it is wanted.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use waypost_storage::{state::State, store::GroupId};
use waypost_transport::{Name, budget::Permit};

use crate::{
    directory::ToDirectory,
    mailbox::{self, Fault, Mailbox, Placement},
    outbox::{Outbox, ToOutbox},
    restarts::{LONGEST_BACKOFF, Restarts},
    shard::Submission,
    site::Site,
};

/// With more outboxes than this running in a shard, one that is idle stops at once.
const LINGERING: usize = 1024;

#[derive(Default)]
struct Route {
    shard: Option<Mailbox<Submission>>,
    outboxes: HashMap<Name, Mailbox<ToOutbox>>,
    restarts: HashMap<Name, Restarts>,
}

pub(crate) struct Router {
    directory: Mutex<Option<Mailbox<ToDirectory>>>,
    routes: Vec<Mutex<Route>>,
}

impl Default for Router {
    fn default() -> Self {
        Self { directory: Mutex::default(), routes: GroupId::all().map(|_| Mutex::default()).collect() }
    }
}

impl Router {
    fn route(&self, name: &Name) -> MutexGuard<'_, Route> {
        self.routes[GroupId::of(name).index()].lock()
    }

    pub(crate) fn set_directory(&self, directory: Mailbox<ToDirectory>) {
        *self.directory.lock() = Some(directory);
    }

    /// The outboxes of its predecessor ended with it.
    pub(crate) fn set_shard(&self, id: GroupId, shard: Option<Mailbox<Submission>>) {
        *self.routes[id.index()].lock() = Route { shard, ..Route::default() };
    }

    pub(crate) fn tell_directory(&self, message: ToDirectory, permit: Permit) {
        let directory = self.directory.lock().clone();
        directory.expect("the directory starts before its callers").post(message, permit);
    }

    pub(crate) fn outbox(&self, name: &Name) -> Option<Mailbox<ToOutbox>> {
        self.route(name).outboxes.get(name).cloned()
    }

    pub(crate) fn is_running(&self, name: &Name) -> bool {
        self.outbox(name).is_some_and(|outbox| !outbox.is_closed())
    }

    pub(crate) fn wake_outbox(&self, name: &Name) {
        self.route(name).outboxes.get(name).inspect(|outbox| outbox.wake());
    }

    pub(crate) fn outbox_vitals(&self, name: &Name) -> Option<Arc<crate::inspect::Vitals>> {
        self.route(name).outboxes.get(name).map(|outbox| outbox.vitals().clone())
    }

    pub(crate) fn wake_all_outboxes(&self) {
        self.routes.iter().for_each(|route| route.lock().outboxes.values().for_each(Mailbox::wake));
    }

    /// Lets an outbox that has nothing to do stop, if it `has_lingered` or has much company.
    /// Posts take the same lock, so none can slip in behind the check.
    pub(crate) fn retire(&self, name: &Name, own: &Mailbox<ToOutbox>, has_lingered: bool) -> bool {
        let mut route = self.route(name);
        let may_stop = own.is_empty() && (has_lingered || route.outboxes.len() > LINGERING);
        if may_stop && route.outboxes.get(name).is_some_and(|listed| listed.cell() == own.cell()) {
            route.outboxes.remove(name);
        }
        may_stop
    }
}

impl Site {
    /// Starts the outboxes with a clock to run, in a shard that has just started here: reply
    /// outboxes, which expire, and queues with leases out.
    pub(crate) fn resume_timed_outboxes(self: &Arc<Self>, shard: GroupId) {
        let resume = || {
            let timed = |state: &State| Ok([state.reply_outboxes()?, state.queues_with_leases()?].concat());
            for name in self.store.group(shard).read(timed)? {
                self.tell_outbox(&name, Permit::unmetered(), || ToOutbox::Resume)?;
            }
            Ok::<_, Fault>(())
        };
        // A store that cannot be read is restarted, and this shard with it.
        resume().inspect_err(|fault| tracing::error!(%fault, "cannot find the outboxes with timers")).ok();
    }

    /// Posts to a peer's outbox. If there is no such peer, the permit comes back.
    pub(crate) fn tell_outbox(
        self: &Arc<Self>,
        name: &Name,
        permit: Permit,
        message: impl FnOnce() -> ToOutbox,
    ) -> Result<Option<Permit>, Fault> {
        let mut route = self.router.route(name);
        let backoff = match route.outboxes.get(name) {
            Some(running) if !running.is_closed() => {
                running.post(message(), permit);
                return Ok(None);
            }
            // It did not retire, so it failed. One outbox never spends the node's restart budget.
            Some(_) => {
                let now = Instant::now();
                route.restarts.retain(|_, restarts| !restarts.is_spotless(now));
                route.restarts.entry(name.clone()).or_default().failed(now).unwrap_or(LONGEST_BACKOFF)
            }
            None => Duration::ZERO,
        };
        let revision = self.revision();
        let Some(record) = self.peer(name)? else { return Ok(Some(permit)) };
        let Some(shard) = route.shard.clone() else {
            // The node has just stopped leading. Dropping the message tells whoever waits for an answer.
            drop(message());
            return Ok(None);
        };
        let place = Placement { backoff, ..self.grounds.under(shard.cell(), format!("outbox/{name}")) };
        let outbox = mailbox::spawn(place, |own| {
            Outbox::new(self.clone(), name.clone(), own.clone(), shard, record, revision)
        });
        outbox.post(message(), permit);
        route.outboxes.insert(name.clone(), outbox);
        Ok(None)
    }
}
