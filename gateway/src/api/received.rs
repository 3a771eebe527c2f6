//! A message as JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;
use utoipa::ToSchema;
use waypost_client::{Delivery, Headers, Lane, Name, Timestamp};

/// Covers the keys, and the longest values of the fields that a sender does not fill.
const FIELDS: usize = 600;

/// A message from the peer's outbox.
#[derive(Serialize, ToSchema)]
pub(super) struct Received {
    /// The same on every delivery, like `bob:42`. A live message has none.
    id: Option<String>,
    /// Its position in the outbox. A live message has none.
    pub(super) seq: Option<u64>,
    #[schema(value_type = String)]
    to: Name,
    /// The channel that it came through.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    channel: Option<Name>,
    /// With `channel`: whether it mentions this peer.
    #[serde(skip_serializing_if = "Option::is_none")]
    mentioned: Option<bool>,
    #[serde(flatten)]
    pub(super) content: Content,
}

impl From<&Delivery> for Received {
    fn from(it: &Delivery) -> Self {
        let is_stored = !it.is_live();
        Self {
            id: is_stored.then(|| it.id().to_string()),
            seq: is_stored.then_some(it.seq()),
            to: it.to().clone(),
            channel: it.channel().cloned(),
            mentioned: it.channel().map(|_| it.mentioned()),
            content: Content::new(
                it.from(),
                it.lane(),
                it.redelivered(),
                it.sent_at(),
                it.headers(),
                it.body(),
            ),
        }
    }
}

/// What messages and jobs both have.
#[derive(Serialize, ToSchema)]
pub(super) struct Content {
    #[schema(value_type = String)]
    from: Name,
    /// `normal`, or `control` for an operator's message.
    lane: String,
    /// Whether it may have been delivered before.
    redelivered: bool,
    /// When the relay took it.
    #[schema(format = DateTime)]
    sent_at: String,
    #[schema(value_type = HashMap<String, String>)]
    headers: Headers,
    /// The body, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    /// The body, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl Content {
    pub(super) fn new(
        from: &Name,
        lane: Lane,
        redelivered: bool,
        sent_at: Timestamp,
        headers: Headers,
        body: &[u8],
    ) -> Self {
        let text = str::from_utf8(body).ok();
        Self {
            from: from.clone(),
            lane: lane.to_string(),
            redelivered,
            sent_at: sent_at.to_string(),
            headers,
            body: text.map(Into::into),
            body_base64: text.is_none().then(|| STANDARD.encode(body)),
        }
    }

    /// Its message's JSON takes no more bytes than this.
    pub(super) fn most_json(&self) -> usize {
        let is_escaped = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\');
        let spelled = |text: &String| text.len() + 5 * text.bytes().filter(is_escaped).count() + 4;
        let headers = self.headers.iter().flat_map(|(name, value)| [name, value]);
        let binary = self.body_base64.as_ref().map_or(0, String::len);
        FIELDS + binary + headers.chain(&self.body).map(spelled).sum::<usize>()
    }
}
