//! The limits of the HTTP gateway. They are here so that a node has one set of settings.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{InvalidSetting, Size, settings::within};

/// The limits of the HTTP gateway.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewaySettings {
    /// Names that a `Host` header may carry, besides `localhost` and IP addresses.
    pub hosts: Vec<String>,
    /// Other origins whose pages may call the gateway, like `https://app.example`.
    pub origins: Vec<String>,
    /// The most TCP connections.
    pub max_connections: usize,
    /// The most peers with a session. The one that has been idle longest makes way.
    pub max_sessions: usize,
    /// The most requests, tool calls and streams that one peer has open.
    pub max_requests_per_peer: usize,
    /// The largest request body. It leaves room for the JSON spelling of the largest message.
    pub max_request: Size,
    /// Bodies in memory: half for requests, half for responses.
    pub memory: Size,
    /// The most events that one MCP session has pending, calls in progress included.
    pub stream_events: u64,
    /// Likewise, in serialized bytes.
    pub stream_bytes: Size,
    /// The most mail in one tool result. Hosts cut results at about three times this.
    pub page: Size,
    /// How long pending output, or a request's body, may go without progress.
    #[serde(with = "humantime_serde")]
    pub stall: Duration,
    /// A session with no request ends after this long. The next request starts another.
    #[serde(with = "humantime_serde")]
    pub session_idle: Duration,
}

impl Default for GatewaySettings {
    fn default() -> Self {
        Self {
            hosts: Vec::new(),
            origins: Vec::new(),
            max_connections: 4096,
            max_sessions: 4096,
            max_requests_per_peer: 512,
            max_request: Size(32 << 20),
            memory: Size(256 << 20),
            stream_events: 256,
            stream_bytes: Size(16 << 20),
            page: Size(32 << 10),
            stall: Duration::from_secs(15),
            session_idle: Duration::from_secs(120),
        }
    }
}

impl GatewaySettings {
    /// Checks every rule.
    pub fn check(&self) -> Result<(), InvalidSetting> {
        let size =
            |key, value, least, most, why| within(key, value, Size(least), Size(most), why, Size::to_string);
        let count = |key, value: u64| within(key, value, 1, 1 << 24, "", u64::to_string);
        let time = |key, value| {
            let (least, most) = (Duration::from_millis(1), Duration::from_secs(24 * 3600));
            within(key, value, least, most, "", |time: &Duration| format!("{time:?}"))
        };
        count("gateway.max_connections", self.max_connections as u64)?;
        count("gateway.max_sessions", self.max_sessions as u64)?;
        count("gateway.max_requests_per_peer", self.max_requests_per_peer as u64)?;
        count("gateway.stream_events", self.stream_events)?;
        size("gateway.max_request", self.max_request, 1 << 10, 1 << 30, "")?;
        size("gateway.stream_bytes", self.stream_bytes, 2 << 10, 1 << 30, "")?;
        size("gateway.page", self.page, 2 << 10, 1 << 20, "")?;
        let least = 8 * self.max_request.max(self.stream_bytes).0;
        size("gateway.memory", self.memory, least, 1 << 56, " (8 times max_request and stream_bytes)")?;
        time("gateway.stall", self.stall)?;
        time("gateway.session_idle", self.session_idle)
    }
}
