//! `waypost peer token`, `revoke` and `rm`.

use anyhow::Result;
use serde_json::json;
use waypost_client::Name;

use crate::{context::Context, terminal};

pub(super) async fn token(name: &Name, context: &Context) -> Result<()> {
    let token = context.with_client(async |client| Ok(client.token(name).await?)).await?.to_string();
    context.report(json!({ "name": name, "token": token }), &token).await
}

pub(super) async fn revoke(name: &Name, context: &Context) -> Result<()> {
    context.with_client(async |client| Ok(client.revoke(name).await?)).await?;
    let text =
        format!("revoked {name}'s certificates, tokens and invites; `peer invite {name}` lets it in again");
    context.report(json!({ "name": name, "revoked": true }), text).await
}

pub(super) async fn remove(name: &Name, force: bool, context: &Context) -> Result<()> {
    let removed = context.with_client(async |client| {
        if !force {
            let backlog = client.peer(name).await?.details.map(|details| details.backlog.count);
            let now = backlog.map(|count| format!(" ({count} now)")).unwrap_or_default();
            terminal::confirm(format!("Remove {name}, and every message waiting for it{now}?"), "removed")
                .await?;
        }
        Ok(client.remove_peer(name).await?)
    });
    removed.await?;
    context.report(json!({ "name": name, "removed": true }), format!("removed {name}")).await
}
