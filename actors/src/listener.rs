//! Accepts connections, finds out who they are, and starts their sessions.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use quinn::{Connection, Endpoint, Incoming, ServerConfig};
use ractor::ActorCell;
use rustls::pki_types::CertificateDer;
use tokio::{sync::oneshot, time::timeout};
use waypost_transport::{
    Kind, Name,
    ending::{Ending, Hangup},
    frame::{Enrolled, Hello},
    inlet::Arrival,
    quic::{self, Link},
};

use crate::{
    access::check_epoch,
    authority::{RequestedKey, epoch_in, named_in, names_a_node},
    cluster,
    directory::ToDirectory,
    line::RESTARTING,
    mailbox::Fault,
    renewal::Renewal,
    session::{Greeted, Session},
    site::Site,
    supervisor::FAREWELL,
};

/// The most connections that have yet to say who they are. Past half of it, a client must first
/// show that it can be reached at its address.
pub(crate) const MAX_GREETINGS: usize = 2048;
/// As long as a device gives its attempt.
const GREETING_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Listener {
    pub(crate) site: Arc<Site>,
    pub(crate) endpoint: Endpoint,
    pub(crate) config: ServerConfig,
    /// The supervisor of sessions.
    pub(crate) sessions: ActorCell,
}

fn restarting(_: impl Sized) -> Hangup {
    Hangup::restart(RESTARTING)
}

impl Listener {
    pub(crate) async fn run(self) -> Fault {
        let mut greetings = FuturesUnordered::new();
        loop {
            let incoming = tokio::select! {
                Some(()) = greetings.next() => continue,
                incoming = self.endpoint.accept() => incoming,
            };
            let Some(incoming) = incoming else { return "the UDP socket has failed".into() };
            // Clients are turned away once they have said what they are, so that a node still gets in.
            let for_nodes = if self.site.cluster.is_alone() { 0 } else { MAX_GREETINGS };
            if greetings.len() >= MAX_GREETINGS
                || self.endpoint.open_connections() >= self.site.settings().max_connections + for_nodes
            {
                incoming.refuse();
            } else if greetings.len() >= MAX_GREETINGS / 2 && incoming.may_retry() {
                incoming.retry().ok();
            } else {
                greetings.push(self.greet(incoming));
            }
        }
    }

    async fn greet(&self, incoming: Incoming) {
        let remote = incoming.remote_address();
        let mut config = self.config.clone();
        config.transport_config(quic::transport(remote));
        let mut established = None;
        let greeting = async {
            let connection = incoming.accept_with(Arc::new(config))?.await?;
            self.hear(established.insert(connection).clone()).await
        };
        let late =
            |_| Err(Hangup::Local(Ending::Silent, format!("no greeting came within {GREETING_TIME:?}")));
        if let Err(hangup) = timeout(GREETING_TIME, greeting).await.unwrap_or_else(late) {
            established.inspect(|connection| hangup.close(connection));
            match &hangup {
                Hangup::Lost(error) if Ending::Done.caused(error) => {}
                _ => tracing::info!(%remote, reason = %hangup, "turned a connection away"),
            }
        }
    }

    async fn hear(&self, connection: Connection) -> Result<(), Hangup> {
        let chain =
            connection.peer_identity().and_then(|identity| identity.downcast::<Vec<CertificateDer>>().ok());
        let epoch = chain.as_ref().and_then(|chain| epoch_in(chain.first()?)).unwrap_or_default();
        let is_node = chain.as_ref().and_then(|chain| chain.first()).is_some_and(names_a_node);
        let certified = chain.as_ref().and_then(|chain| named_in(chain.first()?));
        let mut link = Link::accept(connection).await?;
        let Arrival { head, permit, .. } = link.control.inlet.next().await?;
        match head {
            Hello::Node(from, to) if is_node => {
                cluster::host(&self.site, self.sessions.clone(), link, from, to).await?
            }
            Hello::Node(..) => return Err(Hangup::denied("only a node may connect as one")),
            _ if self.site.cluster.is_leaving() => {
                return Err(Hangup::Local(Ending::Shutdown, FAREWELL.into()));
            }
            Hello::Join(secret, member) => {
                link.control.outlet.say(&cluster::admit(&self.site, secret, member).await?).await?;
                link.connection.closed().await;
            }
            Hello::Session { incarnation, acting_as } => {
                let certified = certified.ok_or_else(|| Hangup::denied("a session needs a certificate"))?;
                let name = acting_as.unwrap_or_else(|| certified.clone());
                if name != certified && certified != Name::admin() {
                    return Err(Hangup::denied("only the administrator may act as another peer"));
                }
                if name.kind() != Kind::Peer {
                    return Err(Hangup::denied(format!("{name} is not a peer")));
                }
                let (most, nodes) = (self.site.settings().max_connections, self.site.cluster.others().len());
                if self.endpoint.open_connections() > most + 4 * nodes && nodes > 0 {
                    return Err(Hangup::Local(
                        Ending::Stranded,
                        format!("this node has {most} connections, which is the limit"),
                    ));
                }
                let most = self.site.settings().max_connections_per_peer;
                if self.site.grounds.roster.others(&name, incarnation) >= most {
                    let detail = format!("{name} already has {most} connections, which is the limit");
                    return Err(Hangup::restart(detail));
                }
                let revision = self.site.revision();
                let known = self.site.directory().read(|state| state.last_epoch()).map_err(restarting)?;
                let record = self.site.peer(&name).map_err(restarting)?;
                let mut renewal = None;
                if let Some(own) =
                    chain.as_ref().and_then(|chain| chain.first()).filter(|_| certified != Name::admin())
                {
                    check_epoch(&name, record.as_ref().map(|(peer, _)| peer), epoch, known)?;
                    renewal = Some(Renewal::of(own, self.site.settings())?);
                }
                let record = record.ok_or_else(|| match self.site.is_current() {
                    true => Hangup::denied(format!("no peer is named {name}")),
                    false => Hangup::Local(
                        Ending::Stranded,
                        format!("this node has no quorum, and has not heard of {name}"),
                    ),
                })?;
                Session::spawn(
                    &self.site,
                    self.sessions.clone(),
                    Greeted { link, name, incarnation, record, revision, renewal },
                );
            }
            Hello::Enrol { secret, request } => {
                let key = RequestedKey::parse(&request).map_err(Hangup::protocol)?;
                let (reply, invited) = oneshot::channel();
                self.site.router.tell_directory(
                    ToDirectory::Redeem(secret.fingerprint(), key.fingerprint(), reply),
                    permit,
                );
                let name = invited.await.map_err(restarting)?;
                let (name, epoch) = name.ok_or_else(|| {
                    Hangup::denied(
                        "the invite is unknown, has expired or was used or revoked: ask for a new one",
                    )
                })?;
                let authority = &self.site.grounds.authority;
                let certificate = authority
                    .certify(&name, epoch, &key.0, self.site.settings().certificate_lifetime)
                    .map_err(Hangup::protocol)?;
                tracing::info!(peer = %name, "issued a certificate");
                link.control
                    .outlet
                    .say(&Enrolled { name, certificate, authority: authority.certificate.clone() })
                    .await?;
                link.connection.closed().await;
            }
        }
        Ok(())
    }
}
