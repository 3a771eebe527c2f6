//! A node in a temporary home, with its administrator connected.

use std::{net::SocketAddr, sync::Arc};

use quinn::AsyncUdpSocket;
use tempfile::TempDir;
use waypost_actors::{Node, NodeOptions, Settings, Size, StartError};
use waypost_client::{Client, Credentials, Name, Options, Profile, Role, enrol};
use waypost_storage::disk::MemoryDisk;
use waypost_transport::quic::{self, UdpSocket};

use crate::lent_socket::LentSocket;

/// Parses a name.
pub fn name(text: &str) -> Name {
    text.parse().expect("a valid name")
}

/// Small segments, so that little traffic spans checkpoints and segment reuse.
pub fn small_settings() -> Settings {
    Settings {
        segment: Size(256 << 10),
        checkpoint: Size(512 << 10),
        min_free: Size(1 << 20),
        ..Settings::default()
    }
}

/// A relay on a disk in memory. It keeps its address across restarts.
pub struct Relay {
    node: Option<Arc<Node>>,
    socket: Arc<LentSocket>,
    home: TempDir,
    /// The settings of the next start.
    pub settings: Settings,
    /// The disk that it runs on.
    pub disk: MemoryDisk,
    /// The administrator's client.
    pub admin: Client,
    /// The options that clients get.
    pub options: Options,
}

impl Relay {
    /// Starts one with [`small_settings`] on loopback.
    pub async fn start() -> Self {
        Self::start_with(small_settings()).await
    }

    /// Starts one on loopback.
    pub async fn start_with(settings: Settings) -> Self {
        let socket = quic::bind(([127, 0, 0, 1], 0).into()).expect("a free port");
        Self::start_on(socket, settings, Options::default()).await
    }

    /// Starts one on `socket`. The administrator and [`Relay::peer`] use `options`.
    pub async fn start_on(socket: UdpSocket, settings: Settings, options: Options) -> Self {
        crate::show_logs();
        let (home, disk) = (TempDir::new().expect("a temporary directory"), MemoryDisk::default());
        let socket = LentSocket::new(socket);
        let node = boot(&home, &socket, &settings, &disk).await.expect("the node starts");
        let admin = Client::connect_with(node.admin().clone(), options.clone())
            .await
            .expect("the administrator connects");
        Self { node: Some(node.into()), socket, home, settings, disk, admin, options }
    }

    /// The node, which must be running.
    pub fn node(&self) -> &Arc<Node> {
        self.node.as_ref().expect("the node is running")
    }

    /// Its address.
    pub fn address(&self) -> SocketAddr {
        self.socket.local_addr().expect("the socket is bound")
    }

    /// Adds a peer and returns its credentials.
    pub async fn add(&self, peer: &str, profile: Profile, role: Role) -> Credentials {
        self.admin.add_peers(&[name(peer)], profile, role).await.expect("the peer is new");
        self.enrol(peer).await
    }

    /// New credentials for a peer that exists.
    pub async fn enrol(&self, peer: &str) -> Credentials {
        let invite = self.admin.invite(&name(peer)).await.expect("the peer exists");
        enrol(&invite, &self.options).await.expect("the invite is good")
    }

    /// Connects with the relay's client options.
    pub async fn connect(&self, credentials: &Credentials) -> Client {
        Client::connect_with(credentials.clone(), self.options.clone()).await.expect("the peer connects")
    }

    /// Adds a service and connects as it.
    pub async fn peer(&self, peer: &str) -> Client {
        self.connect(&self.add(peer, Profile::Service, Role::Member).await).await
    }

    /// Stops the node cleanly.
    pub async fn stop(&mut self) {
        self.node.take().expect("the node is running").shutdown().await.expect("a clean stop");
    }

    /// Stops the node as a power cut would: `seed` decides which unsynced writes survive.
    pub async fn cut_power(&mut self, seed: u64) {
        self.disk = self.disk.cut_power(seed);
        let stopped = self.node.take().expect("the node is running").shutdown().await;
        assert!(stopped.is_err(), "a node without a disk cannot stop cleanly");
    }

    /// Starts the node again.
    pub async fn restart(&mut self) -> Result<(), StartError> {
        self.socket = self.socket.pass_on();
        self.node = Some(boot(&self.home, &self.socket, &self.settings, &self.disk).await?.into());
        Ok(())
    }
}

async fn boot(
    home: &TempDir,
    socket: &Arc<LentSocket>,
    settings: &Settings,
    disk: &MemoryDisk,
) -> Result<Node, StartError> {
    let (socket, settings) = (Some(socket.clone() as UdpSocket), settings.clone());
    Node::start(NodeOptions {
        socket,
        settings,
        disk: Some(Arc::new(disk.clone())),
        ..NodeOptions::new(home.path())
    })
    .await
}
