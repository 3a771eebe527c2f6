//! What can go wrong, apart from the outcome of a send.

use std::time::Duration;

use waypost_transport::{call::Denial, frame::HoldEnd, tls::TlsError};

/// A failure of the client.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No address answered.
    #[error(
        "no relay answered at {relays} within {waited:?}: check that one is running, and that UDP to it is not \
         blocked (Waypost uses QUIC); without UDP, use the relay's HTTP gateway"
    )]
    Unreachable {
        /// The addresses that were tried.
        relays: String,
        /// For how long.
        waited: Duration,
    },
    /// An address cannot be resolved, or the connection broke.
    #[error("cannot reach the relay: {0}")]
    Link(String),
    /// One side does not trust the other's certificate.
    #[error("this relay and these credentials do not trust each other: {0}")]
    Untrusted(String),
    /// The relay speaks no version that this client does.
    #[error("the relay and this client have no protocol version in common: upgrade the older one")]
    NoCommonVersion,
    /// The certificate or invite gives no access.
    #[error("the relay denied access: {0}")]
    AccessDenied(String),
    /// The credentials are unusable.
    #[error(transparent)]
    Credentials(#[from] TlsError),
    /// A home cannot take new credentials.
    #[error("{0}")]
    Home(String),
    /// The relay would not do what was asked.
    #[error(transparent)]
    Denied(#[from] Denial),
    /// The receiver gets no more messages.
    #[error(transparent)]
    HoldEnded(#[from] HoldEnd),
    /// This client has a receiver already.
    #[error("this client already has a receiver")]
    AlreadyReceiving,
    /// No reply came, so the request may or may not have taken effect.
    #[error("the relay did not confirm in time: the outcome is unknown")]
    Unconfirmed,
    /// The client was closed.
    #[error("the client is closed")]
    Closed,
}

impl Error {
    pub(crate) fn misfit() -> Self {
        Self::Link("the relay's reply does not fit the request".into())
    }
}
