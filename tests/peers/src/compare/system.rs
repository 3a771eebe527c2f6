//! The systems that are compared, and the ways each can be run.

use std::fmt;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use tokio::{runtime, sync::oneshot, task::spawn_blocking};
use waypost::bench::{Measurement, Workload};

use super::{
    case::Case,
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
    /// The ways to try it. Waypost's client gathers by itself.
    pub(crate) fn setups(self, case: Case) -> Vec<Setup> {
        let either = |is_open| if is_open { &[false, true][..] } else { &[false] };
        let mut setups = Vec::new();
        for &mode in self.modes() {
            for &gathers in either(case.is_paced() && self != Self::Waypost) {
                let threads = either(case.is_light()).iter();
                setups.extend(threads.map(|&on_one_thread| Setup { mode, gathers, on_one_thread }));
            }
        }
        setups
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
    /// Whether the clients share one thread, which spares a light load their wake-ups.
    on_one_thread: bool,
}

impl Setup {
    pub(crate) async fn run(self, rig: &Rig, workload: Workload, is_replicated: bool) -> Result<Run> {
        if !self.on_one_thread {
            return self.mode.run(rig, workload, is_replicated).await;
        }
        // Dropping the guard ends the run, and with it the server.
        let (rig, (_guard, dropped)) = (rig.clone(), oneshot::channel::<()>());
        let run = move || {
            runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                tokio::select! {
                    run = Box::pin(self.mode.run(&rig, workload, is_replicated)) => run,
                    _ = dropped => bail!("interrupted"),
                }
            })
        };
        spawn_blocking(run).await?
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
    async fn run(self, rig: &Rig, workload: Workload, is_replicated: bool) -> Result<Run> {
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
            Mode::Waypost => "",
            Mode::Nats(Publishing::Plain) => "plain",
            Mode::Nats(Publishing::Atomic) => "atomic batches",
            Mode::Nats(Publishing::Fast) => "fast batches",
            Mode::Valkey(Adding::Pipelined, Log::Rewritten) => "pipelined",
            Mode::Valkey(Adding::Pipelined, Log::Growing) => "pipelined, no rewrites",
            Mode::Valkey(Adding::Transaction, Log::Rewritten) => "transactions",
            Mode::Valkey(Adding::Transaction, Log::Growing) => "transactions, no rewrites",
        };
        let traits =
            [(!manner.is_empty(), manner), (self.gathers, "gathered"), (self.on_one_thread, "one thread")];
        match &*Vec::from_iter(traits.into_iter().filter_map(|(has, word)| has.then_some(word))) {
            [] => self.mode.system().fmt(f),
            words => write!(f, "{} ({})", self.mode.system(), words.join(", ")),
        }
    }
}
