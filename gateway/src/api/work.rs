//! Leases on a queue's jobs, and failed attempts at a peer's own messages.
//!
//! A lease is the relay's, not a session's: it lasts for its term, and any node renews or ends it.

use std::time::Duration;

use axum::{
    Json,
    body::Body,
    extract::{
        Path, Query,
        rejection::{PathRejection, QueryRejection},
    },
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use waypost_client::{Fate, Kind, LeaseId, LeaseOptions, Verdict};

use super::{
    receive::{own_seq, parse_wait},
    received::Content,
};
use crate::{
    caller::{Caller, respond},
    problem::Problem,
};

type Segment = Result<Path<String>, PathRejection>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    /// How long to wait for a job: whole seconds, `0s` (the default) to `60s`.
    wait: Option<String>,
}

/// A job that is this worker's for a term.
#[derive(Serialize, ToSchema)]
struct Lease<'a> {
    /// Names the lease in `/v1/leases/{id}`.
    id: String,
    /// The job's id, the same on every attempt.
    job: String,
    /// How long the lease lasts without a heartbeat.
    term_ms: u64,
    /// The first is 1.
    attempt: u32,
    /// Whether one more failure makes it a dead letter.
    last_attempt: bool,
    #[serde(flatten)]
    content: Content<'a>,
}

/// Lease a queue's next job, waiting for one if asked to
#[utoipa::path(post, path = "/v1/queues/{name}/lease", params(("name" = String, Path), Wait), responses(
    (status = 200, description = "A job", body = Lease),
    (status = 204, description = "None came"),
    (status = "default", description = "An error", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn lease(
    caller: Caller,
    name: Segment,
    wait: Result<Query<Wait>, QueryRejection>,
) -> Result<Response, Problem> {
    let queue = Kind::Queue.name(&name?).map_err(Problem::invalid)?;
    let options = LeaseOptions { max: 1, wait: parse_wait(wait?.wait.as_deref())?, detached: true };
    let mut jobs = caller.attend(async { Ok(caller.client.lease(&queue, options).await?) }).await?;
    let Some(job) = jobs.pop() else { return Ok(StatusCode::NO_CONTENT.into_response()) };
    let lease = Lease {
        id: job.lease().to_string(),
        job: job.id().to_string(),
        term_ms: job.term().as_millis() as u64,
        attempt: job.attempt(),
        last_attempt: job.is_last_attempt(),
        content: Content::new(
            job.from(),
            job.lane(),
            job.redelivered(),
            job.sent_at(),
            job.headers(),
            job.body(),
        ),
    };
    let memory = caller.reserve(lease.content.most_json());
    let response = memory.map(|memory| respond(&lease, memory));
    response.inspect_err(|_| drop(job.settle(Verdict::HandBack { delay: Duration::ZERO })))
}

/// A lease as it stands after a request.
#[derive(Serialize, ToSchema)]
pub(super) struct Standing {
    id: String,
    /// How long it now lasts; 0 once it has ended.
    term_ms: u64,
}

fn lease_id(id: Segment) -> Result<LeaseId, Problem> {
    id?.parse().map_err(Problem::invalid)
}

async fn settle(caller: &Caller, lease: LeaseId, verdict: Verdict) -> Result<Json<Standing>, Problem> {
    caller.client.settle(&lease, verdict).await?;
    Ok(Json(Standing { id: lease.to_string(), term_ms: 0 }))
}

/// Renew a lease
#[utoipa::path(post, path = "/v1/leases/{id}/heartbeat", params(("id" = String, Path)), responses(
    (status = 200, description = "It is renewed", body = Standing),
    (status = "default", description = "An error; 409 if the lease is lost", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn heartbeat(caller: Caller, id: Segment) -> Result<Json<Standing>, Problem> {
    let lease = lease_id(id)?;
    let term = caller.client.heartbeat(&lease).await?;
    Ok(Json(Standing { id: lease.to_string(), term_ms: term.as_millis() as u64 }))
}

/// Take a leased job out of its queue
#[utoipa::path(post, path = "/v1/leases/{id}/complete", params(("id" = String, Path)), responses(
    (status = 200, description = "That is on disk", body = Standing),
    (status = "default", description = "An error; 409 if the lease is lost", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn complete(caller: Caller, id: Segment) -> Result<Json<Standing>, Problem> {
    settle(&caller, lease_id(id)?, Verdict::Complete).await
}

/// What an attempt that did not succeed comes to.
#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Cost {
    /// It costs an attempt.
    #[default]
    Fail,
    /// It costs none.
    HandBack,
    /// The message is a dead letter at once.
    Reject,
}

/// Why work on a message has stopped.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Abandonment {
    #[serde(default)]
    verdict: Cost,
    /// For the dead letter.
    why: Option<String>,
    /// Like `30s`: how long until the next attempt, in place of the backoff.
    #[serde(default, with = "humantime_serde")]
    #[schema(value_type = Option<String>)]
    delay: Option<Duration>,
}

async fn verdict(caller: &Caller, body: Body) -> Result<Verdict, Problem> {
    let Abandonment { verdict, why, delay } = match caller.read(body).await?.as_ref() {
        [] => Abandonment::default(),
        json => serde_json::from_slice(json).map_err(Problem::invalid)?,
    };
    let why = why.unwrap_or_else(|| "its worker abandoned it".into());
    Ok(match verdict {
        Cost::Fail => Verdict::Fail { why, delay },
        Cost::HandBack => Verdict::HandBack { delay: delay.unwrap_or_default() },
        Cost::Reject => Verdict::Reject { why },
    })
}

/// Give a leased job up
#[utoipa::path(post, path = "/v1/leases/{id}/abandon", params(("id" = String, Path)), request_body = Option<Abandonment>, responses(
    (status = 200, description = "That is on disk", body = Standing),
    (status = "default", description = "An error; 409 if the lease is lost", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn abandon(caller: Caller, id: Segment, body: Body) -> Result<Json<Standing>, Problem> {
    settle(&caller, lease_id(id)?, verdict(&caller, body).await?).await
}

/// What became of a message after a failed attempt.
#[derive(Serialize, ToSchema)]
pub(super) struct Judged {
    /// `again` if it stays in the outbox, `dead` if it is a dead letter, `gone` if it had ended.
    fate: &'static str,
    /// With `again`: how many attempts have failed.
    attempts: Option<u32>,
    /// With `again`: how long to wait before the next.
    backoff_ms: Option<u64>,
}

/// Count a failed attempt at a message of this peer's own outbox, or reject it
#[utoipa::path(post, path = "/v1/messages/{id}/fail", params(("id" = String, Path)), request_body = Option<Abandonment>, responses(
    (status = 200, description = "That is on disk", body = Judged),
    (status = "default", description = "An error", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn fail(caller: Caller, id: Segment, body: Body) -> Result<Json<Judged>, Problem> {
    let (seq, verdict) = (own_seq(&id?, caller.client.name())?, verdict(&caller, body).await?);
    if !matches!(verdict, Verdict::Fail { delay: None, .. } | Verdict::Reject { .. }) {
        return Err(Problem::invalid("only a queue's job can be put off: leave this message unacknowledged"));
    }
    let (fate, attempts, backoff_ms) = match caller.client.judge(seq, verdict).await? {
        Fate::Again { attempts, after } => ("again", Some(attempts), Some(after.as_millis() as u64)),
        Fate::Dead => ("dead", None, None),
        Fate::Gone => ("gone", None, None),
    };
    Ok(Json(Judged { fate, attempts, backoff_ms }))
}
