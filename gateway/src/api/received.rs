//! A message as JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;
use utoipa::ToSchema;
use waypost_client::{Delivery, Headers, Name};

/// Covers the keys, and the longest values of the fields that a sender does not fill.
const FIELDS: usize = 500;

/// A stored message.
#[derive(Serialize, ToSchema)]
pub(super) struct Received {
    /// The same on every delivery, like `bob:42`.
    id: String,
    /// Its position in the outbox.
    pub(super) seq: u64,
    #[schema(value_type = String)]
    from: Name,
    #[schema(value_type = String)]
    to: Name,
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

impl From<&Delivery> for Received {
    fn from(delivery: &Delivery) -> Self {
        let body = str::from_utf8(delivery.body()).ok();
        Self {
            id: delivery.id().to_string(),
            seq: delivery.seq(),
            from: delivery.from().clone(),
            to: delivery.to().clone(),
            lane: delivery.lane().to_string(),
            redelivered: delivery.redelivered(),
            sent_at: humantime::format_rfc3339_millis(delivery.sent_at().into()).to_string(),
            headers: delivery.headers(),
            body_base64: body.is_none().then(|| STANDARD.encode(delivery.body())),
            body: body.map(Into::into),
        }
    }
}

impl Received {
    /// Its JSON takes no more bytes than this.
    pub(super) fn most_json(&self) -> usize {
        let is_escaped = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\');
        let spelled = |text: &String| text.len() + 5 * text.bytes().filter(is_escaped).count() + 4;
        let headers = self.headers.iter().flat_map(|(name, value)| [name, value]);
        let binary = self.body_base64.as_ref().map_or(0, String::len);
        FIELDS + binary + headers.chain(&self.body).map(spelled).sum::<usize>()
    }
}
