//! The HTTP API and its description.

mod health;
mod receive;
mod received;
mod send;
mod work;

use std::sync::Arc;

use axum::{
    Json, Router,
    routing::{get, post},
};
use utoipa::{
    Modify, OpenApi,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};

use crate::gateway::Shared;

pub(crate) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/v1/messages", post(send::send).get(receive::receive))
        .route("/v1/ack", post(receive::ack))
        .route("/v1/messages/{id}/fail", post(work::fail))
        .route("/v1/queues/{name}/lease", post(work::lease))
        .route("/v1/leases/{id}/heartbeat", post(work::heartbeat))
        .route("/v1/leases/{id}/complete", post(work::complete))
        .route("/v1/leases/{id}/abandon", post(work::abandon))
        .route("/healthz", get(health::healthz))
        .route("/readyz", get(health::readyz))
        .route("/metrics", get(health::metrics))
        .route("/openapi.json", get(async || Json(Description::openapi())))
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Waypost", description = "Durable, ordered delivery to a name. MCP is at /mcp and /sse."),
    paths(
        send::send, receive::receive, receive::ack,
        work::fail, work::lease, work::heartbeat, work::complete, work::abandon,
        health::healthz, health::readyz, health::metrics,
    ),
    modifiers(&Tokens),
    security(("token" = [])),
)]
struct Description;

struct Tokens;

impl Modify for Tokens {
    fn modify(&self, description: &mut utoipa::openapi::OpenApi) {
        let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        description.components.get_or_insert_default().add_security_scheme("token", scheme);
    }
}
