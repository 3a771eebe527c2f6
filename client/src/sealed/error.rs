//! What can stop sealed traffic.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::Identity;
use crate::{Denial, Error, Name, NotStored, Refusal};

/// A failure to seal or to open.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum SealedError {
    /// The peer has published no key packages.
    #[error(
        "{0} has published no keys: it does so by running `waypost sealed fingerprint` or `waypost recv`"
    )]
    NoKeys(Name),
    /// The peer's identity is not the one that was pinned.
    #[error(
        "the identity of {peer} has changed from {pinned} to {offered}: compare that with `waypost sealed \
         fingerprint` on {peer}'s side, then run `waypost sealed trust {peer}`"
    )]
    IdentityChanged {
        /// The peer.
        peer: Name,
        /// What it was.
        pinned: Identity,
        /// What it is said to be.
        offered: Identity,
    },
    /// The peer has pinned another identity for this one.
    #[error("{0} knows you by another identity, and has yet to accept this one with `waypost sealed trust`")]
    Distrusted(Name),
    /// A client that acts as a peer does not displace that peer's own identity.
    #[error("another home holds the sealing identity of {0}: run this there")]
    HeldElsewhere(Name),
    /// What the relay handed out is no key package of the pinned identity.
    #[error("the key package of {0} is unusable: {1}")]
    BadPackage(Name, String),
    /// Messages that the peer could not open are not yet stored again. Later ones wait behind them.
    #[error("{0} could not open earlier messages, and sending them again failed: {1}")]
    NotResent(Name, NotStored),
    /// So many messages were stored, and will never be opened.
    #[error("{0} could not open {1} sealed messages, and they cannot be sealed again")]
    Lost(Name, u64),
    /// Another process kept this lock for the client's whole timeout.
    #[error("another process kept {} for the whole timeout", .0.display())]
    Busy(PathBuf),
    /// OpenMLS failed on this home's own state.
    #[error("OpenMLS failed: {0}")]
    Mls(String),
    /// A file cannot be used, is damaged, or is from a later release.
    #[error(transparent)]
    Storage(#[from] waypost_storage::Error),
    /// A request to the relay failed.
    #[error(transparent)]
    Client(#[from] Error),
}

impl SealedError {
    /// Names the file in an error of the operating system.
    pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| waypost_storage::Error::Io(path.into(), Arc::new(error)).into()
    }

    /// The reason to give for messages that it kept from being sealed.
    pub fn refusal(&self) -> Refusal {
        match self {
            Self::Client(Error::Denied(Denial::UnknownPeer(_))) => Refusal::UnknownRecipient,
            Self::Client(Error::Denied(Denial::Forbidden) | Error::AccessDenied(_))
            | Self::NoKeys(_)
            | Self::IdentityChanged { .. }
            | Self::Distrusted(_)
            | Self::HeldElsewhere(_)
            | Self::BadPackage(..) => Refusal::Forbidden,
            Self::NotResent(_, NotStored::Refused(refusal)) => *refusal,
            _ => Refusal::Unavailable,
        }
    }
}
