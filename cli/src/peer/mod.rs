//! `waypost peer`.

mod access;
mod add;
mod edit;
mod view;

use anyhow::Result;
pub(crate) use edit::Cap;
use serde_json::json;
pub(crate) use view::describe_rate;
use waypost_client::{Flow, Name};

use crate::{context::Context, control};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add peers
    Add(add::Args),
    /// Print a one-time invite for each peer, one a line
    Invite {
        /// Peers that exist
        #[arg(value_name = "NAME", required = true)]
        names: Vec<Name>,
    },
    /// List the peers that you may send to or inspect
    Ls,
    /// Show one peer
    Info {
        /// The peer
        name: Name,
    },
    /// Change a peer's profile, role or backlog cap
    Edit(edit::Args),
    /// Hold delivery to a peer
    Pause {
        /// The peer
        name: Name,
        #[command(flatten)]
        pause: control::Pause,
    },
    /// End the pause of a peer
    Resume {
        /// The peer
        name: Name,
    },
    /// Close a peer's connections; it may connect again
    Kick {
        /// The peer
        name: Name,
    },
    /// Print a new bearer token, for HTTP and MCP
    Token {
        /// The peer
        name: Name,
    },
    /// Void a peer's certificates, tokens and invites, and close its connections
    Revoke {
        /// The peer
        name: Name,
    },
    /// Remove a peer, with its credentials, grants and messages
    Rm {
        /// The peer
        name: Name,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

pub(crate) async fn run(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::Add(args) => add::run(args, context).await,
        Command::Invite { names } => invite(&names, context).await,
        Command::Ls => view::list(context).await,
        Command::Info { name } => view::info(&name, context).await,
        Command::Edit(args) => edit::run(args, context).await,
        Command::Pause { name, pause } => control::set_flow(Some(name), pause.flow(), context).await,
        Command::Resume { name } => control::set_flow(Some(name), Flow::Open, context).await,
        Command::Kick { name } => kick(&name, context).await,
        Command::Token { name } => access::token(&name, context).await,
        Command::Rm { name, force } => access::remove(&name, force, context).await,
        Command::Revoke { name } => access::revoke(&name, context).await,
    }
}

async fn invite(names: &[Name], context: &Context) -> Result<()> {
    let invited = context.with_client(async |client| {
        for name in names {
            let invite = client.invite(name).await?.to_string();
            context.report(json!({ "name": name, "invite": invite }), &invite).await?;
        }
        Ok(())
    });
    invited.await
}

async fn kick(name: &Name, context: &Context) -> Result<()> {
    let closed = context.with_client(async |client| Ok(client.kick(name).await?)).await?;
    let text = format!("kicked {name}; connections closed: {closed}");
    context.report(json!({ "name": name, "closed": closed }), text).await
}
