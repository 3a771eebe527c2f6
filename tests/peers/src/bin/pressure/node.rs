//! A node as a child process, with a home that is removed after it.

use std::{
    collections::VecDeque,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use tempfile::TempDir;
use tokio::process::Command;
use waypost::bench::{Measurement, Workload, measure_relay};
use waypost_client::{Client, Credentials, Name, Options, Pending, Profile, Role};

use crate::{Args, server::Server};

const HOME: &str = "home";

pub(crate) struct Node {
    pub(crate) server: Server,
    data: TempDir,
}

impl Node {
    pub(crate) async fn start(args: &Args) -> Result<Self> {
        let dir = args.dir.as_deref().or(args.waypost.parent()).context("the binary is in no folder")?;
        let data = tempfile::Builder::new().prefix("pressure-data-").tempdir_in(dir);
        let data = data.with_context(|| format!("cannot keep data in {}", dir.display()))?;
        // So that this run does not pay for freeing the last one's files.
        rustix::fs::syncfs(fs::File::open(dir)?)?;
        Self::start_in(args, data).await
    }

    pub(crate) async fn start_in(args: &Args, data: TempDir) -> Result<Self> {
        let mut command = Command::new(&args.waypost);
        // A cleared environment holds no WAYPOST_* setting.
        command.env_clear().args(["serve", "--listen", "127.0.0.1:0", "--home", HOME]);
        Ok(Self {
            server: Server::start(command, data.path(), |line| line.starts_with("ready")).await?,
            data,
        })
    }

    /// Sends SIGKILL, and keeps the data.
    pub(crate) async fn kill(self) -> Result<TempDir> {
        self.server.stop().await?;
        Ok(self.data)
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.data.path().join(HOME)
    }

    /// Adds services, and returns the administrator's client.
    pub(crate) async fn add(&self, peers: &[Name]) -> Result<Client> {
        let admin = connect(&self.home(), None).await?;
        admin.add_peers(peers, Profile::Service, Role::Member).await?;
        Ok(admin)
    }

    pub(crate) async fn measure(&self, workload: Workload) -> Result<Measurement> {
        let measured = measure_relay(workload, Credentials::load(self.home())?, Options::default()).await;
        measured.with_context(|| self.server.last_words())
    }

    pub(crate) fn disk_use(&self) -> ByteSize {
        ByteSize(allocated(&self.home()))
    }
}

/// A file that goes while it is being counted takes no space.
fn allocated(path: &Path) -> u64 {
    let within = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| allocated(&entry.path()));
    fs::metadata(path).map_or(0, |metadata| metadata.blocks() * 512) + within.sum::<u64>()
}

pub(crate) async fn connect(home: &Path, acting_as: Option<Name>) -> Result<Client> {
    Ok(Client::connect_with(Credentials::load(home)?, Options { acting_as, ..Options::default() }).await?)
}

/// Stores `count` messages of `size` bytes.
pub(crate) async fn fill(from: &Client, to: &Name, count: u64, size: usize) -> Result<()> {
    let (body, mut unconfirmed) = (vec![0x55; size], VecDeque::<Pending>::new());
    for _ in 0..count {
        unconfirmed.push_back(from.send(to, &body).await);
        while let Some(outcome) = unconfirmed.front().and_then(Pending::outcome) {
            outcome.into_result()?;
            unconfirmed.pop_front();
        }
    }
    for pending in unconfirmed {
        pending.await.into_result()?;
    }
    Ok(())
}
