//! A message as JSON.

use serde::Serialize;
use utoipa::ToSchema;
use waypost_client::{Delivery, Headers, Lane, MessageId, Name, Timestamp};

use crate::json::Shown;

/// Covers the keys, and the longest values of the fields that a sender does not fill.
const FIELDS: usize = 600;

/// A message from the peer's outbox.
#[derive(Serialize, ToSchema)]
pub(super) struct Received<'a> {
    /// The same on every delivery, like `bob:42`. A live message has none.
    #[schema(value_type = Option<String>)]
    id: Option<Shown<MessageId>>,
    /// Its position in the outbox. A live message has none.
    pub(super) seq: Option<u64>,
    #[schema(value_type = String)]
    to: &'a Name,
    /// The channel that it came through.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    channel: Option<&'a Name>,
    /// With `channel`: whether it mentions this peer.
    #[serde(skip_serializing_if = "Option::is_none")]
    mentioned: Option<bool>,
    #[serde(flatten)]
    pub(super) content: Content<'a>,
}

impl<'a> From<&'a Delivery> for Received<'a> {
    fn from(it: &'a Delivery) -> Self {
        let is_stored = !it.is_live();
        Self {
            id: is_stored.then(|| Shown(it.id())),
            seq: is_stored.then_some(it.seq()),
            to: it.to(),
            channel: it.channel(),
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
pub(super) struct Content<'a> {
    #[schema(value_type = String)]
    from: &'a Name,
    /// `normal`, or `control` for an operator's message.
    #[schema(value_type = String)]
    lane: Shown<Lane>,
    /// Whether it may have been delivered before.
    redelivered: bool,
    /// When the relay took it.
    #[schema(value_type = String, format = DateTime)]
    sent_at: Shown<Timestamp>,
    #[schema(value_type = HashMap<String, String>)]
    headers: Headers,
    /// The body, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    /// The body, if it is not.
    #[serde(skip_serializing_if = "Option::is_none", with = "serde_bytes")]
    #[schema(value_type = Option<String>)]
    body_base64: Option<&'a [u8]>,
}

impl<'a> Content<'a> {
    pub(super) fn new(
        from: &'a Name,
        lane: Lane,
        redelivered: bool,
        sent_at: Timestamp,
        headers: Headers,
        body: &'a [u8],
    ) -> Self {
        let text = str::from_utf8(body).ok();
        Self {
            from,
            lane: Shown(lane),
            redelivered,
            sent_at: Shown(sent_at),
            headers,
            body: text,
            body_base64: text.is_none().then_some(body),
        }
    }

    /// Its message's JSON takes no more bytes than this.
    pub(super) fn most_json(&self) -> usize {
        let is_escaped = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\');
        let spelled = |text: &str| text.len() + 5 * text.bytes().filter(is_escaped).count() + 4;
        let headers = self.headers.iter().flat_map(|(name, value)| [name.as_str(), value]);
        let binary = self.body_base64.map_or(0, |bytes| 4 * bytes.len().div_ceil(3));
        FIELDS + binary + headers.chain(self.body).map(spelled).sum::<usize>()
    }
}
