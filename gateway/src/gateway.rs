//! Starting and stopping the gateway.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use axum::{Router, middleware};
use axum_server::{
    Handle,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use rustix::process::{Resource, getrlimit};
use tokio::{sync::SetOnce, time::timeout};
use tokio_util::sync::CancellationToken;
use waypost_actors::{GatewaySettings, InvalidSetting, Node};
use waypost_transport::{Load, budget::Budget};

use crate::{
    CertificateError, CertificateFiles, api,
    certificate::LiveCertificate,
    connection::Acceptor,
    guard::{self, Guard},
    mcp,
    problem::Problem,
    sessions::Sessions,
};

/// How long a connection may take over a request's head, or idle between requests.
const HEAD_TIME: Duration = Duration::from_secs(75);
/// How long a shutdown gives answers to leave.
const DRAIN_TIME: Duration = Duration::from_secs(3);
/// File descriptors that connections leave to the store.
const SPARE_FILES: u64 = 256;

/// How to start a gateway.
#[derive(Debug, Clone)]
pub struct GatewayOptions {
    /// The TCP address to listen on: `127.0.0.1:7461`.
    pub listen: SocketAddr,
    /// What to serve TLS with.
    pub certificate: Option<CertificateFiles>,
    /// Whether a proxy in front of it ends TLS.
    pub behind_proxy: bool,
    /// Its limits.
    pub settings: GatewaySettings,
}

impl Default for GatewayOptions {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7461).into(),
            certificate: None,
            behind_proxy: false,
            settings: GatewaySettings::default(),
        }
    }
}

impl GatewayOptions {
    /// Finds what would stop a start, apart from a port that is taken.
    pub fn check(&self) -> Result<(), StartError> {
        self.settings.check()?;
        match &self.certificate {
            Some(files) => Ok(files.check()?),
            None if self.behind_proxy || self.listen.ip().to_canonical().is_loopback() => Ok(()),
            None => Err(StartError::PlainText(self.listen)),
        }
    }
}

/// Why a gateway did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting breaks its rule.
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    /// Tokens would cross a network unencrypted.
    #[error(
        "HTTP on {0} would carry tokens in plain text off loopback: give --http-cert and --http-key, or \
         --behind-proxy if a proxy ends TLS"
    )]
    PlainText(SocketAddr),
    /// The certificate or its key is unusable.
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    /// The address cannot be bound.
    #[error("cannot listen for HTTP on TCP {0}: {1}; name another address with --http")]
    Listen(SocketAddr, io::Error),
}

/// What a gateway holds now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Usage {
    /// TCP connections.
    pub connections: u64,
    /// Peers with a session.
    pub sessions: usize,
    /// Requests, tool calls and streams in progress.
    pub requests: usize,
    /// Request bodies in memory.
    pub inbound: Load,
    /// Responses and events that are owed or not yet written.
    pub outbound: Load,
}

/// What every request can reach.
pub(crate) struct Shared {
    pub(crate) node: Arc<Node>,
    pub(crate) settings: GatewaySettings,
    pub(crate) behind_proxy: bool,
    pub(crate) sessions: Sessions,
    pub(crate) inbound: Budget,
    pub(crate) outbound: Budget,
    pub(crate) stopping: CancellationToken,
}

/// A running gateway. Dropping it stops it in the background.
pub struct Gateway {
    shared: Arc<Shared>,
    address: SocketAddr,
    is_tls: bool,
    connections: Budget,
    handle: Handle<SocketAddr>,
    stopped: Arc<SetOnce<()>>,
}

impl Gateway {
    /// Serves `node` over HTTP, on the current runtime.
    pub fn start(node: Arc<Node>, options: GatewayOptions) -> Result<Self, StartError> {
        options.check()?;
        let GatewayOptions { listen, certificate, behind_proxy, settings } = options;
        let certificate = certificate.map(LiveCertificate::load).transpose()?;
        let is_tls = certificate.is_some();
        let unbound = |error| StartError::Listen(listen, error);
        let listener = TcpListener::bind(listen).map_err(unbound)?;
        // The standard backlog of 128 would turn away a crowd that reconnects at once.
        socket2::SockRef::from(&listener).listen(4096).map_err(unbound)?;
        let address = listener.local_addr().map_err(unbound)?;

        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = files.saturating_sub(SPARE_FILES).max(files / 2).min(settings.max_connections as u64);
        let connections = Budget::new(Load::new(most, u64::MAX));
        let acceptor = Acceptor { connections: connections.clone(), stall: settings.stall };
        let guard = Arc::new(Guard::new(&settings, is_tls || behind_proxy));
        let pool = || Budget::new(Load::new(u64::MAX, settings.memory.0 / 2));
        let (inbound, outbound, stopping) = (pool(), pool(), CancellationToken::new());
        let sessions = Sessions::new(&settings);
        let shared = Arc::new(Shared { node, settings, behind_proxy, sessions, inbound, outbound, stopping });
        let service = Router::new()
            .merge(api::routes())
            .merge(mcp::routes())
            .fallback(async || Problem::no_such_path())
            .method_not_allowed_fallback(async || Problem::no_such_method())
            .layer(middleware::from_fn_with_state(guard, guard::check))
            .with_state(shared.clone())
            .into_make_service();

        // HTTP/1 only: there, a flush of the socket tells that an event was written out.
        let handle = Handle::new();
        let mut server =
            axum_server::from_tcp(listener).map_err(unbound)?.http1_only().handle(handle.clone());
        server.http_builder().http1().header_read_timeout(HEAD_TIME).max_buf_size(128 << 10);
        let stopped = Arc::new(SetOnce::new());
        let ended = stopped.clone();
        tokio::spawn(async move {
            let served = match certificate {
                None => server.acceptor(acceptor).serve(service).await,
                Some(certificate) => {
                    let tls = RustlsAcceptor::new(RustlsConfig::from_config(certificate.server_config()));
                    tokio::select! {
                        served = server.acceptor(tls.acceptor(acceptor)).serve(service) => served,
                        never = certificate.warn_of_expiry() => match never {},
                    }
                }
            };
            if let Err(error) = served {
                tracing::error!(%error, "the HTTP gateway has stopped");
            }
            ended.set(()).ok();
        });
        Ok(Self { shared, address, is_tls, connections, handle, stopped })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// That address, with its scheme.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.is_tls { "https" } else { "http" }, self.address)
    }

    /// What it holds now.
    pub fn usage(&self) -> Usage {
        let (sessions, requests) = self.shared.sessions.count();
        let (inbound, outbound) = (self.shared.inbound.used(), self.shared.outbound.used());
        Usage { connections: self.connections.used().count, sessions, requests, inbound, outbound }
    }

    /// Answers what is parked, lets answers leave, and closes every session.
    pub async fn shutdown(&self) {
        self.begin_stopping();
        self.stopped.wait().await;
        timeout(DRAIN_TIME, self.shared.sessions.close()).await.ok();
    }

    fn begin_stopping(&self) {
        self.shared.stopping.cancel();
        self.handle.graceful_shutdown(Some(DRAIN_TIME));
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.begin_stopping();
    }
}

impl std::fmt::Debug for Gateway {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Gateway({})", self.url())
    }
}
