//! `waypost peer ls` and `waypost peer info`.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use waypost_client::{Block, Denial, Error, Name, PeerInfo, Rate, Rules, Timestamp};

use crate::{
    context::Context,
    layout::{self, describe_load, load_json, table},
    terminal::one_line,
};

pub(super) async fn list(context: &Context) -> Result<()> {
    let peers = context.with_client(async |client| Ok(client.peers().await?)).await?;
    let head = ["NAME", "PROFILE", "ROLE", "PRESENCE", "LAST SEEN", "BACKLOG", "STATUS"];
    let cells = |peer: &PeerInfo| {
        [
            peer.name.to_string(),
            peer.profile.to_string(),
            peer.role.to_string(),
            presence(peer),
            last_seen(peer),
            peer.details.as_ref().map_or("-".into(), |details| describe_load(details.backlog)),
            one_line(&peer.status.line),
        ]
    };
    layout::list(&peers, context.json, to_json, head, cells).await
}

pub(super) async fn info(name: &Name, context: &Context) -> Result<()> {
    let found = context.with_client(async |client| {
        let peer = client.peer(name).await?;
        Ok((peer, if_allowed(client.blocks(name).await)?, if_allowed(client.rules(name).await)?))
    });
    let (peer, blocks, rules) = found.await?;
    show(&peer, blocks.as_deref(), rules, context).await
}

fn if_allowed<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(Error::Denied(Denial::Forbidden)) => Ok(None),
        answer => answer.map(Some),
    }
}

pub(super) async fn show(
    peer: &PeerInfo,
    blocks: Option<&[Block]>,
    rules: Option<Rules>,
    context: &Context,
) -> Result<()> {
    let mut json = to_json(peer);
    let mut facts = vec![
        ("name", peer.name.to_string()),
        ("profile", peer.profile.to_string()),
        ("role", peer.role.to_string()),
        ("presence", presence(peer)),
        ("status", one_line(&peer.status.line)),
        ("last seen", last_seen(peer)),
    ];
    if let Some(details) = &peer.details {
        facts.extend([
            ("backlog", describe_load(details.backlog)),
            ("max backlog", describe_load(details.max_backlog)),
            ("flow", details.flow.to_string()),
            ("rate", describe_rate(details.rate)),
        ]);
    }
    if let Some(blocks) = blocks {
        json["blocks"] = json!(blocks);
        let describe = |block: &Block| format!("{} ({} discarded)", block.sender, block.discarded);
        facts.extend(blocks.iter().map(|block| ("blocks", describe(block))));
    }
    if let Some(rules) = rules {
        json["grants"] = crate::grant::to_json(&rules);
        facts.extend(rules.as_slice().iter().map(|rule| ("grant", rule.to_string())));
    }
    let rows: Vec<_> = facts.into_iter().map(|(label, value)| [label.into(), value]).collect();
    context.report(json, table(&rows)).await
}

fn to_json(peer: &PeerInfo) -> Value {
    let mut json = json!({
        "name": peer.name,
        "profile": peer.profile.to_string(),
        "role": peer.role.to_string(),
        "presence": presence(peer),
        "status": peer.status.line,
        "last_seen": peer.last_seen.map(|time| time.to_string()),
    });
    if let Some(details) = &peer.details {
        json["backlog"] = load_json(details.backlog);
        json["max_backlog"] = load_json(details.max_backlog);
        json["flow"] = json!(details.flow.to_string());
        json["rate"] = json!(details.rate);
    }
    json
}

fn presence(peer: &PeerInfo) -> String {
    if peer.online { peer.status.activity.to_string() } else { "offline".into() }
}

fn last_seen(peer: &PeerInfo) -> String {
    match peer.last_seen {
        _ if peer.online => "now".into(),
        None => "never".into(),
        Some(time) => {
            let age = humantime::format_duration(Duration::from_secs(Timestamp::now().since(time).as_secs()));
            format!("{} ago", age.to_string().split(' ').next().unwrap_or_default())
        }
    }
}

pub(crate) fn describe_rate(rate: Option<Rate>) -> String {
    rate.map_or("unlimited".into(), |rate| format!("burst {}, then {}/s", rate.burst(), rate.per_second()))
}
