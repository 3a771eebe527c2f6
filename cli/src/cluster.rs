//! `waypost cluster`.

use std::{io::IsTerminal, path::PathBuf, time::Duration};

use anyhow::Result;
use indicatif::ProgressBar;
use serde_json::{Value, json};
use waypost_actors::{LostShard, Recovery};
use waypost_client::{Client, ClusterStatus, Duty, Name, NodeStatus};

use crate::{context::Context, layout::table, serve, terminal};

/// How often a drain or a removal is looked at.
const GLANCE: Duration = Duration::from_millis(100);
/// The outboxes of a lost shard that are named as text. `--json` names all.
const NAMED: usize = 20;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a one-time invite for `serve --join`; it leads to every right, so guard it
    Invite,
    /// Show the nodes, what each leads, and how many more may fail
    Status,
    /// Move every shard off a node, and wait until that is done
    Drain {
        /// The node
        node: Name,
        /// Have it take its share of the shards again
        #[arg(long)]
        undo: bool,
    },
    /// Drain a node, whether it is up or not, and take it out of the cluster for good
    Remove {
        /// The node
        node: Name,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
    /// After a majority is lost for good: make this home's stopped node a cluster of one
    Recover {
        /// The node's settings file
        #[arg(long, env = "WAYPOST_CONFIG", value_name = "FILE")]
        config: Option<PathBuf>,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

pub(crate) async fn run(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::Invite => {
            let invite =
                context.with_client(async |client| Ok(client.invite_node().await?)).await?.to_string();
            context.report(json!({ "invite": invite }), &invite).await
        }
        Command::Status => {
            let status = context.with_client(async |client| Ok(client.cluster().await?)).await?;
            context.report(status_json(&status), status_text(&status)).await
        }
        Command::Drain { node, undo: true } => assign(&node, Duty::Serving, "serves again", context).await,
        Command::Drain { node, .. } => assign(&node, Duty::Draining, "is drained", context).await,
        Command::Remove { node, force } => {
            // It destroys nothing: the node's shards are on others before it goes. So a script is not asked.
            if !force && std::io::stdin().is_terminal() {
                terminal::confirm(format!("Remove {node} from the cluster for good?"), "changed").await?;
            }
            assign(&node, Duty::Leaving, "is removed", context).await
        }
        Command::Recover { config, force } => {
            context.refuse_client_options("cluster recover")?;
            let options = serve::offline_options(context.home()?, config.as_deref())?;
            if !force {
                let question = "Remove all other nodes for good, and give up whatever only they hold?";
                terminal::confirm(question.into(), "changed").await?;
            }
            let recovery = waypost_actors::recover(options).await?;
            context.report(recovery_json(&recovery), recovery_text(&recovery)).await
        }
    }
}

async fn assign(node: &Name, duty: Duty, outcome: &str, context: &Context) -> Result<()> {
    let moved = async |client: &Client| {
        client.assign_node(node, duty).await?;
        let (bar, mut is_done) = (ProgressBar::new_spinner(), duty == Duty::Serving);
        while !is_done {
            tokio::time::sleep(GLANCE).await;
            let status = client.cluster().await?;
            let left = status.nodes.iter().find(|other| other.name == *node);
            bar.set_message(format!(
                "{node} still votes in {} shards. Ctrl-C stops only this wait.",
                left.map_or(0, |node| node.voter_of)
            ));
            bar.tick();
            is_done = left.is_none_or(|node| duty == Duty::Draining && !node.votes);
        }
        bar.finish_and_clear();
        Ok(())
    };
    context.with_client(moved).await?;
    context.report(json!({ "node": node, "duty": duty.to_string() }), format!("{node} {outcome}")).await
}

pub(crate) fn status_json(
    ClusterStatus { nodes, healthy, tolerates, terms, problems }: &ClusterStatus,
) -> Value {
    let node = |NodeStatus { name, addresses, duty, up, leads, voter_of, .. }: &NodeStatus| {
        json!({
            "name": name, "up": up, "leads": leads, "voter_of": voter_of,
            "duty": duty.to_string(), "addresses": addresses,
        })
    };
    let nodes: Vec<_> = nodes.iter().map(node).collect();
    json!({ "nodes": nodes, "healthy": healthy, "tolerates": tolerates, "terms": terms, "problems": problems })
}

fn status_text(status: &ClusterStatus) -> String {
    let heading = ["NODE", "STATE", "DUTY", "LEADS", "VOTER OF", "ADDRESS"].map(String::from);
    let row = |NodeStatus { name, addresses, duty, up, leads, voter_of, .. }: &NodeStatus| {
        let (state, addresses) = (if *up { "up" } else { "down" }, terminal::one_line(&addresses.join(",")));
        [name.to_string(), state.into(), duty.to_string(), leads.to_string(), voter_of.to_string(), addresses]
    };
    let rows: Vec<_> = [heading].into_iter().chain(status.nodes.iter().map(row)).collect();
    let mut lines = vec![table(&rows)];
    let health = if status.healthy { "healthy" } else { "not healthy" };
    lines.push(match status.tolerates {
        0 => format!("{health}; no more nodes may fail"),
        1 => format!("{health}; 1 more node may fail"),
        several => format!("{health}; {several} more nodes may fail"),
    });
    lines.extend(status.problems.iter().map(|problem| format!("- {problem}")));
    lines.join("\n")
}

const MAY_BE_MISSING: &str = "Whatever had not reached this node is missing: messages that were stored after it lost \
    touch, and changes to peers, revocations included. Messages that were acknowledged in that time come again.";

fn recovery_json(Recovery { removed, lost }: &Recovery) -> Value {
    let shard = |lost: &LostShard| json!({ "shard": lost.shard, "partial": lost.is_partial, "outboxes": lost.outboxes });
    json!({ "removed": removed, "lost_shards": lost.iter().map(shard).collect::<Vec<_>>(), "may_be_missing": MAY_BE_MISSING })
}

fn recovery_text(Recovery { removed, lost }: &Recovery) -> String {
    let list =
        |names: &[Name]| match names.iter().take(NAMED).map(Name::as_str).collect::<Vec<_>>().join(", ") {
            _ if names.is_empty() => "none".into(),
            named if names.len() > NAMED => format!("{named} and {} more", names.len() - NAMED),
            named => named,
        };
    let mut lines = vec![
        format!("This node is now a cluster of one. Removed: {}.", list(removed)),
        MAY_BE_MISSING.into(),
    ];
    lines.extend(lost.iter().map(|LostShard { shard, is_partial, outboxes }| {
        let had = if *is_partial { "only a part" } else { "no copy" };
        format!("It had {had} of shard {shard}, so messages are lost for these outboxes: {}.", list(outboxes))
    }));
    lines.push("Start it with `waypost serve`, and join new nodes with empty homes.".into());
    lines.join("\n")
}
