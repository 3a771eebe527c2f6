//! `waypost grant` and `waypost ungrant`.

use anyhow::Result;
use serde_json::{Value, json};
use waypost_client::{Action, Glob, Grant, Name, Role, Rule, Rules};

use crate::{context::Context, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The peer
    name: Name,
    /// send, read (work a queue, join a channel, look into an outbox) or control (use the control lane)
    action: Action,
    /// An address, with * for any part of its name: bob, 'sensor-*', 'queue:*'; '*' is every address
    #[arg(value_name = "ADDRESS-GLOB")]
    addresses: Glob,
}

pub(crate) async fn run(
    Args { name, action, addresses }: Args,
    allow: bool,
    context: &Context,
) -> Result<()> {
    let grant = Grant { action, addresses };
    let changed = context.with_client(async |client| {
        let rules = if allow {
            client.grant(&name, grant.clone()).await
        } else {
            client.ungrant(&name, grant.clone()).await
        }?;
        Ok((rules, client.peer(&name).await?.role))
    });
    let (rules, role) = changed.await?;
    if role == Role::Operator {
        terminal::note(format_args!("{name} is an operator, and may do everything for as long as it is one"));
    }
    let text = match rules.as_slice().iter().find(|rule| rule.grant == grant) {
        Some(rule) => format!("{name} {rule}"),
        None => format!(
            "took back {name}'s grant to {action} {}; to withhold what its profile or other grants allow \
             there, ungrant it again",
            grant.addresses
        ),
    };
    context.report(json!({ "name": name, "grants": to_json(&rules) }), text).await
}

pub(crate) fn to_json(rules: &Rules) -> Value {
    let to_json = |Rule { grant, allows }: &Rule| json!({ "action": grant.action.to_string(), "addresses": grant.addresses, "allowed": allows });
    rules.as_slice().iter().map(to_json).collect()
}
