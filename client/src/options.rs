//! A client's settings.

use std::time::Duration;

use waypost_transport::{Load, Name};

use crate::Network;

/// How a client behaves. Change what you need and take the rest from `Options::default()`.
#[derive(Debug, Clone)]
pub struct Options {
    /// For the administrator's credentials: the peer to act as.
    pub acting_as: Option<Name>,
    /// How long sends to a recipient, a request or a confirmation may go without progress.
    /// 30 s. With `None` they wait for as long as it takes.
    pub timeout: Option<Duration>,
    /// How long an attempt to connect may take. With `None`, 10 s at first and then what the
    /// relay sets for the peer's profile.
    pub connect_timeout: Option<Duration>,
    /// The most that may be unconfirmed for one recipient: 32,768 messages and 32 MiB.
    pub peer_window: Load,
    /// The most that may be unconfirmed for all recipients: 65,536 messages and 64 MiB.
    pub ack_capacity: Load,
    /// Whether sends wait out a temporary refusal. If not, it fails all that wait for that recipient.
    pub wait_for_room: bool,
    /// Whether it also dials the nodes that the cluster tells it of. Yes.
    pub learns_relays: bool,
    /// The UDP sockets to use. Clients that share one still have a connection each.
    pub network: Network,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            acting_as: None,
            timeout: Some(Duration::from_secs(30)),
            connect_timeout: None,
            peer_window: Load::new(32_768, 32 << 20),
            ack_capacity: Load::new(65_536, 64 << 20),
            wait_for_room: true,
            learns_relays: true,
            network: Network::default(),
        }
    }
}
