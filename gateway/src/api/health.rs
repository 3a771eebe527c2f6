//! What supervisors and scrapers ask.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    http::{HeaderMap, header},
    response::IntoResponse,
};
use waypost_client::Role;

use crate::{caller::Caller, connection::Connection, gateway::Shared, problem::Problem};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Whether the process answers
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "It does")))]
pub(super) async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the node takes messages
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = 200, description = "It does"),
    (status = 503, description = "It does not", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn readyz(State(shared): State<Arc<Shared>>) -> Result<&'static str, Problem> {
    let is_ready = shared.node.is_ready() && !shared.stopping.is_cancelled();
    is_ready.then_some("ready\n").ok_or_else(|| Problem::unavailable("the node takes no messages now"))
}

/// The node's metrics
///
/// Open on loopback. From elsewhere, or behind a proxy, it needs a viewer's or an operator's token.
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "OpenMetrics text"),
    (status = "default", description = "An error", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn metrics(
    State(shared): State<Arc<Shared>>,
    Extension(connection): Extension<Arc<Connection>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    if shared.behind_proxy || !connection.remote.ip().to_canonical().is_loopback() {
        let caller = Caller::admit(&headers, &shared).await?;
        if caller.client.peer(caller.client.name()).await?.role == Role::Member {
            return Err(Problem::forbidden("only a viewer or an operator may read the metrics"));
        }
    }
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], shared.node.metrics()))
}
