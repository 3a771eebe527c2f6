//! `waypost dead` and `waypost cancel`.

use std::{ops::Range, str::FromStr};

use anyhow::Result;
use serde_json::{Value, json};
use waypost_client::{Client, DeadLetter, Denial, Error, MessageId, Name, Reason, Seq};

use crate::{
    ack::{Span, spell},
    context::Context,
    layout::with_body,
    terminal::{self, Output, one_line},
};

/// The bytes of a body that a line of text shows.
const PREVIEW: usize = 80;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show dead letters, each with its reason and body
    Ls(Targets),
    /// Store dead letters afresh at the end of their outbox, under new ids
    Replay(Targets),
    /// Discard dead letters
    Purge {
        #[command(flatten)]
        targets: Targets,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Targets {
    /// Outboxes like bob or queue:builds, ids like bob:5, or ranges like bob:5-9
    /// [default: your own outbox; for an operator, all]
    #[arg(value_name = "ADDRESS|ID")]
    targets: Vec<Target>,
}

#[derive(Clone)]
struct Target(Name, Range<Seq>);

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let whole = text.parse().map(|name| Self(name, Client::ALL));
        whole.or_else(|_| text.parse().map(|Span { to, seqs }| Self(to, seqs))).map_err(
            |_| "give an address like bob or queue:builds, an id like bob:5, or a range like bob:5-9",
        )
    }
}

impl Target {
    fn describe(&self) -> String {
        let Self(name, seqs) = self;
        if *seqs == Client::ALL { name.to_string() } else { spell(name, seqs.start, seqs.end - 1) }
    }
}

impl Targets {
    async fn resolve(self, client: &Client) -> Result<Vec<Target>> {
        if !self.targets.is_empty() {
            return Ok(self.targets);
        }
        let names = match client.outboxes_with_dead().await {
            Err(Error::Denied(Denial::Forbidden)) => vec![client.name().clone()],
            names => names?,
        };
        Ok(names.into_iter().map(|name| Target(name, Client::ALL)).collect())
    }
}

pub(crate) async fn run(command: Command, context: &Context) -> Result<()> {
    let work = async |client: &Client| match command {
        Command::Ls(targets) => list(client, targets.resolve(client).await?, context.json).await,
        Command::Replay(targets) => {
            let replay = async |name: &Name, seqs| client.replay_dead(name, seqs).await;
            count(targets.resolve(client).await?, "replayed", replay, context).await
        }
        Command::Purge { targets, force } => {
            let targets = targets.resolve(client).await?;
            let named = targets.iter().map(Target::describe).collect::<Vec<_>>().join(", ");
            if !force && !targets.is_empty() {
                terminal::confirm(format!("Discard the dead letters of {named}?"), "purged").await?;
            }
            count(targets, "purged", async |name: &Name, seqs| client.purge_dead(name, seqs).await, context)
                .await
        }
    };
    context.with_client(work).await
}

async fn count(
    targets: Vec<Target>,
    verb: &str,
    act: impl AsyncFn(&Name, Range<Seq>) -> Result<u64, Error>,
    context: &Context,
) -> Result<()> {
    if targets.is_empty() {
        terminal::note("there are no dead letters");
    }
    for Target(name, seqs) in targets {
        let count = act(&name, seqs).await?;
        context.report(json!({ "name": name, verb: count }), format!("{verb} {count} from {name}")).await?;
    }
    Ok(())
}

async fn list(client: &Client, targets: Vec<Target>, json: bool) -> Result<()> {
    let mut output = Output::new();
    for Target(name, seqs) in targets {
        let mut letters = client.dead_letters(&name, seqs);
        while let page @ [_, ..] = &letters.next_page().await?[..] {
            for letter in page {
                if json { output.line(to_json(letter)) } else { output.line(to_text(letter)) }
            }
            output.flush().await?;
        }
    }
    Ok(())
}

fn detail(letter: &DeadLetter) -> String {
    match &letter.death.reason {
        Reason::Missed(channel, seqs) => spell(channel, seqs.start, seqs.end - 1),
        _ => letter.death.detail.clone(),
    }
}

fn to_json(letter: &DeadLetter) -> Value {
    let DeadLetter { id, from, lane, sent_at, headers, body, death } = letter;
    let mut json = json!({
        "id": id.to_string(),
        "seq": id.seq,
        "from": from,
        "to": id.to,
        "lane": lane.to_string(),
        "sent_at": sent_at.to_string(),
        "headers": headers,
        "reason": death.reason.to_string(),
        "detail": detail(letter),
        "attempts": death.attempts,
        "died_at": death.at.to_string(),
    });
    match body {
        Some(body) => json = with_body(json, body),
        None => json["body"] = Value::Null,
    }
    json
}

fn to_text(letter: &DeadLetter) -> String {
    let DeadLetter { id, from, body, death, .. } = letter;
    let attempts = match death.attempts {
        0 => String::new(),
        1 => " after 1 attempt".into(),
        attempts => format!(" after {attempts} attempts"),
    };
    let detail = Some(detail(letter)).filter(|detail| !detail.is_empty());
    let detail = detail.map(|detail| format!(" ({detail})")).unwrap_or_default();
    let body = body.as_deref().map_or("[no body]".into(), |body| {
        let shown = String::from_utf8_lossy(&body[..body.len().min(PREVIEW)]);
        if body.len() > PREVIEW { shown + "…" } else { shown }
    });
    one_line(&format!("{id}  {}  from {from}  {}{attempts}{detail}  {body}", death.at, death.reason))
}

#[derive(clap::Args)]
pub(crate) struct Cancel {
    /// Ids like queue:builds:42
    #[arg(value_name = "ID", required = true)]
    ids: Vec<MessageId>,
}

pub(crate) async fn cancel(Cancel { ids }: Cancel, context: &Context) -> Result<()> {
    let work = async |client: &Client| {
        let mut missed = 0;
        for id in &ids {
            let cancelled = client.cancel(id).await?;
            missed += usize::from(!cancelled);
            let text = if cancelled { format!("cancelled {id}") } else { format!("{id} was not cancelled") };
            context.report(json!({ "id": id.to_string(), "cancelled": cancelled }), text).await?;
        }
        anyhow::ensure!(missed == 0, "{missed} had ended already, or came from another sender");
        Ok(())
    };
    context.with_client(work).await
}
