//! `waypost spool`, `waypost forward` and `waypost send --spool`.

pub(crate) mod forward;
mod list;
pub(crate) mod send;

use anyhow::Result;
use serde_json::json;
use waypost_client::{
    Load, Name,
    spool::{Pile, Spool, SpoolOptions},
};

use crate::{context::Context, terminal};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Count what waits and what is dead, by destination
    Ls {
        /// Only this destination
        to: Option<Name>,
        /// Print each dead letter instead, with its reason and body
        #[arg(long)]
        dead: bool,
    },
    /// Put dead letters behind what waits, to be sent again
    Replay {
        /// Only this destination
        to: Option<Name>,
    },
    /// Discard dead letters
    Purge {
        /// Only this destination
        to: Option<Name>,
        /// Discard the messages that wait instead
        #[arg(long)]
        waiting: bool,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

/// Each peer that a home sends as has a spool of its own.
async fn open(context: &Context, options: SpoolOptions) -> Result<Spool> {
    let own = context.credentials()?.name;
    Ok(Spool::open(context.home()?, context.acting_as.as_ref().unwrap_or(&own), options).await?)
}

pub(crate) async fn run(command: Command, context: &Context) -> Result<()> {
    let spool = open(context, SpoolOptions::default()).await?;
    let (Command::Ls { to, .. } | Command::Replay { to } | Command::Purge { to, .. }) = &command;
    let mut piles = spool.piles().await?;
    piles.retain(|(pile, _)| to.as_ref().is_none_or(|to| *to == pile.to));
    let only = |dead: bool| piles.iter().filter(move |(pile, _)| pile.is_dead() == dead);
    match command {
        Command::Ls { dead: false, .. } => list::piles(&piles, context.json).await,
        Command::Ls { dead: true, .. } => list::letters(&spool, only(true), context.json).await,
        Command::Replay { .. } => {
            let mut replayed = 0;
            for (pile, _) in only(true) {
                replayed += spool.replay(pile).await?;
            }
            context.report(json!({ "replayed": replayed }), format!("replayed {replayed}")).await
        }
        Command::Purge { waiting, force, .. } => {
            if !force {
                confirm(only(!waiting), if waiting { "waiting messages" } else { "dead letters" }).await?;
            }
            let mut purged = 0;
            for (pile, _) in only(!waiting) {
                purged += spool.purge(pile).await?;
            }
            context.report(json!({ "purged": purged }), format!("purged {purged}")).await
        }
    }
}

async fn confirm(piles: impl Iterator<Item = &(Pile, Load)>, what: &str) -> Result<()> {
    let count: u64 = piles.map(|(_, load)| load.count).sum();
    if count > 0 {
        terminal::confirm(format!("Discard these {what} ({count} now)?"), "purged").await?;
    }
    Ok(())
}
