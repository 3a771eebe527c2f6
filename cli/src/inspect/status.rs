//! `waypost status`.

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::{Value, json};
use waypost_client::{
    Client, Flow,
    inspect::{Order, roughly},
};

use super::{
    overview::Overview,
    values::{age, backlog_text},
};
use crate::{
    context::Context,
    exit::Exit,
    layout::{counted, table},
    terminal::one_line,
};

/// The outboxes that are named.
const OLDEST: usize = 3;
/// An actor that is stuck for this long is a problem, and so is a failure this recent.
const STUCK: Duration = Duration::from_secs(10);
const RECENT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Exit with 1 if there is a problem, and with 4 if some messages cannot be served at all
    #[arg(long)]
    check: bool,
    /// Count a message that has waited longer than this as a problem
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// Count more waiting messages than this as a problem
    #[arg(long, value_name = "N")]
    max_backlog: Option<u64>,
}

const NO_QUORUM: &str = "no_quorum";

/// Each as a stable word and a sentence, the gravest first.
fn problems(overview: &Overview, args: &Args) -> Vec<(&'static str, String)> {
    let mut found = Vec::new();
    let leaderless = overview.leaderless();
    if !leaderless.is_empty() {
        found.push((NO_QUORUM, format!("no leader for {}", leaderless.join(", "))));
    }
    for (node, summary) in &overview.nodes {
        let Some(summary) = summary else {
            found.push(("node_down", format!("node {node} does not answer")));
            continue;
        };
        if summary.is_full {
            found.push((
                "relay_full",
                format!("node {node} is short of disk, or has used two thirds of its budget"),
            ));
        }
        if let Some((actor, span)) = summary.stuck.as_ref().filter(|(_, span)| *span >= STUCK) {
            found.push(("stuck", format!("{actor} on {node} is stuck for {}", roughly(*span))));
        }
        if let Some((actor, last)) = summary.failed.as_ref().filter(|(_, last)| age(last.at) < RECENT) {
            found.push((
                "actor_failed",
                format!("{actor} on {node} failed {} ago: {}", roughly(age(last.at)), last.cause),
            ));
        }
    }
    // With a node down or a leader missing, these would only say that again.
    if leaderless.is_empty() && overview.up().count() == overview.nodes.len() {
        let unsettled = overview.up().take(1).flat_map(|(_, summary)| &summary.unsettled);
        found.extend(unsettled.map(|text| ("unsettled", text.clone())));
    }
    if overview.up().any(|(_, summary)| summary.flow != Flow::Open) {
        found.push(("paused", "the relay is paused".into()));
    }
    let backlog = overview.backlog();
    if let Some(waited) =
        backlog.oldest.map(age).filter(|waited| args.max_age.is_some_and(|most| *waited > most))
    {
        found.push(("backlog_age", format!("a message has waited {}", roughly(waited))));
    }
    if args.max_backlog.is_some_and(|most| backlog.load.count > most) {
        found.push(("backlog_size", format!("{} waiting", counted(backlog.load.count, "message"))));
    }
    found
}

pub(super) async fn run(args: Args, client: &Client, context: &Context) -> Result<()> {
    let mut overview = Overview::take(client, Order::Age, OLDEST).await?;
    overview.outboxes.retain(|row| row.backlog.oldest.is_some());
    let problems = problems(&overview, &args);
    let (state, exit) = match problems.first() {
        None => ("healthy", None),
        Some((NO_QUORUM, _)) => ("unavailable", Some(Exit::Unreachable)),
        Some(_) => ("degraded", Some(Exit::Error)),
    };

    let mut rows = vec![["status".into(), state.to_owned()]];
    let mut add = |label: &str, value: String| rows.push([label.into(), value]);
    problems.iter().for_each(|(_, text)| add("problem", one_line(text)));
    for (node, summary) in overview.up() {
        let shards = counted(summary.leads, "shard");
        let (uptime, clients) = (roughly(summary.uptime), counted(summary.connections, "connection"));
        add(
            "node",
            format!("{node}: up {uptime}, leads {shards}, {clients}, {} free", ByteSize(summary.free)),
        );
    }
    add("backlog", overview.backlog_text());
    add("outboxes", format!("{} with messages", overview.total(|summary| summary.backlogged)));
    overview
        .outboxes
        .iter()
        .for_each(|row| add("oldest", format!("{}: {}", row.name, backlog_text(row.backlog))));
    add("dead letters", overview.total(|summary| summary.dead).to_string());

    let mut json = overview.to_json();
    json["status"] = json!(state);
    json["problems"] =
        problems.iter().map(|(word, text)| json!({ "problem": word, "text": text })).collect::<Value>();
    // The exit code is the answer, whether or not anybody reads the rest.
    let reported = context.report(json, table(&rows)).await;
    match exit.filter(|_| args.check) {
        Some(exit) => Err(exit.because(format!("the relay is {state}: {}", problems[0].1))),
        None => reported,
    }
}
