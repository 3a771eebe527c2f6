//! Mutual TLS 1.3 under a relay's own certificate authority. ALPN negotiates the protocol version.

use std::{sync::Arc, time::Duration};

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{CryptoProvider, aws_lc_rs::cipher_suite},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
    time_provider::TimeProvider,
};

use crate::{
    credentials::Credentials,
    secret::{Fingerprint, PrivateKey},
};

/// The protocol versions that this release speaks, the preferred first.
pub const VERSIONS: &[&str] = &["waypost/1"];
/// The name in every node's certificate. The authority is what identifies a relay, so its
/// addresses can change.
pub const RELAY_NAME: &str = "relay.waypost.invalid";

/// A certificate or key that TLS cannot use.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("unusable certificate or key: {0}")]
pub struct TlsError(String);

fn unusable(error: impl ToString) -> TlsError {
    TlsError(error.to_string())
}

/// The first certificate in `pem`.
pub fn certificate(pem: &str) -> Result<CertificateDer<'static>, TlsError> {
    CertificateDer::from_pem_slice(pem.as_bytes()).map_err(unusable)
}

fn private_key(key: &PrivateKey) -> Result<PrivateKeyDer<'static>, TlsError> {
    // The parser's own errors may quote a line of the key.
    PrivateKeyDer::from_pem_slice(key.0.as_bytes()).map_err(|_| unusable("the key is not PEM"))
}

fn provider() -> Arc<CryptoProvider> {
    let cipher_suites =
        vec![cipher_suite::TLS13_AES_128_GCM_SHA256, cipher_suite::TLS13_CHACHA20_POLY1305_SHA256];
    Arc::new(CryptoProvider { cipher_suites, ..rustls::crypto::aws_lc_rs::default_provider() })
}

/// The time that TLS is told: one at which every certificate was valid. A client's clock may be
/// anywhere, and a node judges a peer's expiry itself, so that it can renew what has expired.
#[derive(Debug)]
struct Timeless;

impl TimeProvider for Timeless {
    fn current_time(&self) -> Option<UnixTime> {
        // Certificates begin in 1975.
        Some(UnixTime::since_unix_epoch(Duration::from_hours(6 * 365 * 24)))
    }
}

fn roots(authority: CertificateDer<'_>) -> Result<RootCertStore, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(authority).map(|()| roots)
}

fn alpn(versions: &[&str]) -> Vec<Vec<u8>> {
    versions.iter().map(|version| version.as_bytes().into()).collect()
}

/// A node's side. A client without a certificate passes the handshake, and may only enrol.
pub fn server(authority: &str, own: &str, key: &PrivateKey) -> Result<QuicServerConfig, TlsError> {
    let authority = certificate(authority)?;
    let roots = Arc::new(roots(authority.clone()).map_err(unusable)?);
    let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).allow_unauthenticated();
    let mut config = ServerConfig::builder_with_details(provider(), Arc::new(Timeless))
        .with_safe_default_protocol_versions()
        .map_err(unusable)?
        .with_client_cert_verifier(verifier.build().map_err(unusable)?)
        .with_single_cert(vec![certificate(own)?, authority], private_key(key)?)
        .map_err(unusable)?;
    config.alpn_protocols = alpn(VERSIONS);
    config.send_tls13_tickets = 0;
    config.try_into().map_err(unusable)
}

/// A peer's side, offering `versions`.
pub fn client(credentials: &Credentials, versions: &[&str]) -> Result<QuicClientConfig, TlsError> {
    let authority = Fingerprint::of(&certificate(&credentials.authority)?);
    let (chain, key) = (vec![certificate(&credentials.certificate)?], private_key(&credentials.key)?);
    finish(pinned(authority)?.with_client_auth_cert(chain, key).map_err(unusable)?, versions)
}

/// The side of a client that has only an invite.
pub fn newcomer(authority: Fingerprint) -> Result<QuicClientConfig, TlsError> {
    finish(pinned(authority)?.with_no_client_auth(), VERSIONS)
}

fn pinned(
    authority: Fingerprint,
) -> Result<rustls::ConfigBuilder<ClientConfig, rustls::client::WantsClientCert>, TlsError> {
    let builder = ClientConfig::builder_with_details(provider(), Arc::new(Timeless))
        .with_safe_default_protocol_versions();
    let verifier = Arc::new(PinnedAuthority { authority, provider: provider() });
    Ok(builder.map_err(unusable)?.dangerous().with_custom_certificate_verifier(verifier))
}

fn finish(mut config: ClientConfig, versions: &[&str]) -> Result<QuicClientConfig, TlsError> {
    config.alpn_protocols = alpn(versions);
    config.resumption = Resumption::disabled();
    config.try_into().map_err(unusable)
}

/// Ordinary certificate checks, against the one authority that has the expected fingerprint.
/// The node sends that authority along with its own certificate.
#[derive(Debug)]
struct PinnedAuthority {
    authority: Fingerprint,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authority = chain.iter().find(|candidate| Fingerprint::of(candidate) == self.authority);
        let roots = roots(authority.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let own = ParsedCertificate::try_from(own)?;
        let algorithms = self.provider.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&own, &roots, &[], now, algorithms)?;
        verify_server_name(&own, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(
            message,
            own,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
