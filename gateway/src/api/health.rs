//! What supervisors and scrapers ask.

use std::sync::Arc;

use axum::extract::State;

use crate::{gateway::Shared, problem::Problem};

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
