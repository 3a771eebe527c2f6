//! Finds damaged bodies, and mends them with another node's copy. A body is known by its length and
//! checksum, since its location differs from node to node.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use waypost_transport::{cluster::NodeId, ending::Hangup, outlet::Outlet};

use super::{Core, GroupId, Store, Track, index, network::Call};
use crate::{
    Error,
    log::{Location, Shape, steps},
};

/// How long a read waits for a node that is down and may have the only sound copy.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(500);
const SCRUB_EVERY: Duration = Duration::from_secs(24 * 3600);
const SCRUB_BYTES_PER_SECOND: f64 = (32 << 20) as f64;

impl Core {
    pub(super) fn fit_mender(self: &Arc<Self>) {
        let core = Arc::downgrade(self);
        self.log.set_mender(Box::new(move |damaged| {
            let core = core.upgrade();
            async move { if let Some(core) = core { core.mend(damaged).await } else { HashMap::new() } }
                .boxed()
        }));
    }

    async fn mend(self: Arc<Self>, mut damaged: Vec<Location>) -> HashMap<Location, Bytes> {
        let (mut found, deadline) = (HashMap::new(), Instant::now() + PATIENCE);
        let mut unasked = self.others();
        while !damaged.is_empty() && !unasked.is_empty() && Instant::now() < deadline {
            for node in std::mem::take(&mut unasked) {
                if !damaged.is_empty() && self.fetch(node, &damaged, &mut found).await.is_err() {
                    unasked.push(node);
                }
                damaged.retain(|location| !found.contains_key(location));
            }
            if !damaged.is_empty() && !unasked.is_empty() {
                sleep(RETRY).await;
            }
        }
        if found.is_empty() {
            return found;
        }
        let bodies = found.clone();
        // Under the keeper's lock, no segment is reused meanwhile.
        let written = self.keep(move |keeper, core| {
            keeper.damaged.clear();
            bodies.iter().try_for_each(|(location, body)| core.log.overwrite(*location, body))
        });
        match written.await {
            Ok(()) => {
                tracing::warn!(bodies = found.len(), "mended damaged bodies with another node's copies")
            }
            Err(error) => tracing::error!(%error, "cannot write back another node's copy of a damaged body"),
        }
        found
    }

    async fn fetch(
        &self,
        node: NodeId,
        wanted: &[Location],
        found: &mut HashMap<Location, Bytes>,
    ) -> Result<(), Hangup> {
        for wanted in wanted.chunks(1024) {
            let call = Call::Bodies(wanted.iter().map(|location| location.shape()).collect());
            let mut channel = self.call(node, Track::Bulk, &call).await?;
            for location in wanted {
                let body = channel.inlet.next::<()>().await?.payload;
                found.extend(location.shape().fits(&body).then_some((*location, body)));
            }
        }
        Ok(())
    }

    /// Sends each body that this node has, and an empty frame for each other.
    pub(super) async fn donate(
        self: &Arc<Self>,
        outlet: &mut Outlet,
        wanted: Vec<Shape>,
    ) -> Result<(), Hangup> {
        if wanted.is_empty() {
            return Ok(());
        }
        let places = self.find(wanted.iter().copied().collect()).await.map_err(Hangup::restart)?;
        for shape in wanted {
            let (log, places) = (self.log.clone(), places.get(&shape).cloned().unwrap_or_default());
            let read = crate::blocking(move || {
                let mut sound = HashSet::new();
                for place in places {
                    sound.extend(log.read_blocking(&[place])?.into_iter().flatten());
                }
                Ok(sound)
            });
            let sound = read.await.map_err(Hangup::restart)?;
            // Two bodies can share a checksum. Then neither is known to be the one.
            let body = sound.iter().next().filter(|_| sound.len() == 1).cloned();
            outlet.push(&(), body.unwrap_or_default(), None);
            outlet.flushed().await?;
        }
        Ok(())
    }

    async fn find(
        self: &Arc<Self>,
        wanted: HashSet<Shape>,
    ) -> Result<HashMap<Shape, HashSet<Location>>, Error> {
        self.keep(move |keeper, core| {
            let mut places: HashMap<_, HashSet<_>> = HashMap::new();
            let mut note = |body: Location| {
                if wanted.contains(&body.shape()) {
                    places.entry(body.shape()).or_default().insert(body);
                }
            };
            // What the latest checkpoint lacks is in the entries, which are purged only after one.
            for id in GroupId::all() {
                core.replica(id).entries.lock().bodies().for_each(|(_, body)| note(body));
                keeper.index.visit_bodies(id, |_, bodies| bodies.into_iter().for_each(&mut note))?;
            }
            Ok(places)
        })
        .await
    }
}

impl Store {
    /// Mends what recovery found damaged, and then reads every live body once a day, so that damage
    /// is found while other copies are sound.
    pub(super) async fn scrub(&self) -> Result<Infallible, Error> {
        self.mend_entries().await?;
        loop {
            for id in GroupId::all().filter(|_| !self.core.others().is_empty()) {
                self.scrub_group(id).await?;
            }
            sleep(SCRUB_EVERY).await;
        }
    }

    /// An entry that may be uncommitted cannot be passed on without its bodies, so until they are
    /// mended the node votes in that group and does not stand for election.
    async fn mend_entries(&self) -> Result<(), Error> {
        let flawed = |id| &self.core.replica(id).flawed;
        while GroupId::all().any(|id| !flawed(id).lock().is_empty()) {
            for id in GroupId::all() {
                let mut left = flawed(id).lock().clone();
                let read = self.core.log.read(left.iter().map(|(_, body)| *body).collect()).await?;
                let (mut read, held): (_, HashSet<_>) =
                    (read.iter(), self.core.replica(id).entries.lock().bodies().collect());
                left.retain(|flaw| {
                    read.next().is_some_and(Result::is_err)
                        && held.contains(flaw)
                        && !self.core.has_applied(id, flaw.0)
                });
                self.group(id).raft().runtime_config().elect(left.is_empty());
                *flawed(id).lock() = left;
            }
            sleep(RETRY).await;
        }
        Ok(())
    }

    async fn scrub_group(&self, id: GroupId) -> Result<(), Error> {
        let mut after = None;
        loop {
            let chunk = self.core.keep(move |keeper, _| index::chunk(keeper.index.tree(id), after.as_ref()));
            let (mut rows, bodies) = chunk.await?;
            let Some((last, _)) = rows.pop() else { return Ok(()) };
            after = Some(last);
            for some in steps(&bodies) {
                self.core.log.read(some.to_vec()).await?;
                let bytes: f64 = some.iter().map(|body| f64::from(body.len)).sum();
                sleep(Duration::from_secs_f64(bytes / SCRUB_BYTES_PER_SECOND)).await;
            }
        }
    }
}
