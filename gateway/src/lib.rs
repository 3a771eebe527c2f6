//! HTTP, SSE and MCP for the Waypost message relay. `docs/http.md` and `docs/mcp.md` are the manual.
//!
//! A bearer token opens a session: a [`waypost_client::Client`] that acts as the token's peer. To
//! the node that is an ordinary session, so windows, admission, dedup and routing are the same
//! code as for every other peer.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use waypost_actors::{Node, NodeOptions};
//! use waypost_gateway::{Gateway, GatewayOptions};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let node = Arc::new(Node::start(NodeOptions::new("relay-home")).await?);
//! let gateway = Gateway::start(node.clone(), GatewayOptions::default())?;
//! println!("serving {}", gateway.url());
//! gateway.shutdown().await;
//! node.shutdown().await?;
//! # Ok(())
//! # }
//! ```

mod api;
mod caller;
mod certificate;
mod connection;
mod cursor;
mod gateway;
mod guard;
mod hold;
mod json;
mod mcp;
mod order;
mod problem;
mod recipient;
mod sealing;
mod sessions;

pub use certificate::{CertificateError, CertificateFiles};
pub use gateway::{Gateway, GatewayOptions, StartError, Usage};
pub use mcp::{serve_stdio, serve_stdio_sealing};
pub use order::Order;
pub use sealing::Sealing;
