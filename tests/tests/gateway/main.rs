//! HTTP, SSE and MCP, over real loopback sockets.
#![allow(clippy::unwrap_used)]

mod agents;
mod api;
mod attention;
mod cluster;
mod host;
mod hub;
mod leases;
mod orders;
mod polls;
mod streams;
mod tls;
mod waking;
