//! Who a request is from, and what it may take of the gateway's memory.

use std::{ops::Deref, sync::Arc};

use axum::{
    body::{Body, HttpBody},
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::Serialize;
use tokio::time::timeout;
use waypost_actors::{Bearer, Size, TokenError};
use waypost_client::Refusal;
use waypost_transport::{Load, budget::Permit};

use crate::{
    gateway::Shared,
    json,
    problem::Problem,
    sessions::{Session, Visit},
};

/// A request with a good token.
pub(crate) struct Caller {
    pub(crate) shared: Arc<Shared>,
    bearer: Bearer,
    visit: Visit,
}

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Problem> {
        Self::admit(&parts.headers, shared).await
    }
}

impl Deref for Caller {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.visit
    }
}

/// Bytes, and the memory that they take.
pub(crate) struct Charged(Vec<u8>, #[expect(dead_code, reason = "it is held")] Permit);

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn out_of_memory() -> Problem {
    Problem::refused(Refusal::RelayFull, "this peer's share of gateway.memory is in use")
}

impl Caller {
    pub(crate) async fn admit(headers: &HeaderMap, shared: &Arc<Shared>) -> Result<Self, Problem> {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) =
            given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(|| {
                Problem::unauthorized(
                    "send `Authorization: Bearer TOKEN`; `waypost peer token NAME` makes one",
                )
            })?;
        let bearer = shared.node.authenticate(token.trim()).map_err(|error| match error {
            TokenError::Invalid => Problem::unauthorized(error),
            _ => Problem::unavailable(error),
        })?;
        Ok(Self { visit: shared.visit(&bearer).await?, bearer, shared: shared.clone() })
    }

    /// Returns when whatever waits for this caller must end, and tells why.
    pub(crate) async fn dismissed(&self) -> Problem {
        tokio::select! {
            () = self.shared.stopping.cancelled() => Problem::unavailable("the node is shutting down"),
            () = self.bearer.revoked() => Problem::unauthorized("the token was revoked"),
        }
    }

    /// Runs something that may park, unless the caller is dismissed first.
    pub(crate) async fn attend<T>(
        &self,
        work: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        tokio::select! {
            biased;
            done = work => done,
            problem = self.dismissed() => Err(problem),
        }
    }

    /// Reads a request's body. Memory for it is taken first, so a peer that has none waits in TCP.
    pub(crate) async fn read(&self, body: Body) -> Result<Charged, Problem> {
        let (limit, stall) = (self.shared.settings.max_request.0, self.shared.settings.stall);
        let too_large =
            || Problem::refused(Refusal::TooLarge, format!("a request takes {} at most", Size(limit)));
        let announced = body.size_hint().exact();
        let most = Some(announced.unwrap_or(limit)).filter(|most| *most <= limit).ok_or_else(too_large)?;
        let permit = timeout(stall, self.inbound.take(Load::new(1, most))).await;
        let mut permit = permit.map_err(|_| out_of_memory())?;
        let mut bytes = Vec::with_capacity(announced.unwrap_or(0) as usize);
        let mut chunks = body.into_data_stream();
        let stalled =
            |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "invalid", "the request's body stopped coming");
        while let Some(chunk) = timeout(stall, chunks.next()).await.map_err(stalled)? {
            let chunk = chunk.map_err(Problem::invalid)?;
            if (bytes.len() + chunk.len()) as u64 > most {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        if matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(Problem::invalid("the request is UTF-16: send UTF-8"));
        }
        let json =
            json::screen(&bytes).map_err(|excess| Problem::refused(Refusal::TooLarge, excess.to_string()))?;
        bytes.drain(..bytes.len() - json.len());
        let used = permit.split(Load::one(bytes.len()));
        Ok(Charged(bytes, used))
    }

    /// Takes memory for part of a response. One message of any size must be able to leave.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<Permit, Problem> {
        let bytes = self.shared.settings.max_request.0.min(bytes as u64);
        self.outbound.try_take(Load::new(1, bytes)).ok_or_else(out_of_memory)
    }
}

/// A JSON response that keeps its memory until it is written.
pub(crate) fn respond(value: &impl Serialize, memory: Permit) -> Response {
    let json = json::write(value, memory.load().bytes as usize);
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
    (headers, Bytes::from_owner(Charged(json, memory))).into_response()
}
