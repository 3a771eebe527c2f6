//! The systems that are compared, and the ways each can be run.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use tokio::process::Command;
use waypost::bench::{Measurement, Workload, measure_queue, measure_relay};
use waypost_client::{Credentials, Options};

use crate::{
    nats::{self, Publishing},
    server::Server,
    valkey::{self, Adding, Log},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum System {
    Waypost,
    Nats,
    Valkey,
}

impl System {
    pub(crate) fn modes(self) -> &'static [Mode] {
        match self {
            Self::Waypost => &[Mode::Waypost],
            Self::Nats => {
                &[Mode::Nats(Publishing::Plain), Mode::Nats(Publishing::Atomic), Mode::Nats(Publishing::Fast)]
            }
            Self::Valkey => &[
                Mode::Valkey(Adding::Pipelined, Log::Rewritten),
                Mode::Valkey(Adding::Pipelined, Log::Growing),
                Mode::Valkey(Adding::Transaction, Log::Rewritten),
                Mode::Valkey(Adding::Transaction, Log::Growing),
            ],
        }
    }
}

/// A system and how it is run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Waypost,
    Nats(Publishing),
    Valkey(Adding, Log),
}

/// One workload on one fresh server.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Run {
    pub(crate) measured: Measurement,
    pub(crate) peak_memory: ByteSize,
}

impl Mode {
    /// Starts a server with new data under `dir`, measures it, and removes it.
    pub(crate) async fn run(self, workload: Workload, dir: &Path, is_replicated: bool) -> Result<Run> {
        let data = tempfile::Builder::new().prefix("peers-data-").tempdir_in(dir);
        let data = data.with_context(|| format!("cannot keep data in {}", dir.display()))?;
        let run = match self {
            Self::Waypost if is_replicated => crate::replicated::waypost(workload, data.path()).await?,
            Self::Nats(publishing) if is_replicated => {
                crate::replicated::nats(workload, data.path(), publishing).await?
            }
            _ => self.run_alone(workload, &data).await?,
        };
        data.close()?;
        // So that the next system does not pay for freeing this one's files.
        rustix::fs::syncfs(std::fs::File::open(dir)?)?;
        Ok(run)
    }

    async fn run_alone(self, workload: Workload, data: &tempfile::TempDir) -> Result<Run> {
        let (server, measured) = match self {
            Self::Waypost => {
                let server = start_waypost(data.path()).await?;
                let credentials = Credentials::load(data.path().join(HOME))?;
                match workload.crew {
                    Some(crew) => (server, measure_queue(workload, crew, credentials).await),
                    None => (server, measure_relay(workload, credentials, Options::default()).await),
                }
            }
            Self::Nats(publishing) => {
                let (server, address) = nats::start(data.path()).await?;
                (server, nats::run(workload, address, publishing).await)
            }
            Self::Valkey(adding, log) => {
                let (server, address) = valkey::start(data.path(), log).await?;
                (server, valkey::run(workload, address, adding).await)
            }
        };
        let measured = measured.with_context(|| server.last_words())?;
        let peak_memory = server.peak_memory()?;
        server.stop().await?;
        Ok(Run { measured, peak_memory })
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Waypost => "Waypost",
            Self::Nats(Publishing::Plain) => "NATS (plain)",
            Self::Nats(Publishing::Atomic) => "NATS (atomic batches)",
            Self::Nats(Publishing::Fast) => "NATS (fast batches)",
            Self::Valkey(Adding::Pipelined, Log::Rewritten) => "Valkey (pipelined)",
            Self::Valkey(Adding::Pipelined, Log::Growing) => "Valkey (pipelined, no rewrites)",
            Self::Valkey(Adding::Transaction, Log::Rewritten) => "Valkey (transactions)",
            Self::Valkey(Adding::Transaction, Log::Growing) => "Valkey (transactions, no rewrites)",
        })
    }
}

/// Waypost's home, inside the data folder.
const HOME: &str = "home";

async fn start_waypost(data: &Path) -> Result<Server> {
    let mut command = Command::new(own_folder()?.join("waypost"));
    // A cleared environment holds no WAYPOST_* setting.
    command.env_clear().args(["serve", "--listen", "127.0.0.1:0", "--home", HOME]);
    Server::start(command, data, |line| line.starts_with("ready")).await
}

/// Where cargo puts this program and `waypost`.
pub(crate) fn own_folder() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.parent().context("this program is in no folder")?.into())
}
