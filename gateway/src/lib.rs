//! HTTP, SSE and MCP in front of a Waypost relay.
