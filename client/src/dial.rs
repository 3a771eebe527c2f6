//! One attempt to reach a relay.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use quinn::{
    ClientConfig, Connection, ConnectionError, Endpoint, TransportErrorCode, crypto::rustls::QuicClientConfig,
};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use waypost_transport::{
    ending::{Ending, Hangup},
    frame::Hello,
    quic::{self, Link, UdpSocket},
    secret::Fingerprint,
    tls::RELAY_NAME,
};

use crate::{Error, relays::Relays};

/// How long an attempt may take until a relay has said otherwise.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The head start that each address has on the next.
const STAGGER: Duration = Duration::from_millis(250);

/// A client's UDP sockets, one for each IP version, bound when first needed. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Network(Arc<Mutex<[Option<Endpoint>; 2]>>);

impl Network {
    /// Sends everything through `socket`, which may be a simulation.
    pub fn with_socket(socket: UdpSocket) -> io::Result<Self> {
        let endpoint = quic::endpoint(socket, Fingerprint(rand::random()))?;
        Ok(Self(Arc::new(Mutex::new([Some(endpoint.clone()), Some(endpoint)]))))
    }

    fn endpoint_for(&self, remote: SocketAddr) -> io::Result<Endpoint> {
        let slot = &mut self.0.lock()[usize::from(remote.is_ipv6())];
        if let Some(endpoint) = slot {
            return Ok(endpoint.clone());
        }
        let any = if remote.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let socket = quic::bind(SocketAddr::new(any, 0))?;
        Ok(slot.insert(quic::endpoint(socket, Fingerprint(rand::random()))?).clone())
    }
}

/// Knows where a relay is and how to greet it.
pub(crate) struct Dialer {
    pub(crate) network: Network,
    pub(crate) relays: Relays,
    pub(crate) tls: Mutex<Arc<QuicClientConfig>>,
    pub(crate) hello: Hello,
}

/// A relay's answer to a greeting.
pub(crate) struct Greeted<A> {
    pub(crate) link: Link,
    pub(crate) answer: A,
    /// The address, as it was dialled.
    pub(crate) relay: String,
}

/// How long a node may be silent before another is tried.
pub(crate) fn patience(connection: &Connection) -> Duration {
    (4 * connection.rtt()).max(Duration::from_millis(500))
}

impl Dialer {
    /// Greets the first address that completes a handshake, and returns its answer.
    pub(crate) async fn dial<A: DeserializeOwned>(&self, limit: Duration) -> Result<Greeted<A>, Error> {
        self.dial_among(self.relays.all(), limit).await
    }

    pub(crate) async fn dial_among<A: DeserializeOwned>(
        &self,
        mut relays: Vec<String>,
        limit: Duration,
    ) -> Result<Greeted<A>, Error> {
        let (mut failure, tried) = (None, relays.join(", "));
        let attempt = async {
            loop {
                let (relay, connection) = self.race(&relays, &mut failure).await?;
                let (patience, has_others) = (8 * patience(&connection), relays.len() > 1);
                let greeted = tokio::select! {
                    greeted = self.greet(connection) => greeted,
                    () = sleep(patience), if has_others => Err(Hangup::restart(format!("{relay} does not answer"))),
                };
                match greeted {
                    Ok((link, answer)) => return Some(Ok(Greeted { link, answer, relay })),
                    // A reset that follows the relay's refusal closely wipes out its reason.
                    Err(reset @ Hangup::Lost(ConnectionError::Reset)) => failure = Some(reset.into()),
                    Err(hangup) => match hangup.into() {
                        // One that is stopping or cut off says nothing of the others.
                        error @ Error::Link(_) if has_others => {
                            relays.retain(|other| *other != relay);
                            self.relays.demote(&relay);
                            failure = Some(error);
                        }
                        error => return Some(Err(error)),
                    },
                }
            }
        };
        match timeout(limit, attempt).await {
            Ok(Some(greeted)) => greeted,
            _ => Err(failure.unwrap_or(Error::Unreachable { relays: tried, waited: limit })),
        }
    }

    /// An address that says what is wrong explains more than a silent one, so `failure` keeps it.
    async fn race(&self, relays: &[String], failure: &mut Option<Error>) -> Option<(String, Connection)> {
        let (mut untried, mut attempts) = (relays.iter(), FuturesUnordered::new());
        loop {
            attempts.extend(untried.next().map(|relay| async move { (relay, self.reach(relay).await) }));
            tokio::select! {
                attempt = attempts.next() => match attempt? {
                    (relay, Ok(connection)) => return Some((relay.clone(), connection)),
                    (_, Err(error)) => *failure = Some(error),
                },
                () = sleep(STAGGER), if untried.len() > 0 => {}
            }
        }
    }

    async fn reach(&self, relay: &str) -> Result<Connection, Error> {
        let unusable = |error: &dyn std::error::Error| Error::Link(format!("{relay:?}: {error}"));
        let addresses = tokio::net::lookup_host(relay).await.map_err(|error| unusable(&error))?;
        let handshake = |address| {
            Box::pin(async move {
                let endpoint = self.network.endpoint_for(address).map_err(|error| unusable(&error))?;
                let mut config = ClientConfig::new(self.tls.lock().clone());
                config.transport_config(quic::transport(address));
                let connecting =
                    endpoint.connect_with(config, address, RELAY_NAME).map_err(|error| unusable(&error))?;
                connecting.await.map_err(|error| Error::from(Hangup::Lost(error)))
            })
        };
        let mut handshakes: FuturesUnordered<_> = addresses.map(handshake).collect();
        let mut outcome = Err(Error::Link(format!("{relay:?} has no address")));
        while outcome.is_err()
            && let Some(next) = handshakes.next().await
        {
            outcome = next;
        }
        outcome
    }

    async fn greet<A: DeserializeOwned>(&self, connection: Connection) -> Result<(Link, A), Hangup> {
        let mut link = Link::open(connection).await?;
        link.control.outlet.say(&self.hello).await?;
        let answer = link.control.inlet.next().await?.head;
        Ok((link, answer))
    }
}

impl From<Hangup> for Error {
    fn from(hangup: Hangup) -> Self {
        // TLS alerts, from RFC 8446 section 6.
        let is_alert =
            |code, alerts: &[u8]| alerts.iter().any(|&alert| code == TransportErrorCode::crypto(alert));
        let code = match &hangup {
            Hangup::Lost(error) if Ending::Denied.caused(error) => {
                return Self::AccessDenied(hangup.to_string());
            }
            Hangup::Lost(ConnectionError::ConnectionClosed(close)) => close.error_code,
            Hangup::Lost(ConnectionError::TransportError(error)) => error.code,
            _ => TransportErrorCode::NO_ERROR,
        };
        if is_alert(code, &[120]) {
            Self::NoCommonVersion
        } else if is_alert(code, &[42, 43, 44, 45, 46, 48, 51]) {
            Self::Untrusted(hangup.to_string())
        } else {
            Self::Link(hangup.to_string())
        }
    }
}

/// Closes a connection and lets its task send the packet that says so, which a process about to
/// exit would otherwise never send. QUIC's own drain would add 100 ms to every command.
pub(crate) async fn hang_up(connection: &Connection) {
    // quinn holds a close back with whatever frames are pending, so those go first.
    tokio::task::yield_now().await;
    let sent = || connection.stats().udp_tx.datagrams;
    let before = sent();
    Ending::Done.close(connection, "the client is done");
    tokio::task::yield_now().await;
    if sent() == before {
        sleep(Duration::from_millis(2)).await;
    }
}
