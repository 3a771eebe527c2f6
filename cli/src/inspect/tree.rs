//! `waypost tree`.

use anyhow::Result;
use serde_json::{Value as Json, json};
use waypost_client::{
    Client,
    inspect::{ActorRow, Family, roughly},
};

use super::values::{self, age};
use crate::{
    context::Context,
    layout::{counted, table},
    terminal::{Output, one_line},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// List this many outboxes of each shard, and sessions of each node: the worst
    #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u8).range(..=20))]
    limit: u8,
}

pub(super) async fn run(args: Args, client: &Client, context: &Context) -> Result<()> {
    let mut output = Output::new();
    let mut lines = vec![["ACTOR", "MAILBOX", "BUDGET", "RESTARTS", ""].map(String::from)];
    for (node, rows) in client.tree(args.limit.into()).await? {
        if context.json {
            output.line(
                json!({ "node": node, "up": rows.is_some(), "actors": to_json(&rows.unwrap_or_default()) }),
            );
        } else {
            lines.push(label(format!("node {node}{}", if rows.is_some() { "" } else { ": no answer" })));
            draw(&rows.unwrap_or_default(), Family::default(), "", &mut lines);
        }
    }
    if !context.json {
        output.line(table(&lines));
    }
    output.flush().await
}

/// Each of the topmost rows, with those below it.
fn branches(rows: &[ActorRow]) -> impl Iterator<Item = (&ActorRow, &[ActorRow])> {
    rows.chunk_by(|_, next| next.depth > rows[0].depth).map(|branch| (&branch[0], &branch[1..]))
}

fn label(text: String) -> [String; 5] {
    [text, String::new(), String::new(), String::new(), String::new()]
}

fn draw(rows: &[ActorRow], unlisted: Family, indent: &str, lines: &mut Vec<[String; 5]>) {
    let has_more = unlisted != Family::default();
    let mut branches = branches(rows).peekable();
    while let Some((row, below)) = branches.next() {
        let (fork, stem) =
            if has_more || branches.peek().is_some() { ("├ ", "│ ") } else { ("└ ", "  ") };
        let stuck = row.stuck.map(|span| format!("stuck for {}", roughly(span)));
        let failed = row
            .failure
            .iter()
            .map(|last| format!("failed {} ago: {}", roughly(age(last.at)), one_line(&last.cause)));
        lines.push([
            format!("{indent}{fork}{}", row.path),
            if row.running { row.mailbox.to_string() } else { "asleep".into() },
            values::text(&row.budget.into()),
            restarts(row).to_string(),
            stuck.into_iter().chain(failed).collect::<Vec<_>>().join("; "),
        ]);
        draw(below, row.unlisted, &format!("{indent}{stem}"), lines);
    }
    if has_more {
        let Family { running, mailbox, backlogged } = unlisted;
        let holding = if backlogged > 0 {
            format!("{} with mail", counted(backlogged, "outbox"))
        } else {
            String::new()
        };
        lines.push([
            format!("{indent}└ more: {running} running"),
            mailbox.to_string(),
            holding,
            String::new(),
            String::new(),
        ]);
    }
}

fn restarts(row: &ActorRow) -> u64 {
    row.failure.as_ref().map_or(0, |failure| failure.count)
}

fn to_json(rows: &[ActorRow]) -> Json {
    let actor = |(row, below): (&ActorRow, _)| {
        json!({
            "actor": row.path,
            "running": row.running,
            "mailbox": row.mailbox,
            "budget": values::json(&row.budget.into()),
            "stuck_for": values::json(&row.stuck.into()),
            "restarts": restarts(row),
            "last_failure": row.failure.as_ref().map(|last| json!({ "at": last.at.to_string(), "cause": last.cause })),
            "children": to_json(below),
            "unlisted": row.unlisted,
        })
    };
    branches(rows).map(actor).collect()
}
