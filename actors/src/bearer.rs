//! Turns a bearer token into a peer, for as long as the token is good.

use std::sync::{Arc, Weak};

use tokio::sync::watch;
use waypost_transport::{Name, access::Epoch, token::Token};

use crate::site::Site;

/// Why a token lets nobody in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    /// It is not one of this relay's, or no longer.
    #[error("the token is cut short, unknown or revoked")]
    Invalid,
    /// The node cannot tell at the moment.
    #[error("the node's directory is out of reach, or out of date")]
    Unavailable,
}

/// The node's present directory, announced anew whenever that changes.
#[derive(Default)]
pub(crate) struct Gate(watch::Sender<Weak<Site>>);

impl Gate {
    pub(crate) fn open(&self, site: &Arc<Site>) {
        self.0.send_replace(Arc::downgrade(site));
    }

    pub(crate) fn site(&self) -> Option<Arc<Site>> {
        self.0.borrow().upgrade()
    }

    pub(crate) fn revised(&self) {
        self.0.send_modify(|_| {});
    }

    pub(crate) fn revisions(&self) -> watch::Receiver<Weak<Site>> {
        self.0.subscribe()
    }

    pub(crate) fn admit(&self, token: &str) -> Result<Bearer, TokenError> {
        let (token, mut site) = (token.parse().map_err(|_| TokenError::Invalid)?, self.revisions());
        let epoch = look_up(&mut site, &token).map_err(|error| {
            // A node that lags may have yet to hear of the token.
            let is_current = site.borrow().upgrade().is_some_and(|site| site.is_current());
            if is_current { error } else { TokenError::Unavailable }
        })?;
        Ok(Bearer { token, epoch, site })
    }
}

fn look_up(site: &mut watch::Receiver<Weak<Site>>, token: &Token) -> Result<Epoch, TokenError> {
    let site = site.borrow_and_update().upgrade().ok_or(TokenError::Unavailable)?;
    let found = site.directory().read(|state| state.bearer(token));
    found.map_err(|_| TokenError::Unavailable)?.ok_or(TokenError::Invalid)
}

/// Someone who has shown a good token.
#[derive(Debug, Clone)]
pub struct Bearer {
    token: Token,
    epoch: Epoch,
    site: watch::Receiver<Weak<Site>>,
}

impl Bearer {
    /// The token's peer.
    pub fn name(&self) -> &Name {
        &self.token.name
    }

    /// Whatever is kept for a bearer must not pass to one of the same name and another epoch.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Returns once the token is void, or the node is gone.
    pub async fn revoked(&self) {
        let mut site = self.site.clone();
        while look_up(&mut site, &self.token) != Err(TokenError::Invalid) && site.changed().await.is_ok() {}
    }
}
