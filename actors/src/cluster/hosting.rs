//! A connection that another node dialled: each stream on it says what it is for.

use std::{
    collections::HashMap,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, future::BoxFuture};
use quinn::Connection;
use ractor::ActorCell;
use serde::{Deserialize, Serialize};
use tokio::{task::JoinSet, time::Instant};
use waypost_transport::{
    Name,
    access::Epoch,
    budget::Permit,
    cluster::{Member, NodeId},
    ending::{Ending, Hangup},
    frame::Incarnation,
    quic::{Channel, Link},
};

use crate::{
    errand,
    line::RESTARTING,
    mailbox::{self, Behavior, Fault, Next},
    session::{Greeted, Session},
    site::Site,
};

/// Streams for all but guests. QUIC keeps a record for each that is allowed, so the limit grows with use.
const STREAMS: usize = 1024;

/// A client whose session is on the node that asks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Guest {
    pub(crate) name: Name,
    pub(crate) incarnation: Incarnation,
    pub(crate) epoch: Epoch,
}

/// The first frame of a stream between nodes.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Opening {
    Pulses,
    Store,
    Errand,
    /// A guest's control stream. The number pairs it with its data stream.
    Guest(u64, Guest),
    GuestData(u64),
}

/// Serves a connection whose certificate is a node's.
pub(crate) async fn host(
    site: &Arc<Site>,
    parent: ActorCell,
    mut link: Link,
    from: Member,
    to: NodeId,
) -> Result<(), Hangup> {
    let cluster = &site.cluster;
    if cluster.picture().retired.contains(&from.id) {
        return Err(removed());
    }
    if to != cluster.own.id {
        return Err(Hangup::restart("another node listens at this address"));
    }
    cluster.change(|picture| {
        cluster.note(picture, &from);
        picture.others.get_mut(&from.id).into_iter().for_each(|other| other.knocks += 1);
    });
    link.connection.set_max_concurrent_bi_streams((STREAMS as u32).into());
    // Each stream has its own window. A shared one would let a stopped reader hold up replication.
    link.connection.set_receive_window(quinn::VarInt::MAX);
    link.control.outlet.say(&()).await?;
    let serving = serve(site.clone(), parent.clone(), link.connection.clone(), from.id).boxed();
    mailbox::spawn(site.grounds.under(parent, format!("node/{}", from.name)), |_| {
        Host(link.connection, serving)
    });
    Ok(())
}

fn removed() -> Hangup {
    Hangup::denied("the node was removed from the cluster")
}

struct Host(Connection, BoxFuture<'static, Result<Hangup, Fault>>);

impl Behavior for Host {
    type Message = std::convert::Infallible;

    fn handle(&mut self, _: Instant, message: Self::Message, _: Permit) -> Result<(), Fault> {
        match message {}
    }

    fn advance(&mut self, cx: &mut Context, _: Instant) -> Result<Next, Fault> {
        let Poll::Ready(hangup) = self.1.poll_unpin(cx)? else { return Ok(Next::Wait(None)) };
        hangup.close(&self.0);
        self.1 = std::future::pending().boxed();
        Ok(Next::Stop)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        Ending::Restart.close(&self.0, RESTARTING);
    }
}

/// One of a guest's two streams: the control stream, if it names the guest.
type Half = (u64, Option<Guest>, Channel);

async fn serve(
    site: Arc<Site>,
    parent: ActorCell,
    connection: Connection,
    from: NodeId,
) -> Result<Hangup, Fault> {
    let (mut streams, mut halves, mut allowed) = (JoinSet::new(), HashMap::new(), STREAMS);
    let mut retired = std::pin::pin!(site.cluster.until(|picture| picture.retired.contains(&from)));
    loop {
        let half: Option<Half> = tokio::select! {
            () = &mut retired => return Ok(removed()),
            Some(done) = streams.join_next() => Result::unwrap_or(done?, None),
            channel = Channel::accept(&connection) => {
                match channel {
                    Ok(channel) => streams.spawn(stream(site.clone(), channel)),
                    Err(hangup) => return Ok(hangup),
                };
                continue;
            }
        };
        let Some((pair, guest, channel)) = half else { continue };
        let (guest, data, control) = match (guest, halves.remove(&pair)) {
            (Some(guest), Some((_, data))) => (guest, data, channel),
            (None, Some((Some(guest), control))) => (guest, channel, control),
            (guest, _) => {
                // A stream that was reset before it was read leaves its other half behind.
                halves.retain(|_, (_, half): &mut (_, Channel)| !half.outlet.is_stopped());
                halves.insert(pair, (guest, channel));
                continue;
            }
        };
        allowed = (allowed + 2).min(STREAMS + 2 * site.settings().max_connections);
        connection.set_max_concurrent_bi_streams(u32::try_from(allowed).unwrap_or(u32::MAX).into());
        let Guest { name, incarnation, epoch } = guest;
        let (revision, link) = (site.revision(), Link::shared(connection.clone(), data, control));
        // Dropping the streams has the client try again, by when both nodes' directories agree.
        if let Some(record) = site.peer(&name)?.filter(|(peer, _)| peer.epoch == epoch) {
            Session::spawn(
                &site,
                parent.clone(),
                Greeted { link, name, incarnation, record, revision, renewal: None },
            );
        }
    }
}

async fn stream(site: Arc<Site>, mut channel: Channel) -> Result<Option<Half>, Hangup> {
    match channel.inlet.next().await?.head {
        Opening::Guest(pair, guest) => return Ok(Some((pair, Some(guest), channel))),
        Opening::GuestData(pair) => return Ok(Some((pair, None, channel))),
        Opening::Store => site.store.answer(channel).await?,
        Opening::Errand => errand::serve(&site, channel).await?,
        Opening::Pulses => {
            let mut pulses = site.cluster.pulse.subscribe();
            // The one at hand may be from when this node was alone, and kept no pulse.
            site.cluster.change(|_| {});
            while pulses.changed().await.is_ok() {
                let pulse = pulses.borrow_and_update().clone();
                channel.outlet.say(&pulse).await?;
            }
        }
    }
    Ok(None)
}
