//! `waypost inspect`.

use anyhow::Result;
use serde_json::json;
use waypost_client::{
    Client, Name,
    inspect::{ByNode, Portrait},
};

use super::values::{fact_lines, with_facts};
use crate::{
    context::Context,
    exit::Exit,
    terminal::{self, Output},
};

pub(super) fn all(nodes: &ByNode<Vec<Portrait>>) -> impl Iterator<Item = (&Name, &Portrait)> {
    nodes
        .iter()
        .flat_map(|(node, portraits)| portraits.iter().flatten().map(move |portrait| (node, portrait)))
}

pub(super) fn lines((node, portrait): (&Name, &Portrait)) -> impl Iterator<Item = String> {
    std::iter::once(format!("{} on {node}", portrait.path)).chain(fact_lines(&portrait.facts))
}

pub(super) async fn run(path: &str, client: &Client, context: &Context) -> Result<()> {
    let nodes = client.inspect(&path.to_ascii_lowercase()).await?;
    let silent: Vec<_> = nodes.iter().filter(|(_, answer)| answer.is_none()).map(|(node, _)| node).collect();
    silent.iter().for_each(|node| terminal::note(format_args!("node {node} does not answer")));
    let mut output = Output::new();
    for (node, portrait) in all(&nodes) {
        if context.json {
            output.line(with_facts(json!({ "node": node, "actor": portrait.path }), &portrait.facts));
        } else {
            lines((node, portrait)).for_each(|line| output.line(line));
        }
    }
    if output.buffer.is_empty() {
        let exit = if silent.is_empty() { Exit::Refused } else { Exit::Unreachable };
        return Err(exit.because(format!("no actor is at {path:?}: `waypost tree` lists them")));
    }
    output.flush().await
}
