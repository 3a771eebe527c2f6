//! A node as a child process, with a home that is removed after it.

use std::{
    collections::HashMap,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;
use tokio::{process::Command, time::sleep};
use waypost::bench::{Measurement, Workload, measure_queue, measure_relay};
use waypost_client::{Client, Credentials, Name, Options, Profile, Role};

use crate::{
    PATIENCE,
    rig::Rig,
    server::{Server, free_address},
    web,
};

const HOME: &str = "home";
/// The allocator takes several seconds to give memory back.
const QUIET: Duration = Duration::from_secs(12);

pub(crate) struct Node {
    pub(crate) server: Server,
    pub(crate) admin: Client,
    /// Its gateway.
    pub(crate) url: String,
    /// From its start until it was ready.
    pub(crate) started_in: Duration,
    rig: Rig,
    data: TempDir,
}

impl Node {
    pub(crate) async fn start(rig: &Rig) -> Result<Self> {
        Self::start_in(rig.clone(), rig.data()?).await
    }

    async fn start_in(rig: Rig, data: TempDir) -> Result<Self> {
        let (http, home, start) = (free_address()?, data.path().join(HOME), Instant::now());
        let serve = command(&rig, &home, &format!("serve --listen 127.0.0.1:0 --http {http}"));
        let server = Server::start(serve, data.path(), |line| line.starts_with("ready")).await?;
        let (started_in, admin) = (start.elapsed(), connect(&home, None).await?);
        Ok(Self { server, admin, url: format!("http://{http}"), started_in, rig, data })
    }

    /// Sends SIGKILL, drops the node's files from the kernel's cache, and starts it again.
    pub(crate) async fn restart_cold(self) -> Result<Self> {
        let Self { server, admin, rig, data, .. } = self;
        admin.close().await?;
        server.stop().await?;
        for path in files(&data.path().join(HOME)) {
            let file = File::open(path)?;
            // Only clean pages are dropped.
            file.sync_data()?;
            fadvise(file, 0, None, Advice::DontNeed)?;
        }
        Self::start_in(rig, data).await
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.data.path().join(HOME)
    }

    /// `waypost` with these words, as the administrator.
    pub(crate) fn command(&self, words: &str) -> Command {
        command(&self.rig, &self.home(), words)
    }

    /// Runs such a command to its end, and returns how long that took.
    pub(crate) async fn time(&self, words: &str) -> Result<Duration> {
        let (mut command, start) = (self.command(words), Instant::now());
        let output = command.output().await?;
        ensure!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(start.elapsed())
    }

    pub(crate) async fn add(&self, name: &str, profile: Profile) -> Result<Name> {
        let name = name.parse()?;
        self.admin.add_peers(std::slice::from_ref(&name), profile, Role::Member).await?;
        Ok(name)
    }

    /// Adds the services that [`numbered`] names.
    pub(crate) async fn add_many(&self, prefix: &str, count: usize) -> Result<Vec<Name>> {
        let names = numbered(prefix, count)?;
        self.admin.add_peers(&names, Profile::Service, Role::Member).await?;
        Ok(names)
    }

    pub(crate) async fn connect(&self, name: &Name) -> Result<Client> {
        connect(&self.home(), Some(name.clone())).await
    }

    /// Adds a service, and connects as it.
    pub(crate) async fn service(&self, name: &str) -> Result<Client> {
        self.connect(&self.add(name, Profile::Service).await?).await
    }

    pub(crate) async fn measure(&self, workload: Workload) -> Result<Measurement> {
        let credentials = Credentials::load(self.home())?;
        let measured = match workload.crew {
            Some(crew) => measure_queue(workload, crew, credentials).await,
            None => measure_relay(workload, credentials, Options::default()).await,
        };
        measured.with_context(|| self.server.last_words())
    }

    /// The present values of metrics without labels.
    pub(crate) async fn metrics<const N: usize>(&self, names: [&str; N]) -> Result<[u64; N]> {
        let text = web::client()?.get(format!("{}/metrics", self.url)).send().await?.text().await?;
        let all: HashMap<_, _> =
            text.lines().filter_map(|line| line.strip_prefix("waypost_")?.split_once(' ')).collect();
        let mut values = [0; N];
        for (value, name) in values.iter_mut().zip(names) {
            *value =
                all.get(name).with_context(|| format!("there is no metric {name}"))?.parse::<f64>()? as u64;
        }
        Ok(values)
    }

    /// Waits until a metric has fallen to `most`.
    pub(crate) async fn await_metric(&self, name: &str, most: u64) -> Result<()> {
        let start = Instant::now();
        while let [value] = self.metrics([name]).await?
            && value > most
        {
            ensure!(start.elapsed() < PATIENCE, "{name} stays at {value}, and should fall to {most}");
            sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    }

    /// Waits until it has done its upkeep, and has stopped giving memory and disk back.
    pub(crate) async fn await_quiet(&self) -> Result<()> {
        let (process, start) = (self.server.process()?, Instant::now());
        loop {
            let (cpu, memory, disk) = (process.cpu()?, process.memory()?, self.disk_use());
            sleep(QUIET).await;
            let has_shrunk = process.memory()? + ByteSize::mib(1) < memory || self.disk_use() < disk;
            if !has_shrunk && process.cpu()? - cpu < QUIET / 20 {
                return Ok(());
            }
            ensure!(start.elapsed() < PATIENCE, "the node does not come to rest");
        }
    }

    /// A file that goes while it is being counted takes no space.
    pub(crate) fn disk_use(&self) -> ByteSize {
        ByteSize(files(&self.home()).iter().flat_map(fs::metadata).map(|file| file.blocks() * 512).sum())
    }
}

fn command(rig: &Rig, home: &Path, words: &str) -> Command {
    let mut command = Command::new(&rig.waypost);
    // A cleared environment holds no WAYPOST_* setting.
    command.env_clear().env("WAYPOST_HOME", home).args(words.split_whitespace());
    command.current_dir(home.with_file_name(".")).kill_on_drop(true);
    command
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_file() { vec![path] } else { files(&path) }).collect()
}

/// `PREFIX-0` and so on.
pub(crate) fn numbered(prefix: &str, count: usize) -> Result<Vec<Name>> {
    (0..count).map(|number| Ok(format!("{prefix}-{number}").parse()?)).collect()
}

pub(crate) async fn connect(home: &Path, acting_as: Option<Name>) -> Result<Client> {
    Ok(Client::connect_with(Credentials::load(home)?, Options { acting_as, ..Options::default() }).await?)
}
