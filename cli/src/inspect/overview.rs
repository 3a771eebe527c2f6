//! The whole cluster at one moment, from its nodes' summaries.

use anyhow::Result;
use serde_json::{Value, json};
use waypost_client::{
    Client, Name,
    inspect::{Backlog, ByNode, Order, OutboxRow, Summary},
};
use waypost_storage::store::GroupId;

use super::values::{backlog_json, backlog_text};
use crate::layout::counted;

pub(super) struct Overview {
    pub(super) nodes: ByNode<Box<Summary>>,
    /// The first of all nodes', in the order that was asked for.
    pub(super) outboxes: Vec<OutboxRow>,
}

impl Overview {
    pub(super) async fn take(client: &Client, order: Order, most: usize) -> Result<Self> {
        let mut nodes = client.summaries(order, most).await?;
        let summaries = nodes.iter_mut().filter_map(|(_, summary)| summary.as_mut());
        let mut outboxes: Vec<_> =
            summaries.flat_map(|summary| std::mem::take(&mut summary.outboxes)).collect();
        order.sort(&mut outboxes);
        outboxes.truncate(most);
        Ok(Self { nodes, outboxes })
    }

    /// The nodes that answered.
    pub(super) fn up(&self) -> impl Iterator<Item = (&Name, &Summary)> {
        self.nodes.iter().filter_map(|(node, summary)| Some((node, summary.as_deref()?)))
    }

    pub(super) fn total(&self, measure: impl Fn(&Summary) -> u64) -> u64 {
        self.up().map(|(_, summary)| measure(summary)).sum()
    }

    pub(super) fn backlog(&self) -> Backlog {
        self.up().map(|(_, summary)| summary.backlog).sum()
    }

    /// Only a shard's leader counts what is in it, so the totals leave these out.
    fn uncounted_shards(&self) -> u64 {
        (GroupId::all().count() as u64 - 1).saturating_sub(self.total(|summary| summary.leads))
    }

    pub(super) fn backlog_text(&self) -> String {
        match (self.uncounted_shards(), self.backlog()) {
            (0, backlog) => backlog_text(backlog),
            (shards, backlog) => {
                let unknown = format!("unknown in {} without a leader", counted(shards, "shard"));
                if backlog.oldest.is_none() {
                    unknown
                } else {
                    format!("{}; {unknown}", backlog_text(backlog))
                }
            }
        }
    }

    /// The Raft groups that no node which answered can reach a leader of.
    pub(super) fn leaderless(&self) -> Vec<&str> {
        let suspects = self.up().take(1).flat_map(|(_, summary)| &summary.leaderless);
        let is_lost = |group: &&String| self.up().all(|(_, summary)| summary.leaderless.contains(group));
        suspects.filter(is_lost).map(String::as_str).collect()
    }

    pub(super) fn to_json(&self) -> Value {
        let node = |(name, summary): &(Name, Option<Box<Summary>>)| match summary {
            None => json!({ "name": name, "up": false }),
            Some(summary) => json!({
                "name": name,
                "up": true,
                "version": summary.version,
                "uptime_seconds": summary.uptime.as_secs(),
                "leads": summary.leads,
                "connections": summary.connections,
                "disk_free_bytes": summary.free,
            }),
        };
        let outbox = |row: &OutboxRow| {
            json!({
                "name": row.name,
                "backlog": backlog_json(row.backlog),
                "unacknowledged": row.unacknowledged,
                "stored_per_second": row.incoming,
                "delivered_per_second": row.outgoing,
            })
        };
        json!({
            "nodes": self.nodes.iter().map(node).collect::<Value>(),
            "connections": self.total(|summary| summary.connections),
            "backlog": backlog_json(self.backlog()),
            "uncounted_shards": self.uncounted_shards(),
            "backlogged_outboxes": self.total(|summary| summary.backlogged),
            "dead_letters": self.total(|summary| summary.dead),
            "stored": self.total(|summary| summary.stored),
            "acknowledged": self.total(|summary| summary.acknowledged),
            "refusals": self.total(|summary| summary.refusals),
            "outboxes": self.outboxes.iter().map(outbox).collect::<Value>(),
        })
    }
}
