//! Starting and stopping a node.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use quinn::ServerConfig;
use ractor::{Actor, ActorCell};
use tokio::sync::SetOnce;
use waypost_storage::{
    disk::{Disk, RealDisk},
    log::{LogOptions, Progress},
    store::StoreOptions,
};
use waypost_transport::{
    Name,
    credentials::{Credentials, CredentialsError},
    quic::{self, UdpSocket},
    secret::Fingerprint,
    tls,
};

use crate::{
    ActorHandle, Bearer, InvalidSetting, Settings, TokenError, Usage,
    authority::Authority,
    home::{Home, Identity},
    listener::MAX_GREETINGS,
    site::{Grounds, Pools},
    supervisor::{Supervisor, Tree},
};

/// How to start a node.
#[derive(Debug, Clone)]
pub struct NodeOptions {
    /// Where it keeps its identity and data. The first start makes it.
    pub home: PathBuf,
    /// The UDP address to listen on: `127.0.0.1:7460`.
    pub listen: SocketAddr,
    /// The addresses that invites carry, as `host` or `host:port`. By default the one it listens on.
    pub advertise: Vec<String>,
    /// Its name, which it remembers from its first start.
    pub name: Option<Name>,
    /// Its limits.
    pub settings: Settings,
    /// Tells how far recovery has come.
    pub progress: Progress,
    /// A socket to use in place of `listen`, which may be a simulation.
    pub socket: Option<UdpSocket>,
    /// A disk to use in place of the home's data directory, which may be a simulation.
    pub disk: Option<Arc<dyn Disk>>,
}

impl NodeOptions {
    /// The defaults.
    pub fn new(home: impl Into<PathBuf>) -> Self {
        Self {
            home: home.into(),
            listen: (Ipv4Addr::LOCALHOST, 7460).into(),
            advertise: Vec::new(),
            name: None,
            settings: Settings::default(),
            progress: Progress::default(),
            socket: None,
            disk: None,
        }
    }

    /// Checks what can be checked without the home or the network.
    pub fn check(&self) -> Result<(), StartError> {
        self.settings.check()?;
        // Port 0 stands for one that is yet to be picked.
        let port = self.listen.port().max((!self.advertise.is_empty()).into());
        advertised(SocketAddr::new(self.listen.ip(), port), self.advertise.clone()).map(drop)
    }
}

/// Why a node did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting breaks its rule.
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    /// Another node runs on this home.
    #[error("another node is already running on the home {}", .0.display())]
    HomeInUse(PathBuf),
    /// The home belongs to a peer.
    #[error("{} holds a peer's credentials, which a node would replace: give the node a home of its own", .0.display())]
    PeerHome(PathBuf),
    /// A file of the home is unusable.
    #[error("cannot use {}: {}", .0.display(), .1)]
    Home(PathBuf, io::Error),
    /// The home belongs to a node of another name.
    #[error("this home belongs to the node {0}, and a node keeps its name")]
    Renamed(Name),
    /// The address cannot be bound.
    #[error("cannot listen on UDP {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// Invites would carry an address that nobody can dial.
    #[error("{0} is a wildcard, which peers cannot dial: say where they can with --advertise")]
    Wildcard(SocketAddr),
    /// An advertised address is malformed.
    #[error("cannot advertise {0:?}: give a host or host:port that peers can dial")]
    Advertise(String),
    /// The stored data cannot be opened.
    #[error(transparent)]
    Storage(#[from] waypost_storage::Error),
    /// The administrator's credentials cannot be written.
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    /// The name is a channel's or a queue's.
    #[error("a node takes a plain name: {0}")]
    Name(#[from] waypost_transport::name::InvalidName),
}

/// Why a node stopped badly.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// Its actors kept failing.
    #[error("the node gave up after ten restarts within a minute; the last cause: {0}")]
    Restarts(String),
    /// Its storage did not close cleanly. The next start recovers it.
    #[error(transparent)]
    Storage(waypost_storage::Error),
}

/// A running node. Dropping it stops it in the background.
pub struct Node {
    root: ActorCell,
    grounds: Arc<Grounds>,
    outcome: Arc<SetOnce<Result<(), Failure>>>,
    name: Name,
    address: SocketAddr,
    admin: Credentials,
}

impl Node {
    /// Recovers what the home holds, and returns once the node takes messages.
    pub async fn start(options: NodeOptions) -> Result<Self, StartError> {
        let NodeOptions { home, listen, advertise, name, settings, progress, socket, disk } = options;
        settings.check()?;
        name.iter().try_for_each(|name| Name::peer(name.as_str()).map(drop))?;
        // Nothing is made or changed until the home and the port are known to be free.
        let home = Home(home);
        let early_lock = home.0.exists().then(|| home.lock()).transpose()?;
        let unbound = |error| StartError::Listen(listen, error);
        let socket = socket.map_or_else(|| quic::bind(listen), Ok).map_err(unbound)?;
        let address = socket.local_addr().map_err(unbound)?;
        let advertised = advertised(address, advertise)?;
        let lock = early_lock.map_or_else(|| home.lock(), Ok)?;

        let unsound = |error: &dyn std::error::Error| {
            StartError::Home(home.identity_file(), io::Error::other(error.to_string()))
        };
        let mut identity = match home.identity()? {
            Some(known) if name.as_ref().is_some_and(|name| *name != known.name) => {
                return Err(StartError::Renamed(known.name));
            }
            Some(known) => known,
            None => Identity::create(name).map_err(|error| unsound(&error))?,
        };
        let authority = Authority::load(&identity.authority).map_err(|error| unsound(&error))?;
        let crypto = tls::server(&authority.certificate, &identity.node.certificate, &identity.node.key);
        let mut config = ServerConfig::with_crypto(Arc::new(crypto.map_err(|error| unsound(&error))?));
        config.max_incoming(MAX_GREETINGS).incoming_buffer_size(16 << 10);
        let endpoint =
            quic::endpoint(socket, Fingerprint::of(identity.node.key.0.as_bytes())).map_err(unbound)?;
        endpoint.set_server_config(Some(config.clone()));
        if !identity.has_data {
            home.save(&identity)?;
        }

        let log = LogOptions {
            segment_bytes: settings.segment_bytes(),
            cache_bytes: settings.memory.0 / 8,
            create: !identity.has_data,
            progress,
        };
        let store = StoreOptions {
            disk: disk.unwrap_or_else(|| Arc::new(RealDisk(home.data()))),
            index_dir: home.data().join("index"),
            node_id: identity.id.into(),
            log,
            checkpoint_bytes: settings.checkpoint.0,
            index_cache_bytes: settings.index_cache.0,
        };
        let admin = Credentials {
            name: Name::admin(),
            relays: vec![reachable(address).to_string()],
            authority: authority.certificate.clone(),
            certificate: identity.administrator.certificate.clone(),
            key: identity.administrator.key.clone(),
        };
        let (pools, census, roster) = (Pools::new(&settings), Default::default(), Default::default());
        let grounds = Arc::new(Grounds {
            name: identity.name.clone(),
            settings,
            authority,
            advertised,
            census,
            roster,
            pools,
            gate: Default::default(),
        });
        let mut tree = Tree::new(grounds.clone(), store, endpoint, config, lock);
        let prepared = async {
            tree.open_store().await?;
            if !std::mem::replace(&mut identity.has_data, true) {
                home.save(&identity)?;
            }
            // Not rewritten needlessly: the disk may be full.
            if Credentials::load(&home.0).ok().as_ref() != Some(&admin) {
                admin.save(&home.0)?;
            }
            Ok(())
        };
        if let Err(error) = prepared.await {
            tree.stop_children(0).await.ok();
            return Err(error);
        }
        let outcome = tree.outcome.clone();
        let (root, _) =
            Actor::spawn(None, Supervisor, tree).await.expect("with the store open, starting cannot fail");
        Ok(Self { root: root.get_cell(), grounds, outcome, name: identity.name, address, admin })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The administrator's credentials, which are also in its home.
    pub fn admin(&self) -> &Credentials {
        &self.admin
    }

    /// Finds the peer that a bearer token is for. It reads only the node's own copy of the directory.
    pub fn authenticate(&self, token: &str) -> Result<Bearer, TokenError> {
        self.grounds.gate.admit(token)
    }

    /// The actors under its root, by path.
    pub fn actors(&self) -> Vec<ActorHandle> {
        self.grounds.census.actors()
    }

    /// Whether it takes messages for every outbox.
    pub fn is_ready(&self) -> bool {
        !self.outcome.initialized()
    }

    /// Its metrics, as OpenMetrics text for Prometheus.
    pub fn metrics(&self) -> String {
        self.grounds.census.observer().metrics()
    }

    /// What its budgets hold now.
    pub fn usage(&self) -> Usage {
        self.grounds.pools.usage()
    }

    /// Returns if the node stops by itself.
    pub async fn failed(&self) -> Failure {
        match self.outcome.wait().await {
            Err(failure) => failure.clone(),
            Ok(()) => std::future::pending().await,
        }
    }

    /// Closes every connection and then the store. Clients resend what was unanswered.
    pub async fn shutdown(&self) -> Result<(), Failure> {
        self.root.stop(None);
        self.outcome.wait().await.clone()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.root.stop(None);
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Node({} at {})", self.name, self.address)
    }
}

/// Where a program on the same machine reaches a socket that is bound to `address`.
fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

fn advertised(bound: SocketAddr, given: Vec<String>) -> Result<Vec<String>, StartError> {
    if given.is_empty() {
        return if bound.ip().is_unspecified() {
            Err(StartError::Wildcard(bound))
        } else {
            Ok(vec![bound.to_string()])
        };
    }
    let complete = |text: &str| {
        if let Ok(address) =
            text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, bound.port())))
        {
            return (!address.ip().is_unspecified() && address.port() != 0).then(|| address.to_string());
        }
        let (host, port) =
            text.split_once(':').map_or((text, Some(bound.port())), |(host, port)| (host, port.parse().ok()));
        rustls::pki_types::DnsName::try_from(host)
            .ok()
            .and(port.filter(|port| *port != 0))
            .map(|port| format!("{host}:{port}"))
    };
    given.into_iter().map(|text| complete(&text).ok_or(StartError::Advertise(text))).collect()
}
