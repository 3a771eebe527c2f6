//! `POST /v1/messages`.

use std::{borrow::Cow, collections::HashMap, error::Error, fmt, time::Duration};

use axum::{
    Json,
    body::Body,
    http::header,
    response::{AppendHeaders, IntoResponse, Response},
};
use base64::Engine;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, IgnoredAny, SeqAccess, Visitor},
};
use utoipa::ToSchema;
use waypost_client::{
    Client, Headers, Key, Message, MessageId, Name, NotStored, Outcome, Refusal, SizeLimit, Timing,
};
use waypost_transport::message::encode_headers;

use crate::{
    caller::Caller,
    json::{BASE64, Shown},
    mcp::token_time,
    problem::Problem,
    recipient,
};

const MAX_LIST: usize = 1000;

/// A string that stays in the request, unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// A message to send.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a message, as an object")]
struct Outgoing<'a> {
    /// A peer, `channel:NAME` or `queue:NAME`; or a request's `waypost-reply-to` header, to answer it.
    #[serde(borrow)]
    #[schema(value_type = String)]
    to: Text<'a>,
    /// The body as text. Give this or `body_base64`.
    #[schema(value_type = Option<String>)]
    body: Option<Text<'a>>,
    /// The body as base64.
    #[schema(value_type = Option<String>)]
    body_base64: Option<Text<'a>>,
    /// Makes it safe to send again: the relay stores one message per key, sender and recipient.
    #[schema(value_type = Option<String>)]
    key: Option<Key>,
    /// Text that travels beside the body.
    #[schema(value_type = Option<HashMap<String, String>>)]
    headers: Option<Headers>,
    /// Like `5m`: it becomes a dead letter unless it is acknowledged by then.
    #[serde(default, with = "humantime_serde")]
    #[schema(value_type = Option<String>)]
    ttl: Option<Duration>,
    /// Like `30s`: it is not delivered until then.
    #[serde(default, with = "humantime_serde")]
    #[schema(value_type = Option<String>)]
    delay: Option<Duration>,
}

/// What became of a message.
#[derive(Serialize, ToSchema)]
struct Sent {
    /// The stored copy, like `bob:42`.
    #[schema(value_type = Option<String>)]
    id: Option<Shown<MessageId>>,
    /// `stored`, `duplicate`, `refused` or `unknown`.
    status: &'static str,
    /// Why it was refused.
    reason: Option<String>,
}

#[derive(ToSchema, Serialize)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes")]
enum OneOrList<T> {
    One(T),
    List(Vec<T>),
}

impl From<&Outcome> for Sent {
    fn from(outcome: &Outcome) -> Self {
        let (id, status, reason) = match outcome {
            Outcome::Stored(id) => (Some(id), "stored", None),
            Outcome::Duplicate(id) => (Some(id), "duplicate", None),
            Outcome::Refused(refusal) => (None, "refused", Some(refusal.to_string())),
            Outcome::Unknown => (None, "unknown", None),
        };
        Self { id: id.cloned().map(Shown), status, reason }
    }
}

/// A message that has been checked.
struct Letter<'a> {
    to: Name,
    body: Cow<'a, [u8]>,
    headers: Headers,
    key: Option<Key>,
    timing: Timing,
}

impl<'a> Letter<'a> {
    fn check(outgoing: Outgoing<'a>) -> Result<Self, Box<dyn Error>> {
        let Outgoing { to, body, body_base64, key, headers, ttl, delay } = outgoing;
        let body = match (body, body_base64) {
            (Some(Text(Cow::Borrowed(text))), None) => text.as_bytes().into(),
            (Some(Text(Cow::Owned(text))), None) => text.into_bytes().into(),
            (None, Some(Text(text))) => {
                BASE64.decode(&*text).map_err(|error| format!("body_base64: {error}"))?.into()
            }
            _ => return Err("give exactly one of `body` and `body_base64`".into()),
        };
        if ttl.is_some_and(|ttl| ttl <= delay.unwrap_or_default()) {
            return Err("with this ttl it would expire before it could be delivered".into());
        }
        let mut headers = headers.unwrap_or_default();
        Ok(Self {
            to: recipient::resolve(&to.0, &mut headers)?,
            body,
            headers,
            key,
            timing: Timing { delay, ttl },
        })
    }

    fn fits(&self, limit: SizeLimit) -> bool {
        limit.allows(encode_headers(&self.headers).len(), self.body.len())
    }

    fn message(&self) -> Message<'_> {
        let message = Message::new(&self.body).headers(&self.headers).timing(self.timing);
        self.key.iter().cloned().fold(message, Message::key)
    }
}

/// Send a message, or a list of up to 1,000
///
/// A list is answered with 200 and an outcome for each. After one is refused for now, no later one
/// to that recipient is stored.
#[utoipa::path(post, path = "/v1/messages", request_body = OneOrList<Outgoing>, responses(
    (status = 200, description = "The outcome, or a list of them", body = OneOrList<Sent>),
    (status = "default", description = "A refusal or an error", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn send(caller: Caller, body: Body) -> Result<Response, Problem> {
    let (json, client) = (caller.read(body).await?, &caller.client);
    if !json.as_ref().trim_ascii_start().starts_with(b"[") {
        let outgoing = serde_json::from_slice(json.as_ref()).map_err(Problem::invalid)?;
        let letter = Letter::check(outgoing).map_err(Problem::invalid)?;
        let outcome = client.send(&letter.to, letter.message()).await.await;
        let sent = Sent::from(&outcome);
        return match outcome.into_result() {
            Ok(_) => Ok(Json(sent).into_response()),
            Err(failure) => Err(explain(client, failure).await),
        };
    }
    let outcomes = send_in_order(client, parse_list(json.as_ref())?).await;
    let for_now = |outcome: &Outcome| match outcome {
        Outcome::Refused(refusal) if !refusal.is_permanent() => Some(NotStored::Refused(*refusal)),
        _ => None,
    };
    let retry_after = match outcomes.iter().find_map(for_now) {
        Some(failure) => explain(client, failure).await.retry_after,
        None => None,
    };
    let headers = AppendHeaders(retry_after.map(|seconds| (header::RETRY_AFTER, seconds)));
    Ok((headers, Json(outcomes.iter().map(Sent::from).collect::<Vec<_>>())).into_response())
}

/// Nothing of a list is sent unless all of it is well formed.
fn parse_list(json: &[u8]) -> Result<Vec<Letter<'_>>, Problem> {
    let mut input = serde_json::Deserializer::from_slice(json);
    let letters = input.deserialize_seq(List).map_err(Problem::invalid)?;
    input.end().map_err(Problem::invalid)?;
    letters.map_err(|count| {
        Problem::refused(Refusal::TooLarge, format!("a list takes {MAX_LIST} messages at most, not {count}"))
    })
}

/// Reads letters in one pass. An error names its item, and a list that is too long yields its length.
struct List;

impl<'a> Visitor<'a> for List {
    type Value = Result<Vec<Letter<'a>>, usize>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of messages")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut letters = Vec::new();
        for index in 0..MAX_LIST {
            let named = |error: &dyn Error| de::Error::custom(format_args!("item {index}: {error}"));
            let Some(outgoing) = items.next_element().map_err(|error| named(&error))? else {
                return Ok(Ok(letters));
            };
            letters.push(Letter::check(outgoing).map_err(|error| named(&*error))?);
        }
        let mut count = MAX_LIST;
        while let Some(IgnoredAny) = items.next_element()? {
            count += 1;
        }
        Ok(if count == MAX_LIST { Ok(letters) } else { Err(count) })
    }
}

async fn send_in_order(client: &Client, letters: Vec<Letter<'_>>) -> Vec<Outcome> {
    let (mut chains, mut queued, limit) = (HashMap::new(), Vec::new(), client.size_limit());
    for letter in letters {
        let to = &letter.to;
        let chain = chains.entry(to.clone()).or_insert_with(|| client.chain(to));
        // One that can never be stored is no reason to hold back those behind it.
        queued.push(if letter.fits(limit) { Some(chain.send(letter.message()).await) } else { None });
    }
    let mut outcomes = Vec::with_capacity(queued.len());
    for pending in queued {
        outcomes.push(match pending {
            Some(pending) => pending.await,
            None => Outcome::Refused(Refusal::TooLarge),
        });
    }
    outcomes
}

async fn explain(client: &Client, failure: NotStored) -> Problem {
    let mut problem = Problem::from(failure);
    if failure == NotStored::Refused(Refusal::RateLimited) {
        problem.retry_after = Some(token_time(client).await.as_secs_f64().ceil() as u64);
    }
    problem
}
