//! One node of a [`Cluster`](crate::Cluster), and all that can befall it.

use std::{net::SocketAddr, sync::Arc};

use quinn::AsyncUdpSocket;
use tempfile::TempDir;
use waypost_actors::{Node, NodeOptions, Recovery, Settings, StartError};
use waypost_client::{Invite, Name};
use waypost_storage::disk::{Access, BLOCK, Disk, MemoryDisk};
use waypost_transport::quic::UdpSocket;

use crate::lent_socket::LentSocket;

/// A node's home, disk and address, which outlast its runs.
pub struct Machine {
    /// The node's name.
    pub name: Name,
    /// The settings of the next start.
    pub settings: Settings,
    /// The disk that it runs on.
    pub disk: MemoryDisk,
    home: TempDir,
    socket: Arc<LentSocket>,
    node: Option<Arc<Node>>,
    /// A node that was killed, and may still hold the home.
    corpse: Option<tokio::task::JoinHandle<()>>,
}

impl Machine {
    pub(crate) fn new(name: Name, socket: UdpSocket, settings: Settings) -> Self {
        crate::show_logs();
        let (home, disk) = (TempDir::new().expect("a temporary directory"), MemoryDisk::default());
        Self { name, settings, disk, home, socket: LentSocket::new(socket), node: None, corpse: None }
    }

    /// The node, which must be running.
    pub fn node(&self) -> &Arc<Node> {
        self.node.as_ref().expect("the node is running")
    }

    /// Whether it was started and not stopped since.
    pub fn is_running(&self) -> bool {
        self.node.is_some()
    }

    /// Its address.
    pub fn address(&self) -> SocketAddr {
        self.socket.local_addr().expect("the socket is bound")
    }

    fn options(&self) -> NodeOptions {
        NodeOptions {
            name: Some(self.name.clone()),
            socket: Some(self.socket.clone()),
            settings: self.settings.clone(),
            disk: Some(Arc::new(self.disk.clone())),
            ..NodeOptions::new(self.home.path())
        }
    }

    async fn boot(&mut self, join: Option<Invite>) -> Result<(), StartError> {
        self.bury().await;
        self.socket = self.socket.pass_on();
        self.node = Some(Node::start(NodeOptions { join, ..self.options() }).await?.into());
        Ok(())
    }

    /// Starts the node with what its home holds.
    pub async fn restart(&mut self) -> Result<(), StartError> {
        self.boot(None).await
    }

    /// Starts the node with an invite.
    pub async fn join(&mut self, invite: Invite) -> Result<(), StartError> {
        self.boot(Some(invite)).await
    }

    /// Makes the stopped node a cluster of one.
    pub async fn recover(&mut self) -> Result<Recovery, StartError> {
        self.bury().await;
        waypost_actors::recover(self.options()).await
    }

    /// Stops the node as SIGTERM would.
    pub async fn stop(&mut self) {
        self.node.take().expect("the node is running").shutdown().await.expect("a clean stop");
    }

    /// Stops the node as SIGKILL would: it says nothing more, and what it wrote stays.
    pub async fn kill(&mut self) {
        self.die(MemoryDisk::lose_process).await;
    }

    /// Stops the node as a power cut would: `seed` decides which unsynced writes survive.
    pub async fn cut_power(&mut self, seed: u64) {
        self.die(|disk| disk.cut_power(seed)).await;
    }

    async fn die(&mut self, survivor: impl FnOnce(&MemoryDisk) -> MemoryDisk) {
        self.socket = self.socket.pass_on();
        self.disk = survivor(&self.disk);
        let node = self.node.take().expect("the node is running");
        self.corpse = Some(tokio::spawn(async move { drop(node.shutdown().await) }));
        tokio::task::yield_now().await;
    }

    /// Waits until a node that was killed has let go of all that it held.
    pub async fn bury(&mut self) {
        if let Some(corpse) = self.corpse.take() {
            corpse.await.expect("stopping does not panic");
        }
    }

    /// Empties the stopped node's disk. Its identity stays.
    pub fn wipe_data(&mut self) {
        self.disk = MemoryDisk::default();
    }

    /// Empties the stopped node's disk and its home.
    pub fn wipe_home(&mut self) {
        (self.home, self.disk) = (TempDir::new().expect("a temporary directory"), MemoryDisk::default());
    }

    /// The files that the stopped node's data is in, each up to its last block that is not empty.
    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        let read = |name: String| {
            let file = self.disk.open(&name, Access::Read).expect("it is listed");
            let mut bytes = vec![0; file.size().expect("it is open") as usize];
            file.read_at(&mut bytes, 0).expect("it is that long");
            let used = bytes
                .iter()
                .rposition(|byte| *byte != 0)
                .map_or(0, |last| (last + 1).next_multiple_of(BLOCK));
            bytes.truncate(used);
            (name, bytes)
        };
        let names = self.disk.list().expect("the disk works").into_iter();
        names.filter(|name| !name.starts_with("spare-") && !name.starts_with("damaged-")).map(read).collect()
    }

    /// Flips the bits of one byte on the stopped node's disk.
    pub fn flip(&self, file: &str, offset: usize) {
        let (file, mut byte) = (self.disk.open(file, Access::Write).expect("the file exists"), [0]);
        let flipped =
            file.read_at(&mut byte, offset as u64).and_then(|()| file.write_at(&[!byte[0]], offset as u64));
        flipped.and_then(|()| file.sync()).expect("the disk works");
    }

    /// Keeps back all that it sends and is sent, until [`Machine::heal`]. To the others it is
    /// suspended; its own timers run on.
    pub fn pause(&self) {
        self.socket.pause();
    }

    pub(crate) fn block(&self, to: SocketAddr) {
        self.socket.block(to);
    }

    /// Ends its pause and its blocks.
    pub fn heal(&self) {
        self.socket.heal();
    }
}
