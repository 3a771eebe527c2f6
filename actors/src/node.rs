//! Starting and stopping a node.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use quinn::ServerConfig;
use ractor::{Actor, ActorCell};
use tokio::sync::SetOnce;
use waypost_storage::{disk::Disk, log::Progress};
use waypost_transport::{
    Name,
    cluster::{Joined, Member},
    credentials::{Credentials, CredentialsError},
    invite::Invite,
    quic::{self, UdpSocket},
    secret::Fingerprint,
    tls,
};

use crate::{
    ActorHandle, Bearer, InvalidSetting, Settings, TokenError, Usage,
    addresses::{advertised, reachable},
    authority::{Authority, Certified},
    cluster,
    home::{Home, Identity, Newcomer},
    listener::MAX_GREETINGS,
    opener::Opener,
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
    /// An invite to the cluster that it joins at its first start. Without one it founds its own.
    pub join: Option<Invite>,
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
            join: None,
            settings: Settings::default(),
            progress: Progress::default(),
            socket: None,
            disk: None,
        }
    }

    /// Whether a node has been made in its home.
    pub fn has_node(&self) -> bool {
        Home(self.home.clone()).identity_file().exists()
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
    /// The cluster did not take the node.
    #[error("cannot join the cluster: {0}")]
    Join(String),
    /// The home belongs to a node of another cluster than the invite's.
    #[error("{} belongs to a node of another cluster than the invite's: give the new node an empty home", .0.display())]
    OtherCluster(PathBuf),
    /// There is nothing to recover.
    #[error("no node has run on the home {}", .0.display())]
    NoNode(PathBuf),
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
    /// It is no longer a member.
    #[error("this node was removed from its cluster: to add it again, join with an empty home")]
    Removed,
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
    /// Recovers what the home holds, and returns once the node takes messages. A member of a cluster
    /// returns after a few seconds even without a majority, which may be waiting for it.
    pub async fn start(options: NodeOptions) -> Result<Self, StartError> {
        let NodeOptions { listen, name, settings, .. } = options.clone();
        settings.check()?;
        name.iter().try_for_each(|name| Name::peer(name.as_str()).map(drop))?;
        // Nothing is made or changed until the home and the port are known to be free.
        let home = Home(options.home.clone());
        let early_lock = home.0.exists().then(|| home.lock()).transpose()?;
        let unbound = |error| StartError::Listen(listen, error);
        let socket = options.socket.clone().map_or_else(|| quic::bind(listen), Ok).map_err(unbound)?;
        let address = socket.local_addr().map_err(unbound)?;
        let advertised = advertised(address, options.advertise.clone())?;
        let lock = early_lock.map_or_else(|| home.lock(), Ok)?;

        let unsound = |error: &dyn std::error::Error| {
            StartError::Home(home.identity_file(), io::Error::other(error.to_string()))
        };
        let known = home.identity()?;
        let seed = known.as_ref().map_or_else(|| Fingerprint(rand::random()), |known| known.seed);
        let endpoint = quic::endpoint(socket, seed).map_err(unbound)?;
        let is_joining = known.is_none() && options.join.is_some();
        let identity = match (known, &options.join) {
            (Some(known), _) if name.as_ref().is_some_and(|name| *name != known.name) => {
                return Err(StartError::Renamed(known.name));
            }
            (Some(known), _) => known,
            (None, None) if !home.others()?.is_empty() => {
                return Err(StartError::Join(
                    "an earlier attempt was cut short: give the same invite again".into(),
                ));
            }
            (None, None) => {
                Identity::create(Newcomer::new(name), None, seed).map_err(|error| unsound(&error))?
            }
            (None, Some(invite)) => {
                let newcomer = home.newcomer(name)?;
                let own =
                    Member { id: newcomer.id, name: newcomer.name.clone(), addresses: advertised.clone() };
                let Joined { authority, key, members } = cluster::join(&endpoint, invite, own).await?;
                home.save_others(&members)?;
                let authority = Certified { certificate: authority, key };
                Identity::create(newcomer, Some(authority), seed).map_err(|error| unsound(&error))?
            }
        };
        let authority = Authority::load(&identity.authority).map_err(|error| unsound(&error))?;
        if options.join.as_ref().is_some_and(|invite| invite.authority != authority.fingerprint()) {
            return Err(StartError::OtherCluster(home.0));
        }
        let crypto = tls::server(&authority.certificate, &identity.node.certificate, &identity.node.key);
        let mut config = ServerConfig::with_crypto(Arc::new(crypto.map_err(|error| unsound(&error))?));
        config.max_incoming(MAX_GREETINGS).incoming_buffer_size(16 << 10);
        let as_node = identity.credentials(identity.name.clone(), &identity.node, Vec::new());
        let tls = Arc::new(tls::client(&as_node, tls::VERSIONS).map_err(|error| unsound(&error))?);
        endpoint.set_server_config(Some(config.clone()));

        let admin = identity.credentials(
            Name::admin(),
            &identity.administrator,
            vec![reachable(address).to_string()],
        );
        let (name, store) = (identity.name.clone(), home.store_options(&identity, &options));
        let grounds = Arc::new(Grounds {
            name: name.clone(),
            pools: Pools::new(&settings),
            settings,
            authority,
            home: home.clone(),
            census: Default::default(),
            roster: Default::default(),
            gate: Default::default(),
        });
        let opener = Opener { identity, advertised, store, endpoint, tls };
        let mut tree = Tree::new(grounds.clone(), opener, config, lock);
        let prepared = async {
            let site = tree.open_store().await?;
            // Not rewritten needlessly: the disk may be full.
            if Credentials::load(&home.0).ok().map(|saved| Credentials { home: None, ..saved }).as_ref()
                != Some(&admin)
            {
                admin.save(&home.0)?;
            }
            Ok(site)
        };
        let site = match prepared.await {
            Ok(site) => site,
            Err(error) => {
                tree.stop_children(0).await.ok();
                return Err(error);
            }
        };
        let outcome = tree.outcome.clone();
        let (root, _) =
            Actor::spawn(None, Supervisor, tree).await.expect("with the store open, starting cannot fail");
        let node = Self { root: root.get_cell(), grounds, outcome, name, address, admin };
        let patience = site.cluster.timeout * if is_joining || site.cluster.is_alone() { 50 } else { 4 };
        tokio::select! {
            () = site.until(|| site.is_ready()) => {}
            () = tokio::time::sleep(patience) => tracing::warn!("a majority of the cluster is not up yet"),
            _ = node.outcome.wait() => {}
        }
        Ok(node)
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
        self.grounds.gate.site().is_some_and(|site| site.is_ready())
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

    /// Hands over what it leads, closes every connection and then the store. Clients resend what was unanswered.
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
