//! `waypost peer token` and `waypost peer revoke`.

use anyhow::Result;
use serde_json::json;
use waypost_client::Name;

use crate::context::Context;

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
