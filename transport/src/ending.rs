//! Why a connection is closed.

use std::fmt;

use quinn::{ApplicationClose, Connection, ConnectionError, VarInt};

/// The application close code of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The client is done.
    Done = 0,
    /// A frame was malformed, cut short, too large or out of place.
    Protocol = 1,
    /// The certificate or invite gives no access. Trying again will not help.
    Denied = 2,
    /// Pending output made no progress.
    Stalled = 3,
    /// Nothing was heard for too long.
    Silent = 4,
    /// An operator closed it.
    Kicked = 5,
    /// The same client has connected again.
    Replaced = 6,
    /// The node is stopping.
    Shutdown = 7,
    /// An actor that served it has failed, or its terms have changed. Connect again.
    Restart = 8,
    /// The node cannot reach a leader that the session waits for. Another node may.
    Stranded = 20,
}

impl Ending {
    /// Closes `connection` with this code, and `detail` for whoever reads the other side's log.
    pub fn close(self, connection: &Connection, detail: &str) {
        connection.close((self as u32).into(), detail.as_bytes());
    }

    /// Whether `error` is the peer closing with this code.
    pub fn caused(self, error: &ConnectionError) -> bool {
        matches!(error, ConnectionError::ApplicationClosed(close) if close.error_code == (self as u32).into())
    }
}

/// Why one side stops using a connection.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Hangup {
    /// This side decided to.
    #[error("{1}")]
    Local(Ending, String),
    /// The other side or the network did.
    #[error("{}", Lost(.0))]
    Lost(#[from] ConnectionError),
}

impl Hangup {
    /// The other side broke the protocol.
    pub fn protocol(detail: impl fmt::Display) -> Self {
        Self::Local(Ending::Protocol, format!("bad frame: {detail}"))
    }

    /// The other side has no access.
    pub fn denied(detail: impl fmt::Display) -> Self {
        Self::Local(Ending::Denied, detail.to_string())
    }

    /// This side cannot go on for now.
    pub fn restart(detail: impl fmt::Display) -> Self {
        Self::Local(Ending::Restart, detail.to_string())
    }

    /// What ends the streams of a shared link: one more than its [`Ending`], since a stream that is
    /// merely dropped ends with 0.
    pub(crate) fn code(&self) -> VarInt {
        let ending = match self {
            Self::Local(ending, _) => *ending as u32,
            Self::Lost(ConnectionError::ApplicationClosed(close)) => {
                close.error_code.into_inner().min(255) as u32
            }
            Self::Lost(_) => Ending::Silent as u32,
        };
        (ending + 1).into()
    }

    /// A stream that ended with such a code, as if its connection had.
    pub(crate) fn told(code: VarInt) -> Self {
        let error_code = VarInt::from_u32(code.into_inner().min(256) as u32 - 1);
        Self::Lost(ConnectionError::ApplicationClosed(ApplicationClose {
            error_code,
            reason: "its stream was ended".into(),
        }))
    }

    /// Whether either side ended it with this code.
    pub fn is(&self, ending: Ending) -> bool {
        match self {
            Self::Local(own, _) => *own == ending,
            Self::Lost(error) => ending.caused(error),
        }
    }

    /// Tells the other side, if it does not know.
    pub fn close(&self, connection: &Connection) {
        if let Self::Local(ending, detail) = self {
            ending.close(connection, detail);
        }
    }
}

/// Shows a connection error with the other side's words escaped.
struct Lost<'a>(&'a ConnectionError);

impl fmt::Display for Lost<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self.0 {
            ConnectionError::ApplicationClosed(close) => String::from_utf8_lossy(&close.reason).into_owned(),
            other => other.to_string(),
        };
        text.chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { write!(f, "{c}") }
        })
    }
}
