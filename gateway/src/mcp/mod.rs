//! MCP: one set of tools, served on stdio, Streamable HTTP and legacy HTTP+SSE.
//!
//! rmcp gives the protocol's types and its handling of one request. The transports are ours:
//! rmcp's start a task for every request without a bound, and never tell that a result was written.

mod agent;
mod bell;
mod company;
mod conversation;
mod feed;
mod fence;
mod http;
mod inbox;
mod ledger;
mod output;
mod page;
mod post;
mod protocol;
mod receipt;
mod stdio;
mod tools;
mod tray;

pub(crate) use http::{Conversations, routes};
pub(crate) use ledger::SharedLedger;
pub(crate) use post::token_time;
pub use stdio::{serve_stdio, serve_stdio_sealing};
