//! The systems that are compared, and the ways each can be run.

use std::fmt;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use waypost::bench::{Measurement, Workload};

use super::{
    nats::{self, Publishing},
    replicated,
    valkey::{self, Adding, Log},
};
use crate::{node::Node, rig::Rig, server::Server};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize)]
pub(crate) enum System {
    Waypost,
    Nats,
    Valkey,
}

impl System {
    /// The ways to try it. Waypost has one: its client gathers by itself.
    pub(crate) fn setups(self, is_paced: bool) -> Vec<Setup> {
        let ways = if is_paced && self != Self::Waypost { &[true, false][..] } else { &[false] };
        ways.iter()
            .flat_map(|&gathers| self.modes().iter().map(move |&mode| Setup { mode, gathers }))
            .collect()
    }

    fn modes(self) -> &'static [Mode] {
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

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Waypost => "Waypost",
            Self::Nats => "NATS",
            Self::Valkey => "Valkey",
        })
    }
}

/// A mode, and how its sender behaves at a fixed load.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) mode: Mode,
    /// See [`waypost::bench::Pace::gathers`].
    pub(crate) gathers: bool,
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

impl Run {
    fn on(server: &Server, measured: Measurement) -> Result<Self> {
        Ok(Self { measured, peak_memory: server.process()?.peak_memory()? })
    }
}

impl Mode {
    pub(crate) fn system(self) -> System {
        match self {
            Self::Waypost => System::Waypost,
            Self::Nats(_) => System::Nats,
            Self::Valkey(..) => System::Valkey,
        }
    }

    /// Starts a server with new data, measures it, and removes it.
    pub(crate) async fn run(self, rig: &Rig, workload: Workload, is_replicated: bool) -> Result<Run> {
        let data = rig.data()?;
        let (server, measured) = match self {
            Self::Waypost if is_replicated => return replicated::waypost(rig, workload, data.path()).await,
            Self::Nats(publishing) if is_replicated => {
                return replicated::nats(workload, data.path(), publishing).await;
            }
            Self::Waypost => {
                let node = Node::start(rig).await?;
                return Run::on(&node.server, node.measure(workload).await?);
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
        let run = Run::on(&server, measured.with_context(|| server.last_words())?)?;
        server.stop().await?;
        Ok(run)
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let manner = match self.mode {
            Mode::Waypost => return System::Waypost.fmt(f),
            Mode::Nats(Publishing::Plain) => "plain",
            Mode::Nats(Publishing::Atomic) => "atomic batches",
            Mode::Nats(Publishing::Fast) => "fast batches",
            Mode::Valkey(Adding::Pipelined, Log::Rewritten) => "pipelined",
            Mode::Valkey(Adding::Pipelined, Log::Growing) => "pipelined, no rewrites",
            Mode::Valkey(Adding::Transaction, Log::Rewritten) => "transactions",
            Mode::Valkey(Adding::Transaction, Log::Growing) => "transactions, no rewrites",
        };
        write!(f, "{} ({manner}{})", self.mode.system(), if self.gathers { ", gathered" } else { "" })
    }
}
