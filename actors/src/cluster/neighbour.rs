//! This node's connections to another: dialled, watched by its pulse, and dialled again.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, select_ok, try_join},
};
use quinn::{ClientConfig, Connection, Endpoint, crypto::rustls::QuicClientConfig};
use tokio::time::{sleep, timeout};
use waypost_storage::store::{Network, Track};
use waypost_transport::{
    cluster::{Member, NodeId},
    ending::{Ending, Hangup},
    frame::Hello,
    quic::{self, Channel, Link},
    tls::RELAY_NAME,
};

use super::{Cluster, Guest, Opening, pulse::Pulse};
use crate::site::Site;

/// Closed on drop, so that all that was under way to a node fails together.
#[derive(Debug)]
pub(super) struct Connections {
    control: Connection,
    bulk: Connection,
}

impl Drop for Connections {
    fn drop(&mut self) {
        for connection in [&self.control, &self.bulk] {
            Ending::Restart.close(connection, "the node will dial again");
        }
    }
}

/// Says `hello` to whichever of a node's addresses answers first.
pub(super) async fn dial(
    endpoint: &Endpoint,
    tls: &Arc<QuicClientConfig>,
    addresses: &[String],
    patience: std::time::Duration,
    hello: &Hello,
) -> Result<Link, Hangup> {
    let handshake = |address| {
        let mut config = ClientConfig::new(tls.clone());
        config.transport_config(quic::between_nodes(address, patience));
        let connecting = endpoint.connect_with(config, address, RELAY_NAME);
        async move { Ok::<_, Hangup>(connecting.map_err(Hangup::restart)?.await?) }.boxed()
    };
    let nowhere = || async { Err(Hangup::restart("there is no address to dial")) }.boxed();
    let resolved = addresses.iter().map(|address| {
        let found = tokio::net::lookup_host(address)
            .map_err(move |error| Hangup::restart(format!("{address}: {error}")));
        let first = move |found| select_ok(std::iter::once(nowhere()).chain(Iterator::map(found, handshake)));
        found.and_then(first).map_ok(|(connection, _)| connection).boxed()
    });
    let (connection, _) = select_ok(std::iter::once(nowhere()).chain(resolved)).await?;
    let mut link = Link::open(connection).await?;
    link.control.outlet.say(hello).await?;
    Ok(link)
}

fn down() -> Hangup {
    Hangup::restart("the node is down")
}

impl Cluster {
    fn connection(&self, to: NodeId, track: Track) -> Result<Connection, Hangup> {
        let picture = self.picture();
        let (connections, _) =
            picture.others.get(&to).and_then(|other| other.contact.as_ref()).ok_or_else(down)?;
        Ok(if track == Track::Control { &connections.control } else { &connections.bulk }.clone())
    }

    pub(crate) fn open(
        &self,
        to: NodeId,
        track: Track,
        opening: Opening,
    ) -> impl Future<Output = Result<Channel, Hangup>> + use<> {
        let connection = self.connection(to, track);
        async move {
            let mut channel = Channel::open(&connection?).await?;
            channel.outlet.push(&opening, Default::default(), None);
            Ok(channel)
        }
    }

    /// Opens the streams of a guest session. Either both are announced or neither is.
    pub(crate) fn open_guest(&self, to: NodeId, guest: Guest) -> BoxFuture<'static, Result<Link, Hangup>> {
        let connection = self.connection(to, Track::Bulk);
        Box::pin(async move {
            let connection = connection?;
            let (mut data, mut control) =
                (Channel::open(&connection).await?, Channel::open(&connection).await?);
            let pair = rand::random();
            data.outlet.push(&Opening::GuestData(pair), Default::default(), None);
            control.outlet.push(&Opening::Guest(pair, guest), Default::default(), None);
            Ok(Link::shared(connection, data, control))
        })
    }

    async fn connect(&self, member: &Member, answered: &AtomicBool) -> Result<Connection, Hangup> {
        let hello = Hello::Node(self.own.clone(), member.id);
        let mut link = dial(&self.endpoint, &self.tls, &member.addresses, self.timeout, &hello).await?;
        answered.store(true, Relaxed);
        link.control.inlet.next::<()>().await?;
        Ok(link.connection)
    }
}

impl Network for Cluster {
    fn others(&self) -> Vec<NodeId> {
        self.picture().others.keys().copied().collect()
    }

    fn open(&self, to: NodeId, track: Track) -> BoxFuture<'static, Result<Channel, Hangup>> {
        Cluster::open(self, to, track, Opening::Store).boxed()
    }
}

/// Marks a node down when its visit ends, however that does.
struct Visit<'a>(&'a Cluster, NodeId);

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.0.change(|picture| {
            picture.others.get_mut(&self.1).into_iter().for_each(|other| other.contact = None)
        });
    }
}

/// Keeps in touch with a node until it is no longer a member.
pub(super) async fn tend(site: Arc<Site>, id: NodeId) -> NodeId {
    let cluster = &*site.cluster;
    let known = || cluster.picture().others.get(&id).map(|other| (other.member.clone(), other.knocks));
    while let Some((member, knocks)) = known() {
        let (mut was_up, answered) = (false, AtomicBool::new(false));
        // A node that has just dialled this one is back, and need not wait out an attempt that has backed off.
        let knocked = async {
            sleep(cluster.timeout / 2).await;
            let is_cause = |other: &super::Neighbour| !answered.load(Relaxed) && other.knocks > knocks;
            cluster.until(|picture| picture.others.get(&id).is_none_or(is_cause)).await
        };
        let hangup = tokio::select! {
            Err(hangup) = visit(&site, &member, &answered, &mut was_up) => hangup,
            () = knocked => continue,
        };
        if matches!(&hangup, Hangup::Lost(error) if Ending::Denied.caused(error)) {
            cluster.change(|picture| picture.is_removed = true);
        } else if was_up {
            tracing::warn!(node = %member.name, reason = %hangup, "a node is down");
        } else {
            tracing::debug!(node = %member.name, reason = %hangup, "a node cannot be reached");
        }
        sleep(cluster.timeout / 12).await;
    }
    id
}

async fn visit(
    site: &Site,
    member: &Member,
    answered: &AtomicBool,
    was_up: &mut bool,
) -> Result<Infallible, Hangup> {
    let cluster = &*site.cluster;
    let silent = |_| Hangup::restart("it does not answer");
    let both = try_join(cluster.connect(member, answered), cluster.connect(member, answered));
    let (control, bulk) = timeout(4 * cluster.timeout, both).await.map_err(silent)??;
    let mut connections = Some(Connections { control: control.clone(), bulk: bulk.clone() });
    let mut pulses = Channel::open(&control).await?;
    pulses.outlet.say(&Opening::Pulses).await?;
    let _visit = Visit(cluster, member.id);
    loop {
        let mut pulse: Pulse = tokio::select! {
            biased;
            arrival = timeout(cluster.timeout * 3 / 2, pulses.inlet.next()) => arrival.map_err(silent)??.head,
            error = bulk.closed() => return Err(error.into()),
        };
        pulse.heard_at = site.store.log().appended_bytes();
        if !std::mem::replace(was_up, true) {
            tracing::info!(node = %member.name, "a node is up");
        }
        cluster.picture.send_if_modified(|picture| {
            let Some(other) = picture.others.get_mut(&member.id) else { return false };
            let is_news = other.contact.as_ref().is_none_or(|(_, earlier)| pulse.is_news_after(earlier));
            other.contact =
                connections.take().or(other.contact.take().map(|(kept, _)| kept)).zip(Some(pulse));
            is_news | picture.find_leaders()
        });
    }
}
