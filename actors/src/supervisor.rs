//! The root of the tree. When a child ends, it and all that started after it are started again.

use std::{fs::File, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::pending};
use quinn::ServerConfig;
use ractor::{Actor, ActorCell, ActorRef, SupervisionEvent};
use tokio::{
    sync::SetOnce,
    time::{Instant, sleep},
};
use waypost_storage::{
    Error,
    state::{Applied, Command},
    store::GroupId,
};
use waypost_transport::{Timestamp, ending::Ending};

use crate::{
    Failure, StartError, cluster,
    directory::Directory,
    listener::Listener,
    mailbox::{self, Fault, Job},
    opener::Opener,
    restarts::Restarts,
    site::{Grounds, Site},
};

pub(crate) const FAREWELL: &str = "the relay is stopping";
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Child {
    Log,
    Cluster,
    Directory,
    Group(GroupId),
    Sessions,
    Listener,
}

fn children() -> impl Iterator<Item = Child> {
    let groups = GroupId::all().map(Child::Group);
    [Child::Log, Child::Cluster, Child::Directory]
        .into_iter()
        .chain(groups)
        .chain([Child::Sessions, Child::Listener])
}

pub(crate) struct Tree {
    grounds: Arc<Grounds>,
    opener: Opener,
    config: ServerConfig,
    /// Set when the tree has ended.
    pub(crate) outcome: Arc<SetOnce<Result<(), Failure>>>,
    /// The home's. It is dropped with the tree, after the store is closed.
    _lock: File,
    site: Option<Arc<Site>>,
    /// In the order of [`children`].
    running: Vec<ActorCell>,
    restarts: Restarts,
    failure: Option<Failure>,
}

impl Tree {
    pub(crate) fn new(grounds: Arc<Grounds>, opener: Opener, config: ServerConfig, lock: File) -> Self {
        let (outcome, site, running, restarts, failure) = Default::default();
        Self { grounds, opener, config, outcome, _lock: lock, site, running, restarts, failure }
    }

    pub(crate) async fn open_store(&mut self) -> Result<Arc<Site>, StartError> {
        if let Some(site) = &self.site {
            return Ok(site.clone());
        }
        let site = self.opener.open(&self.grounds).await?;
        *site.observer().site.lock() = Arc::downgrade(&site);
        self.grounds.gate.open(&site);
        Ok(self.site.insert(site).clone())
    }

    async fn start_children(&mut self, root: &ActorCell) -> Result<(), StartError> {
        let site = self.open_store().await?;
        let under = |path: &str| site.grounds.under(root.clone(), path);
        for child in children().skip(self.running.len()) {
            let cell = match child {
                Child::Log => mailbox::spawn(under("log"), |_| Job(keep(site.clone()).boxed())).cell(),
                Child::Cluster => {
                    mailbox::spawn(under("cluster"), |_| Job(cluster::run(site.clone()).boxed())).cell()
                }
                Child::Directory => {
                    let directory = mailbox::spawn(under("directory"), |_| Directory::new(site.clone()));
                    site.router.set_directory(directory.clone());
                    directory.cell()
                }
                Child::Group(id) => {
                    let place = under(&format!("group/{}", id.index()));
                    mailbox::spawn(place, |own| Job(cluster::pilot(site.clone(), id, own.cell()).boxed()))
                        .cell()
                }
                Child::Sessions => mailbox::spawn(under("sessions"), |_| Job(pending().boxed())).cell(),
                Child::Listener => {
                    let (endpoint, config) = (self.opener.endpoint.clone(), self.config.clone());
                    let sessions = self.running.last().expect("sessions start first").clone();
                    let listener = Listener { site: site.clone(), endpoint, config, sessions };
                    mailbox::spawn(under("listener"), |_| Job(listener.run().boxed())).cell()
                }
            };
            self.running.push(cell);
        }
        Ok(())
    }

    /// Stops the children from this place on, the last first.
    pub(crate) async fn stop_children(&mut self, from: usize) -> Result<(), Error> {
        for child in self.running.drain(from..).rev() {
            child.stop_and_wait(None, None).await.ok();
        }
        match self.site.take_if(|_| from == 0) {
            Some(site) => site.store.close().await,
            None => Ok(()),
        }
    }

    async fn restart(&mut self, root: &ActorCell, mut from: usize, mut cause: String) -> Result<(), Failure> {
        loop {
            // A store that has failed says so again as it closes.
            self.stop_children(from).await.ok();
            let backoff = self.restarts.failed(Instant::now()).ok_or(Failure::Restarts(cause))?;
            sleep(backoff).await;
            let Err(error) = self.start_children(root).await else { return Ok(()) };
            tracing::error!(%error, "the store did not open");
            (from, cause) = (0, error.to_string());
        }
    }
}

/// The log actor's work: upkeep, and forgetting what is too old.
async fn keep(site: Arc<Site>) -> Fault {
    let sweep = async {
        loop {
            sleep(SWEEP_EVERY).await;
            for id in GroupId::all() {
                while site.leads(id) {
                    match site.store.group(id).apply(Command::Sweep(Timestamp::now())).await {
                        Ok(Applied::Swept(true)) | Err(Error::Deposed) => break,
                        swept => swept.map(drop)?,
                    }
                }
            }
        }
    };
    tokio::select! {
        error = site.store.maintain() => error.into(),
        Err::<(), Error>(error) = sweep => error.into(),
    }
}

pub(crate) struct Supervisor;

impl Actor for Supervisor {
    type Msg = std::convert::Infallible;
    type State = Option<Tree>;
    type Arguments = Tree;

    async fn pre_start(&self, myself: ActorRef<Self::Msg>, mut tree: Tree) -> Result<Option<Tree>, Fault> {
        tree.start_children(&myself.get_cell()).await?;
        Ok(Some(tree))
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        tree: &mut Option<Tree>,
    ) -> Result<(), Fault> {
        let (cell, cause) = match event {
            SupervisionEvent::ActorFailed(cell, fault) => (cell, fault.to_string()),
            SupervisionEvent::ActorTerminated(cell, ..) => (cell, "it was killed".into()),
            _ => return Ok(()),
        };
        // Children that the tree stopped itself are no longer listed.
        if let Some(tree) = tree
            && let Some((place, child)) = children()
                .enumerate()
                .zip(&tree.running)
                .find(|(_, running)| **running == cell)
                .map(|(found, _)| found)
        {
            if tree.site.as_ref().is_some_and(|site| site.cluster.is_removed()) {
                tree.failure = Some(Failure::Removed);
                myself.stop(None);
                return Ok(());
            }
            tracing::error!(?child, %cause, "restarting");
            // A shard or the directory may be the first to notice that the store has failed.
            let place =
                if tree.site.as_ref().is_some_and(|site| site.store.has_failed()) { 0 } else { place };
            if let Err(failure) = tree.restart(&myself.get_cell(), place, cause).await {
                tree.failure = Some(failure);
                myself.stop(None);
            }
        }
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<Self::Msg>, tree: &mut Option<Tree>) -> Result<(), Fault> {
        let Some(mut tree) = tree.take() else { return Ok(()) };
        tree.grounds.roster.lines(None).iter().for_each(|line| line.end(Ending::Shutdown, FAREWELL));
        if let Some(site) =
            tree.site.as_ref().filter(|site| tree.failure.is_none() && !site.store.has_failed())
        {
            cluster::hand_over(site).await;
        }
        tree.opener.endpoint.set_server_config(None);
        tree.opener.endpoint.close((Ending::Shutdown as u32).into(), FAREWELL.as_bytes());
        let closed = tree.stop_children(0).await.map_err(Failure::Storage);
        // Long enough to tell the clients that can be reached, and bounded for those that cannot.
        tokio::time::timeout(Duration::from_secs(1), tree.opener.endpoint.wait_idle()).await.ok();
        let (outcome, failure) = (tree.outcome.clone(), tree.failure.take());
        drop(tree);
        outcome.set(failure.map_or(closed, Err)).ok();
        Ok(())
    }
}
