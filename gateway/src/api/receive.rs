//! `GET /v1/messages` and `POST /v1/ack`.
//!
//! A poll has the hold only while it lasts and the gateway keeps nothing between polls, so there
//! is nothing to lose when one is cancelled, and the next may go to any node.

use std::time::Duration;

use axum::{
    body::Body,
    extract::{Query, rejection::QueryRejection},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout, timeout_at};
use utoipa::{IntoParams, ToSchema};
use waypost_client::{Claim, Delivery, Error, HoldEnd, Lane, MessageId, Name, Seq, Seqs};
use waypost_transport::budget::Permit;

use super::received::Received;
use crate::{
    caller::{Caller, respond},
    cursor::{Cursor, acknowledge},
    hold::{Hold, parse_pull},
    problem::Problem,
    sessions::PATIENCE,
};

const DEFAULT_MAX: u64 = 100;
const MAX_MESSAGES: u64 = 10_000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Poll {
    /// How long to wait if nothing is there: whole seconds, `0s` (the default) to `60s`.
    wait: Option<String>,
    /// The cursor of an earlier answer, whose messages are acknowledged first.
    ack: Option<String>,
    /// The most messages to return: 1 to 10,000; 100 by default.
    max: Option<u64>,
    /// `all`, or a channel: also takes what the peer's attention or a quiet channel holds.
    pull: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Batch<'a> {
    /// Both lanes, sorted by sequence.
    messages: Vec<Received<'a>>,
    /// Acknowledges exactly these messages.
    cursor: String,
}

pub(super) fn parse_wait(text: Option<&str>) -> Result<Duration, Problem> {
    waypost_client::Poll::parse_wait(text.unwrap_or("0s")).map_err(Problem::invalid)
}

/// Receive messages, waiting for them if asked to
#[utoipa::path(get, path = "/v1/messages", params(Poll), responses(
    (status = 200, description = "Messages. They come again until they are acknowledged", body = Batch),
    (status = 204, description = "Nothing came"),
    (status = "default", description = "An error; 409 if a newer receiver took over", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn receive(
    caller: Caller,
    poll: Result<Query<Poll>, QueryRejection>,
) -> Result<Response, Problem> {
    let Query(Poll { wait, ack, max, pull }) = poll?;
    let pull = parse_pull(pull.as_deref()).map_err(Problem::invalid)?;
    let (client, deadline) = (&caller.client, Instant::now() + parse_wait(wait.as_deref())?);
    let max = Some(max.unwrap_or(DEFAULT_MAX)).filter(|max| (1..=MAX_MESSAGES).contains(max));
    let max = max.ok_or_else(|| Problem::invalid(format!("max is from 1 to {MAX_MESSAGES}")))?;
    if let Some(cursor) = ack.filter(|cursor| !cursor.is_empty()) {
        acknowledge(client, &Cursor::parse(&cursor, client.name()).map_err(Problem::invalid)?.seqs);
    }
    let mut answer = Answer { caller: &caller, messages: Vec::new(), memory: None, shortage: None };
    let gathered = caller.attend(async {
        let holding = in_time(caller.reader.hold(Claim::Takeover, Some(max)));
        let (hold, ()) = tokio::try_join!(holding, client.confirm_acks())?;
        let mut hold = hold.with_ciphertext();
        hold.pull(pull, max).await?;
        match answer.gather(&mut hold, deadline).await {
            // What is sound goes out now, and the next poll reports the damage.
            Err(Error::HoldEnded(HoldEnd::Damaged { .. })) if !answer.messages.is_empty() => Ok(()),
            gathered => Ok(gathered?),
        }
    });
    gathered.await?;
    answer.finish()
}

async fn in_time<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(PATIENCE, work).await.unwrap_or(Err(Error::Unconfirmed))
}

/// Each message takes its memory as it arrives, and the first that finds none ends the answer.
struct Answer<'a> {
    caller: &'a Caller,
    messages: Vec<Delivery>,
    memory: Option<Permit>,
    shortage: Option<Problem>,
}

impl Answer<'_> {
    async fn gather(&mut self, hold: &mut Hold, deadline: Instant) -> Result<(), Error> {
        in_time(hold.drain(|delivery| self.add(delivery))).await?;
        if self.messages.is_empty()
            && self.shortage.is_none()
            && Instant::now() < deadline
            && let Ok(first) = timeout_at(deadline, hold.next()).await
        {
            let (first, second) = (first?, hold.try_next());
            // A lone message goes at once. A control message may have overtaken the one that it answers.
            let may_have_company = second.is_some() || first.lane() == Lane::Control;
            if [first].into_iter().chain(second).all(|delivery| self.add(delivery)) && may_have_company {
                in_time(hold.drain(|delivery| self.add(delivery))).await?;
            }
        }
        Ok(())
    }

    fn add(&mut self, delivery: Delivery) -> bool {
        match (self.caller.reserve(Received::from(&delivery).content.most_json()), &mut self.memory) {
            (Ok(more), Some(memory)) => memory.merge(more),
            (Ok(first), none) => *none = Some(first),
            (Err(shortage), _) => {
                self.shortage = Some(shortage);
                return false;
            }
        }
        self.messages.push(delivery);
        true
    }

    fn finish(self) -> Result<Response, Problem> {
        let Self { caller, messages, memory, shortage } = self;
        let Some(memory) = memory else {
            return shortage.map_or(Ok(StatusCode::NO_CONTENT.into_response()), Err);
        };
        let mut messages: Vec<_> = messages.iter().map(Received::from).collect();
        messages.sort_by_key(|message| message.seq.unwrap_or(Seq::MAX));
        let seqs = messages.iter().filter_map(|message| Some(message.seq?..message.seq? + 1)).collect();
        let cursor = Cursor { seqs, part: None }.spell(caller.client.name());
        Ok(respond(&Batch { messages, cursor }, memory))
    }
}

/// What to acknowledge: one of the two.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Acknowledgement {
    /// The cursor of an answer.
    cursor: Option<String>,
    /// Up to 10,000 ids from this peer's outbox.
    ids: Option<Vec<String>>,
}

fn own_seqs(ids: &[String], owner: &Name) -> Result<Seqs, Problem> {
    if ids.len() as u64 > MAX_MESSAGES {
        return Err(Problem::invalid(format!("give {MAX_MESSAGES} ids at most")));
    }
    ids.iter().map(|id| own_seq(id, owner).map(|seq| seq..seq + 1)).collect()
}

pub(super) fn own_seq(id: &str, owner: &Name) -> Result<Seq, Problem> {
    match id.parse().map_err(Problem::invalid)? {
        MessageId { to, seq } if to == *owner => Ok(seq),
        other => Err(Problem::forbidden(format!("{other} is not in the outbox of {owner}"))),
    }
}

/// Acknowledge messages
#[utoipa::path(post, path = "/v1/ack", request_body = Acknowledgement, responses(
    (status = 204, description = "That is on disk, and they never come again"),
    (status = "default", description = "An error", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn ack(caller: Caller, body: Body) -> Result<StatusCode, Problem> {
    let (json, client) = (caller.read(body).await?, &caller.client);
    let seqs = match serde_json::from_slice(json.as_ref()).map_err(Problem::invalid)? {
        Acknowledgement { cursor: Some(cursor), ids: None } => {
            Cursor::parse(&cursor, client.name()).map_err(Problem::invalid)?.seqs
        }
        Acknowledgement { cursor: None, ids: Some(ids) } => own_seqs(&ids, client.name())?,
        _ => return Err(Problem::invalid("give exactly one of `cursor` and `ids`")),
    };
    acknowledge(client, &seqs);
    client.confirm_acks().await?;
    Ok(StatusCode::NO_CONTENT)
}
