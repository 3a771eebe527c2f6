//! `waypost queue`.

use std::time::Duration;

use anyhow::Result;
use humantime::{format_duration, parse_duration};
use serde_json::{Value, json};
use waypost_client::{Client, Kind, Name, PeerEdit, QueueEdit, QueueInfo, Terms};

use crate::{
    context::Context,
    exit::Exit,
    layout::{self, load_json},
    peer::Cap,
    terminal,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a queue, to be addressed as queue:NAME
    Add(Settings),
    /// List queues with their jobs and terms
    Ls,
    /// Change a queue's terms or its cap
    Edit(Settings),
    /// Remove a queue, with its jobs and dead letters
    Rm {
        /// The queue
        #[arg(value_parser = address)]
        name: Name,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The queue, with or without queue:
    #[arg(value_parser = address)]
    name: Name,
    /// How long a lease lasts without a heartbeat [default: the node's setting, 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<Duration>,
    /// So many failed attempts make a dead letter [default: the node's setting, 5]
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// The pause after a first failure, which doubles with each further one [default: the node's setting, 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    backoff: Option<Duration>,
    /// The most jobs that are leased at once, to all workers [default: 16384]
    #[arg(long, value_name = "N")]
    max_leased: Option<u32>,
    /// Cap it at a size (64MiB) or a number of jobs (1000); repeat to set both
    #[arg(long, value_name = "SIZE|COUNT")]
    max_backlog: Vec<Cap>,
}

pub(crate) fn address(text: &str) -> Result<Name> {
    Ok(Kind::Queue.name(text)?)
}

pub(crate) async fn run(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::Add(settings) => set(settings, true, context).await,
        Command::Edit(settings) => set(settings, false, context).await,
        Command::Ls => {
            show(&context.with_client(async |client| Ok(client.queues().await?)).await?, context).await
        }
        Command::Rm { name, force } => {
            context.with_client(async |client| remove(client, &name, force).await).await?;
            context.report(json!({ "name": name, "removed": true }), format!("removed {name}")).await
        }
    }
}

async fn set(settings: Settings, creates: bool, context: &Context) -> Result<()> {
    let Settings { name, lease, attempts, backoff, max_leased, max_backlog } = settings;
    let edit = QueueEdit { lease, attempts, backoff, max_leased };
    edit.check().map_err(|invalid| Exit::Usage.because(invalid.to_string()))?;
    if !creates && edit == QueueEdit::default() && max_backlog.is_empty() {
        return Err(Exit::Usage
            .because("say what to change: --lease, --attempts, --backoff, --max-leased or --max-backlog"));
    }
    let set = context.with_client(async |client| {
        if creates { client.add_queue(&name, edit).await } else { client.edit_queue(&name, edit).await }?;
        if !max_backlog.is_empty() {
            client.edit_peer(&name, Cap::edit(max_backlog, PeerEdit::default())).await?;
        }
        Ok(client.queue(&name).await?)
    });
    show(&[set.await?], context).await
}

async fn remove(client: &Client, name: &Name, force: bool) -> Result<()> {
    if !force {
        let QueueInfo { backlog, dead, .. } = client.queue(name).await?;
        terminal::confirm(
            format!("Remove {name}, with {} jobs and {dead} dead letters?", backlog.count),
            "removed",
        )
        .await?;
    }
    Ok(client.remove_queue(name).await?)
}

async fn show(queues: &[QueueInfo], context: &Context) -> Result<()> {
    let head = ["NAME", "JOBS", "LEASED", "DEAD", "IDLE WORKERS", "LEASE", "ATTEMPTS", "BACKOFF", "FLOW"];
    let cells = |queue: &QueueInfo| {
        [
            queue.name.to_string(),
            queue.backlog.count.to_string(),
            queue.leased.to_string(),
            queue.dead.to_string(),
            queue.waiting_workers.to_string(),
            format_duration(queue.terms.lease).to_string(),
            queue.terms.retry.attempts.to_string(),
            format_duration(queue.terms.retry.backoff).to_string(),
            queue.flow.to_string(),
        ]
    };
    layout::list(queues, context.json, to_json, head, cells).await
}

fn to_json(queue: &QueueInfo) -> Value {
    let Terms { lease, retry, max_leased } = queue.terms;
    json!({
        "name": queue.name,
        "backlog": load_json(queue.backlog),
        "leased": queue.leased,
        "dead": queue.dead,
        "waiting_workers": queue.waiting_workers,
        "lease": format_duration(lease).to_string(),
        "attempts": retry.attempts,
        "backoff": format_duration(retry.backoff).to_string(),
        "max_leased": max_leased,
        "max_backlog": load_json(queue.max_backlog),
        "flow": queue.flow.to_string(),
    })
}
