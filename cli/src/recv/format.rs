//! How a message is printed.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;
use waypost_client::{Delivery, Headers, Lane, Name, Seq, Timestamp};

pub(super) enum Format {
    /// The body and a newline.
    Line,
    /// The body alone.
    Raw,
    Json(Spellings),
}

impl Format {
    pub(super) fn write(&mut self, delivery: &Delivery, buffer: &mut Vec<u8>) {
        match self {
            Self::Line | Self::Raw => buffer.extend_from_slice(delivery.body()),
            Self::Json(spellings) => {
                serde_json::to_writer(&mut *buffer, &spellings.object(delivery))
                    .expect("it is all text and numbers");
            }
        }
        if !matches!(self, Self::Raw) {
            buffer.push(b'\n');
        }
    }
}

#[derive(Serialize)]
struct Object<'a> {
    /// A live message has neither.
    id: Option<&'a str>,
    seq: Option<Seq>,
    from: &'a Name,
    to: &'a Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<&'a Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mentioned: Option<bool>,
    lane: &'static str,
    redelivered: bool,
    sent_at: &'a str,
    headers: Headers,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    sealed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

/// Text that is kept from one message to the next, since thousands in a row share their time.
#[derive(Default)]
pub(super) struct Spellings {
    id: String,
    time: Option<Timestamp>,
    sent_at: String,
}

impl Spellings {
    fn object<'a>(&'a mut self, delivery: &'a Delivery) -> Object<'a> {
        self.id.clear();
        self.id.extend([delivery.to().as_str(), ":", itoa::Buffer::new().format(delivery.seq())]);
        if self.time.replace(delivery.sent_at()) != self.time {
            self.sent_at = delivery.sent_at().to_string();
        }
        let body = str::from_utf8(delivery.body()).ok();
        let is_stored = !delivery.is_live();
        Object {
            id: is_stored.then_some(&self.id),
            seq: is_stored.then_some(delivery.seq()),
            from: delivery.from(),
            to: delivery.to(),
            channel: delivery.channel(),
            mentioned: delivery.channel().map(|_| delivery.mentioned()),
            lane: match delivery.lane() {
                Lane::Control => "control",
                Lane::Normal => "normal",
            },
            redelivered: delivery.redelivered(),
            sent_at: &self.sent_at,
            headers: delivery.headers(),
            sealed: delivery.was_sealed(),
            body,
            body_base64: body.is_none().then(|| STANDARD.encode(delivery.body())),
        }
    }
}
