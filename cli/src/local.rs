//! A cluster of `waypost serve` processes on this machine, for the demo, tests and benchmarks.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use waypost_client::{Client, ClusterStatus, Credentials, Invite};

/// Far beyond what a loaded machine needs.
const PATIENCE: Duration = Duration::from_secs(60);

/// One node. It keeps its home and its address from start to start, and ends when this is dropped.
#[derive(Debug)]
pub struct NodeProcess {
    /// Its name.
    pub name: String,
    /// Its home.
    pub home: PathBuf,
    /// Where it listens. A port of 0 is picked at the first start.
    pub address: String,
    /// The `waypost` program, after any words that launch it.
    pub program: Vec<OsString>,
    /// Its variables. It gets none of this process's, which are for another node.
    pub variables: Vec<(String, String)>,
    child: Option<Child>,
}

impl NodeProcess {
    /// A node that is yet to start, on a free port of loopback.
    pub fn new(program: &Path, dir: &Path, name: &str) -> Self {
        let log = std::env::var("WAYPOST_LOG").unwrap_or("error,openraft=off".into());
        Self {
            name: name.into(),
            home: dir.join(name),
            address: "127.0.0.1:0".into(),
            program: vec![program.into()],
            variables: vec![("WAYPOST_LOG".into(), log)],
            child: None,
        }
    }

    /// Starts it, and waits until it is ready.
    pub async fn start(&mut self, join: Option<&Invite>) -> Result<()> {
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]).args(["serve", "--tethered", "--listen", &self.address]);
        command.args(["--name", &self.name, "--home"]).arg(&self.home);
        command
            .env_clear()
            .envs(self.variables.clone())
            .envs(join.map(|invite| ("WAYPOST_JOIN", invite.to_string())));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let child = self.child.insert(command.spawn().context("cannot start a node")?);
        let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let ready = lines.next_line().await?.unwrap_or_default();
        let address = ready.strip_prefix("ready ").and_then(|words| words.split(' ').next());
        self.address = address.with_context(|| format!("{} did not start", self.name))?.into();
        Ok(())
    }

    /// Its process, while it runs.
    pub fn id(&self) -> Option<u32> {
        self.child.as_ref()?.id()
    }

    /// Sends it a signal, if it runs.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.id().and_then(|id| Pid::from_raw(id as i32));
        Ok(pid.map_or(Ok(()), |pid| kill_process(pid, signal))?)
    }

    /// Ends it with SIGKILL.
    pub async fn kill(&mut self) -> Result<()> {
        self.end(Signal::KILL).await
    }

    /// Ends it with SIGTERM.
    pub async fn stop(&mut self) -> Result<()> {
        self.end(Signal::TERM).await
    }

    async fn end(&mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        if let Some(child) = &mut self.child {
            // Waiting would close its input, which stops it too.
            let _tether = child.stdin.take();
            child.wait().await?;
        }
        self.child = None;
        Ok(())
    }
}

/// Nodes that make up one cluster.
#[derive(Debug, Default)]
pub struct Processes {
    /// In the order that they were added in.
    pub nodes: Vec<NodeProcess>,
}

impl Processes {
    /// Starts `count` nodes named `n1` and so on, with homes under `dir`, and waits until they are healthy.
    pub async fn start(program: &Path, dir: &Path, count: usize) -> Result<Self> {
        let mut cluster = Self::default();
        for number in 1..=count {
            cluster.add(NodeProcess::new(program, dir, &format!("n{number}"))).await?;
        }
        cluster.settled().await?;
        Ok(cluster)
    }

    /// Starts a node, which joins the others if there are any.
    pub async fn add(&mut self, mut node: NodeProcess) -> Result<()> {
        let mut invite = None;
        if !self.nodes.is_empty() {
            let admin = self.admin().await?;
            invite = Some(admin.invite_node().await?);
            admin.close().await?;
        }
        node.start(invite.as_ref()).await?;
        self.nodes.push(node);
        Ok(())
    }

    /// The administrator's credentials, from the first node that runs.
    pub fn credentials(&self) -> Result<Credentials> {
        let running = self.nodes.iter().find(|node| node.id().is_some()).context("no node is running")?;
        Ok(Credentials::load(&running.home)?)
    }

    /// Connects as the administrator.
    pub async fn admin(&self) -> Result<Client> {
        Ok(Client::connect(self.credentials()?).await?)
    }

    /// Waits until the cluster is healthy, and its leaders are spread.
    pub async fn settled(&self) -> Result<ClusterStatus> {
        let admin = self.admin().await?;
        let status = settled(&admin).await;
        admin.close().await?;
        status
    }

    /// Ends every node with SIGKILL.
    pub async fn kill(&mut self) -> Result<()> {
        futures_util::future::try_join_all(self.nodes.iter_mut().map(NodeProcess::kill)).await.map(drop)
    }
}

/// Waits until the cluster that `admin` is connected to is healthy, and its leaders are spread.
pub async fn settled(admin: &Client) -> Result<ClusterStatus> {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        let status = admin.cluster().await?;
        let voters = status.nodes.iter().filter(|node| node.voter_of > 0);
        let leads = || voters.clone().map(|node| node.leads);
        if status.healthy && leads().max() <= leads().min().map(|fewest| fewest + 1) {
            return Ok(status);
        }
        if tokio::time::Instant::now() >= deadline {
            bail!("the cluster did not settle within {PATIENCE:?}: {status:?}");
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
