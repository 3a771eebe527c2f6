//! A server as a child process.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::process::{Child, Command};

use crate::process::Process;

const START_TIMEOUT: Duration = Duration::from_secs(300);

/// It is killed when dropped.
pub(crate) struct Server {
    child: Child,
    output: PathBuf,
}

impl Server {
    /// Runs `command` in the folder `data`, and waits for it to print a line that `is_ready`.
    pub(crate) async fn start(mut command: Command, data: &Path, is_ready: fn(&str) -> bool) -> Result<Self> {
        let program = command.as_std().get_program().display().to_string();
        let output = data.join("output");
        let file = File::create(&output)?;
        command.current_dir(data).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let child = command.kill_on_drop(true).spawn();
        let child = child.with_context(|| format!("cannot start {program}: tests/peers/run provides it"))?;
        let mut server = Self { child, output };
        let deadline = Instant::now() + START_TIMEOUT;
        while !fs::read_to_string(&server.output)?.lines().any(is_ready) {
            let starting = server.child.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(starting, "{program} did not start; {}", server.last_words());
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(server)
    }

    /// The end of its output, to explain a failure.
    pub(crate) fn last_words(&self) -> String {
        let output = fs::read_to_string(&self.output).unwrap_or_default();
        let lines: Vec<_> = output.lines().collect();
        format!("the server's output ends:\n{}", lines[lines.len().saturating_sub(10)..].join("\n"))
    }

    pub(crate) fn process(&self) -> Result<Process> {
        Process::of(self.child.id()).with_context(|| self.last_words())
    }

    pub(crate) async fn stop(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}

/// A loopback address that is free now. If it is taken before the server binds it, that does not start.
pub(crate) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}
