//! A node in a temporary directory, with the homes of its peers beside it.

use std::{
    net::UdpSocket,
    path::{Path, PathBuf},
};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Ended, Run, Running, waypost};

pub(crate) struct Relay {
    node: Option<Running>,
    dir: TempDir,
    pub(crate) address: String,
}

impl Relay {
    /// Not yet started.
    pub(crate) fn new() -> Self {
        Self { node: None, dir: TempDir::new().unwrap(), address: "127.0.0.1:0".into() }
    }

    /// Running, with the services alice and bob.
    pub(crate) fn with_peers() -> Self {
        let mut relay = Self::new();
        relay.start();
        relay.admin("peer add alice bob --into").arg(relay.dir()).ok();
        relay
    }

    pub(crate) fn start(&mut self) {
        self.start_as(self.serve());
    }

    pub(crate) fn serve(&self) -> Run {
        self.admin("serve --tethered --listen").arg(&self.address)
    }

    pub(crate) fn start_as(&mut self, serve: Run) {
        let mut node = serve.spawn();
        let ready = node.line();
        let Some(address) = ready.strip_prefix("ready ") else { panic!("{ready}{}", node.wait().stderr) };
        (self.address, self.node) = (address.into(), Some(node));
    }

    pub(crate) fn stop(&mut self, signal: Signal) -> Ended {
        let node = self.node.take().unwrap();
        node.signal(signal);
        node.wait()
    }

    /// Waits for the node to stop by itself.
    pub(crate) fn ended(&mut self) -> Ended {
        let mut node = self.node.take().unwrap();
        node.exited();
        node.wait()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        self.node.as_ref().unwrap().signal(signal);
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub(crate) fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// A command in the home called `home`.
    pub(crate) fn run(&self, home: &str, line: &str) -> Run {
        waypost(&self.path(home), line)
    }

    pub(crate) fn admin(&self, line: &str) -> Run {
        self.run("node", line)
    }

    pub(crate) fn info(&self, peer: &str) -> Value {
        self.admin("peer info --json").arg(peer).ok().object()
    }

    /// Takes what is in bob's outbox.
    pub(crate) fn drain(&self) -> String {
        self.run("bob", "recv --wait 0s").ok().text()
    }

    /// A `recv` for bob that is known to hold the outbox.
    pub(crate) fn receiver(&self, flags: &str) -> Running {
        let mut recv = self.run("bob", &format!("recv {flags}")).spawn();
        let send = self.run("alice", "send bob ping --wait-ack").spawn();
        assert_eq!(recv.line(), "ping");
        send.wait().ok();
        recv
    }
}

/// An address where nothing answers, for as long as the socket is kept.
pub(crate) fn silent_address() -> (UdpSocket, String) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

/// A line for each number.
pub(crate) fn numbered(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("line {number} of the naïve text\n")).collect()
}

/// Every file and directory under `dir`.
pub(crate) fn tree(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.extend(paths.clone().iter().filter(|path| path.is_dir()).flat_map(|path| tree(path)));
    paths.sort();
    paths
}
