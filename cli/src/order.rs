//! `waypost steer`, `interrupt` and `reset`.

use anyhow::Result;
use serde_json::json;
use waypost_client::Name;
use waypost_gateway::Order;

use crate::{context::Context, exit::Exit};

#[derive(clap::Args)]
pub(crate) struct Steer {
    /// The agent
    #[arg(value_parser = Name::peer)]
    pub(crate) name: Name,
    /// What to tell it
    pub(crate) text: String,
}

#[derive(clap::Args)]
pub(crate) struct Halt {
    /// The agent
    #[arg(value_parser = Name::peer)]
    pub(crate) name: Name,
    /// What to tell it besides
    #[arg(default_value = "", hide_default_value = true)]
    pub(crate) text: String,
}

pub(crate) async fn give(order: Order, name: Name, text: String, context: &Context) -> Result<()> {
    let sent = context.with_client(async |client| Ok(client.send(&name, order.message(&text)).await.await));
    let id = sent
        .await?
        .into_result()
        .map_err(|failure| Exit::of_send(failure).because(format!("{order} {name}: {failure}")))?;
    let json = json!({ "id": id.to_string(), "order": order.to_string(), "status": "stored" });
    context.report(json, format!("{order} stored as {id}")).await
}
