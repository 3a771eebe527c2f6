//! `waypost send --live`.

use anyhow::Result;
use serde_json::json;
use waypost_client::{Client, Denial, Error, Lane, Name};

use super::{envelope::Envelope, input::Input};
use crate::context::Context;

/// Sends the input as one live message, or as one for each line, and stops at the first refusal.
pub(super) async fn run(
    client: &Client,
    to: &Name,
    envelope: &Envelope,
    (input, lines): (Input, bool),
    context: &Context,
) -> Result<()> {
    let send = async |line, body: &[u8]| match client.send_live(to, envelope.wrap(line, body)).await {
        Ok(reached) => {
            context
                .report(json!({ "status": "live", "reached": reached }), format!("live, reached {reached}"))
                .await
        }
        Err(error) => {
            match &error {
                Error::Denied(Denial::Refused(reason)) if context.json => {
                    context.report(json!({ "status": "refused", "reason": reason.to_string() }), "").await?
                }
                _ => {}
            }
            let place = if lines { format!("stopped at line {line}") } else { "not sent".into() };
            Err(anyhow::Error::from(error).context(place))
        }
    };
    let limit = client.size_limit().on(Lane::Control).body;
    if !lines {
        return send(1, &input.whole(limit).await?).await;
    }
    let mut blocks = input.blocks(limit);
    while let Some(block) = blocks.recv().await.transpose()? {
        for (line, body) in block.lines() {
            send(line, body).await?;
        }
    }
    Ok(())
}
