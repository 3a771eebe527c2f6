//! Taking a renewed certificate into use.

use std::{
    error::Error,
    fs::{File, TryLockError},
    path::Path,
    sync::Arc,
};

use waypost_transport::tls::{self, TlsError};

use crate::{Client, Credentials, client::Shared, dial::Dialer};

impl Client {
    /// Its credentials, with the newest certificate that the relay has issued. Those that came
    /// from a home are kept up to date there; any others are the application's to store.
    pub fn credentials(&self) -> Credentials {
        self.shared().credentials.lock().clone()
    }
}

/// It blocks for one synced write, weeks apart: a short command must not exit before that is done.
pub(crate) fn adopt(shared: &Shared, dialer: &Dialer, certificate: String) -> Result<(), TlsError> {
    let renewed = Credentials { certificate, ..shared.credentials.lock().clone() };
    // This fails unless the certificate is for the client's key.
    *dialer.tls.lock() = Arc::new(tls::client(&renewed, tls::VERSIONS)?);
    if let Some(Err(error)) = renewed.home.as_deref().map(|home| save(home, &renewed)) {
        tracing::warn!(%error, "cannot save the renewed certificate");
    }
    *shared.credentials.lock() = renewed;
    Ok(())
}

/// Changes only the certificate, and only if the home still holds its key.
fn save(home: &Path, renewed: &Credentials) -> Result<(), Box<dyn Error>> {
    let lock = File::open(home)?;
    match lock.try_lock() {
        // Another process is saving one that is as good, or logging in anew.
        Err(TryLockError::WouldBlock) => return Ok(()),
        locked => locked?,
    }
    let stored = Credentials::load(home)?;
    if stored.key == renewed.key {
        Credentials { certificate: renewed.certificate.clone(), ..stored }.save(home)?;
    }
    Ok(())
}
