//! The gateway's TLS certificate, read again whenever its files have changed.

use std::{
    convert::Infallible,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

const WARNING_SPAN: Duration = Duration::from_secs(14 * 24 * 3600);
const WARNING_PERIOD: Duration = Duration::from_secs(6 * 3600);

/// Where a certificate chain and its key are, as PEM.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CertificateFiles {
    /// The chain, leaf first.
    pub chain: PathBuf,
    /// The leaf's key.
    pub key: PathBuf,
}

/// A certificate or key that cannot be served.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {} for TLS: {}", .0.display(), .1)]
pub struct CertificateError(PathBuf, String);

/// Changes when a file is rewritten or replaced.
type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Debug)]
struct Loaded {
    key: Arc<CertifiedKey>,
    expires: SystemTime,
}

impl CertificateFiles {
    pub(crate) fn check(&self) -> Result<(), CertificateError> {
        self.read().map(drop)
    }

    fn stamps(&self) -> [Stamp; 2] {
        let stamp = |file: fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        [&self.chain, &self.key].map(|path| fs::metadata(path).ok().map(stamp))
    }

    fn read(&self) -> Result<Loaded, CertificateError> {
        let fault = |path: &Path, why: &dyn std::fmt::Display| CertificateError(path.into(), why.to_string());
        let pem = |path: &Path| waypost_transport::text::read_pem(path).map_err(|error| fault(path, &error));
        let chain =
            CertificateDer::pem_slice_iter(pem(&self.chain)?.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain = chain.map_err(|error| fault(&self.chain, &error))?;
        let leaf = chain.first().and_then(|leaf| x509_parser::parse_x509_certificate(leaf).ok());
        let (_, leaf) = leaf.ok_or_else(|| fault(&self.chain, &"it holds no certificate"))?;
        let not_after = leaf.validity().not_after.timestamp();
        let expires = SystemTime::UNIX_EPOCH + Duration::from_secs(not_after.try_into().unwrap_or(0));

        // The parser's own errors may quote the key.
        let key = PrivateKeyDer::from_pem_slice(pem(&self.key)?.as_bytes())
            .map_err(|_| fault(&self.key, &"it holds no private key"))?;
        let key = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
            .map_err(|error| fault(&self.key, &format!("it is not this certificate's key ({error})")))?;
        Ok(Loaded { key: Arc::new(key), expires })
    }
}

/// Each handshake looks at the files' stamps, so a replacement needs no signal and no timer.
#[derive(Debug)]
pub(crate) struct LiveCertificate {
    files: CertificateFiles,
    state: Mutex<([Stamp; 2], Loaded)>,
}

impl LiveCertificate {
    /// An expired certificate is taken here: the node must start for its other peers.
    pub(crate) fn load(files: CertificateFiles) -> Result<Arc<Self>, CertificateError> {
        let state = Mutex::new((files.stamps(), files.read()?));
        Ok(Arc::new(Self { files, state }))
    }

    pub(crate) fn server_config(self: &Arc<Self>) -> Arc<ServerConfig> {
        let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .expect("the provider has suites for its own versions")
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"http/1.1".into()];
        Arc::new(config)
    }

    pub(crate) async fn warn_of_expiry(&self) -> Infallible {
        loop {
            self.current();
            self.warn_if_due(self.state.lock().1.expires);
            tokio::time::sleep(WARNING_PERIOD).await;
        }
    }

    fn warn_if_due(&self, expires: SystemTime) {
        let (file, at) = (self.files.chain.display(), || humantime::format_rfc3339_seconds(expires));
        match expires.duration_since(SystemTime::now()) {
            Ok(left) if left > WARNING_SPAN => {}
            Ok(_) => tracing::warn!(%file, at = %at(), "the HTTP certificate expires soon"),
            Err(_) => tracing::error!(%file, at = %at(), "the HTTP certificate has expired"),
        }
    }

    fn current(&self) -> Arc<CertifiedKey> {
        let (seen, loaded) = &mut *self.state.lock();
        let stamps = self.files.stamps();
        if std::mem::replace(seen, stamps) != stamps {
            let unexpired = |new: Loaded| match new.expires > SystemTime::now() {
                true => Ok(new),
                false => Err(CertificateError(self.files.chain.clone(), "it has expired".into())),
            };
            match self.files.read().and_then(unexpired) {
                Ok(new) => {
                    tracing::info!(file = %self.files.chain.display(), "reloaded the HTTP certificate");
                    self.warn_if_due(new.expires);
                    *loaded = new;
                }
                Err(error) => tracing::error!(%error, "refused a new HTTP certificate, and kept the old one"),
            }
        }
        loaded.key.clone()
    }
}

impl ResolvesServerCert for LiveCertificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }
}
