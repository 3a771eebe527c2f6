//! Commands that look inside the relay and change nothing. `docs/inspecting.md` is their manual.

mod actor;
mod overview;
mod status;
mod streams;
mod top;
mod tree;
mod values;
mod why;

use anyhow::Result;
use waypost_client::{Denial, Error, MessageId, Name};

use crate::{context::Context, exit::Exit};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Sum up the cluster's health and backlog
    Status(status::Args),
    /// Say what keeps messages from an address, and what would help
    Why {
        /// A peer, queue:NAME or channel:NAME
        name: Name,
    },
    /// Say where a message is, or how it ended
    Trace {
        /// Such as bob:42
        id: MessageId,
    },
    /// Show rates and the worst outboxes, live
    Top(top::Args),
    /// Show every node's actors
    Tree(tree::Args),
    /// Show one actor's state
    Inspect {
        /// A path from `tree`, or an address for its outbox and sessions
        actor: String,
    },
    /// Show waiting messages without consuming them
    Peek(streams::Peek),
    /// Show messages as they are stored, without consuming them
    Watch(streams::Watch),
    /// Show connections, refusals, failures and operators' changes as they happen
    Events(streams::Events),
}

pub(crate) async fn run(command: Command, context: &Context) -> Result<()> {
    let needs = match &command {
        Command::Watch(args) if args.addresses.is_empty() => "only an operator may watch every address",
        Command::Peek(_) | Command::Watch(_) => {
            "only an operator, or a peer with a read grant, may see these messages"
        }
        _ => "only an operator or a viewer may look inside the relay",
    };
    let work = context.with_client(async |client| match command {
        Command::Status(args) => status::run(args, client, context).await,
        Command::Why { name } => why::why(&name, client, context).await,
        Command::Trace { id } => why::trace(&id, client, context).await,
        Command::Top(args) => top::run(args, client, context).await,
        Command::Tree(args) => tree::run(args, client, context).await,
        Command::Inspect { actor } => actor::run(&actor, client, context).await,
        Command::Peek(args) => streams::peek(args, client, context).await,
        Command::Watch(args) => streams::watch(args, client, context).await,
        Command::Events(args) => streams::events(args, client, context).await,
    });
    work.await.map_err(|error| match error.downcast_ref() {
        Some(Error::Denied(Denial::Forbidden)) => Exit::Refused.because(format!("forbidden: {needs}")),
        _ => error,
    })
}
