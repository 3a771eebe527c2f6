//! The tree of commands, and what each runs on.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context as _, Result};
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime;
use tracing_subscriber::EnvFilter;
use waypost_client::{Flow, Name};
use waypost_gateway::Order;

use crate::{
    ack, bench, context::Context, control, demo, exit, grant, login, mcp, order, peer, recv, send, serve,
    spool,
};

/// The variable that holds the log filter.
const LOG_FILTER: &str = "WAYPOST_LOG";

/// A message relay: durable, ordered delivery to a name, over QUIC
#[derive(Parser)]
#[command(name = "waypost", version, after_help = exit::HELP)]
struct Invocation {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
    /// How to write log lines on standard error
    #[arg(long, global = true, env = "WAYPOST_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node
    Serve(serve::Args),
    /// Show or check a node's settings
    #[command(subcommand)]
    Config(serve::review::Command),
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Stream messages through three temporary nodes, kill the leader midway, and count what arrives
    Demo,
    /// Add, inspect and change peers
    #[command(subcommand)]
    Peer(peer::Command),
    /// Let a peer send to, read or control some addresses
    Grant(grant::Args),
    /// Take a grant back, or withhold what a peer's profile allows
    Ungrant(grant::Args),
    /// Add, inspect and remove nodes
    #[command(subcommand)]
    Cluster(crate::cluster::Command),
    /// Trade an invite for credentials, and store them in the home
    Login(login::Args),
    /// Send a message, or one for each line
    Send(send::Args),
    /// Send a message, and print the reply to it
    Request(crate::request::Request),
    /// Answer a request
    Reply(crate::request::Reply),
    /// Print messages, and acknowledge those that were written out
    Recv(recv::Args),
    /// Pass on what `send --spool` has kept, whenever a relay can be reached
    Forward(spool::forward::Args),
    /// Inspect this home's spool, and replay or purge its dead letters
    #[command(subcommand)]
    Spool(spool::Command),
    /// Acknowledge messages by id
    Ack(ack::Args),
    /// Discard everything in a peer's outbox
    Purge(control::Purge),
    /// Add, list, change and remove work queues
    #[command(subcommand)]
    Queue(crate::queue::Command),
    /// Run a command for each job of a queue, or for each of your own messages
    Work(crate::work::Args),
    /// Show, replay or purge messages that expired or kept failing
    #[command(subcommand)]
    Dead(crate::dead::Command),
    /// Withdraw messages that you sent, which makes them dead letters
    Cancel(crate::dead::Cancel),
    /// Hold delivery on the whole relay
    Pause(control::Pause),
    /// End a pause of the whole relay
    Resume,
    /// Set how fast a peer, or every peer of a profile, may send
    Rate(control::SetRate),
    /// Discard what a peer sends to you from now on
    Block {
        /// The sender
        name: Name,
    },
    /// Lift a block
    Unblock {
        /// The sender
        name: Name,
    },
    /// Tell other peers what you are doing
    Presence(control::Presence),
    /// Serve MCP on standard input and output, as this home's peer
    Mcp {
        /// Seal every message that the agent sends
        #[arg(long)]
        sealed: bool,
    },
    /// Give an agent guidance, ahead of its mail
    Steer(order::Steer),
    /// Tell an agent to stop its present work
    Interrupt(order::Halt),
    /// Tell an agent to drop its context and start afresh
    Reset(order::Halt),
    /// Inspect and manage end-to-end encryption
    #[command(subcommand)]
    Sealed(crate::sealed::Command),
    #[command(flatten)]
    Inspect(crate::inspect::Command),
    /// Add, join and leave channels, whose every member gets each message
    #[command(subcommand)]
    Channel(crate::channel::Command),
    /// Show or set what becomes of your channel traffic that does not mention you
    Attention {
        /// open (it is delivered), dnd (it waits for the next recv) or focus (it waits for recv --pull)
        attention: Option<waypost_client::Attention>,
    },
    /// Copy the whole running cluster to a file
    Backup(crate::backup::BackupArgs),
    /// Make a new node's home from a backup
    Restore(crate::backup::RestoreArgs),
    /// Check a node's data or a backup for damage, and salvage what is sound
    Verify(crate::backup::verify::Args),
    Bench(bench::Args),
}

impl Command {
    /// One connection is fastest on one thread, which also starts soonest. A node leaves a core to
    /// its log writer and the kernel: a worker too many only adds wake-ups to each message's way.
    fn runtime(&self) -> runtime::Builder {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers = match self {
            Self::Serve(_) => cores - 1,
            Self::Demo | Self::Bench(_) => cores,
            _ => 1,
        };
        if workers <= 1 {
            return runtime::Builder::new_current_thread();
        }
        let mut builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(workers);
        builder
    }

    async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Serve(args) => serve::run(args, context).await,
            Self::Config(command) => serve::review::run(command, context).await,
            Self::Completions { shell } => crate::completions::run(shell, Invocation::command()).await,
            Self::Demo => demo::run(context).await,
            Self::Peer(command) => peer::run(command, context).await,
            Self::Grant(args) => grant::run(args, true, context).await,
            Self::Ungrant(args) => grant::run(args, false, context).await,
            Self::Cluster(command) => crate::cluster::run(command, context).await,
            Self::Login(args) => login::run(args, context).await,
            Self::Send(args) => send::run(args, context).await,
            Self::Request(args) => crate::request::request(args, context).await,
            Self::Reply(args) => crate::request::reply(args, context).await,
            Self::Recv(args) => recv::run(args, context).await,
            Self::Forward(args) => spool::forward::run(args, context).await,
            Self::Spool(command) => spool::run(command, context).await,
            Self::Sealed(command) => crate::sealed::run(command, context).await,
            Self::Ack(args) => ack::run(args, context).await,
            Self::Purge(args) => control::purge(args, context).await,
            Self::Queue(command) => crate::queue::run(command, context).await,
            Self::Work(args) => crate::work::run(args, context).await,
            Self::Dead(command) => crate::dead::run(command, context).await,
            Self::Cancel(args) => crate::dead::cancel(args, context).await,
            Self::Pause(pause) => control::set_flow(None, pause.flow(), context).await,
            Self::Resume => control::set_flow(None, Flow::Open, context).await,
            Self::Rate(args) => control::set_rate(args, context).await,
            Self::Block { name } => control::set_block(&name, true, context).await,
            Self::Unblock { name } => control::set_block(&name, false, context).await,
            Self::Presence(args) => control::set_presence(args, context).await,
            Self::Mcp { sealed } => mcp::run(sealed, context).await,
            Self::Steer(args) => order::give(Order::Steer, args.name, args.text, context).await,
            Self::Interrupt(args) => order::give(Order::Interrupt, args.name, args.text, context).await,
            Self::Reset(args) => order::give(Order::Reset, args.name, args.text, context).await,
            Self::Inspect(command) => crate::inspect::run(command, context).await,
            Self::Channel(command) => crate::channel::run(command, context).await,
            Self::Attention { attention } => crate::channel::attention(attention, context).await,
            Self::Backup(args) => crate::backup::backup(args, context).await,
            Self::Restore(args) => crate::backup::restore(args, context).await,
            Self::Verify(args) => crate::backup::verify::run(args, context).await,
            Self::Bench(args) => {
                bench::run(args, context.credentials()?, context.options(), context.json).await
            }
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    exit::conclude(execute(Invocation::parse()))
}

/// Blocking threads take work in turn, so with tokio's 10 s a trickle keeps all of them, and the heap of each grows.
const IDLE_THREAD: Duration = Duration::from_millis(100);

fn execute(Invocation { command, context, log_format }: Invocation) -> Result<()> {
    start_logging(log_format)?;
    let runtime = command.runtime().thread_keep_alive(IDLE_THREAD).enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let outcome = runtime.block_on(command.run(&context));
    // A thread may be stuck on standard input or output, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn start_logging(format: LogFormat) -> Result<()> {
    let directives = std::env::var(LOG_FILTER).unwrap_or_else(|_| "warn,waypost=info,openraft=off".into());
    let filter = EnvFilter::try_new(&directives)
        .map_err(|error| exit::Exit::Usage.because(format!("{LOG_FILTER}={directives}: {error}")))?;
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        // It would report a closed stderr to stderr, and panic.
        .log_internal_errors(false);
    match format {
        LogFormat::Text => logger.init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
    Ok(())
}
