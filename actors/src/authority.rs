//! The relay's certificate authority.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKey,
    PublicKeyData,
};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use waypost_transport::{
    Name,
    access::Epoch,
    secret::{Fingerprint, PrivateKey},
    tls::{self, RELAY_NAME},
};

/// Starts the common name of a node. No peer's name has a space.
const NODE: &str = "node ";

/// A certificate and its key, as PEM.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Certified {
    pub(crate) certificate: String,
    pub(crate) key: PrivateKey,
}

/// Valid for all time. What a certificate allows is looked up in the directory at every connection.
fn params(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

/// For client authentication only, so that no peer can pose as the relay.
fn peer_params(name: &Name) -> CertificateParams {
    let mut params = params(name.as_str());
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params
}

pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub(crate) certificate: String,
    fingerprint: Fingerprint,
}

/// rcgen's default, P-384, makes a handshake several times as dear.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

impl Authority {
    pub(crate) fn create() -> Result<Certified, rcgen::Error> {
        let mut params = params(&format!("Waypost authority {:08x}", rand::random::<u32>()));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = new_key()?;
        Ok(Certified { certificate: params.self_signed(&key)?.pem(), key: PrivateKey(key.serialize_pem()) })
    }

    pub(crate) fn load(own: &Certified) -> Result<Self, rcgen::Error> {
        let der = tls::certificate(&own.certificate).map_err(|_| rcgen::Error::CouldNotParseCertificate)?;
        // The parser's own errors may quote the key.
        let key = KeyPair::from_pem(&own.key.0).map_err(|_| rcgen::Error::CouldNotParseKeyPair)?;
        let issuer = Issuer::from_ca_cert_der(&der, key)?;
        Ok(Self { issuer, certificate: own.certificate.clone(), fingerprint: Fingerprint::of(&der) })
    }

    pub(crate) fn key(&self) -> PrivateKey {
        PrivateKey(self.issuer.key().serialize_pem())
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub(crate) fn new_node(&self, name: &Name) -> Result<Certified, rcgen::Error> {
        let mut params = params(&format!("{NODE}{name}"));
        params.subject_alt_names = vec![rcgen::SanType::DnsName(RELAY_NAME.try_into()?)];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        self.with_new_key(&params)
    }

    pub(crate) fn new_peer(&self, name: &Name) -> Result<Certified, rcgen::Error> {
        self.with_new_key(&peer_params(name))
    }

    fn with_new_key(&self, params: &CertificateParams) -> Result<Certified, rcgen::Error> {
        let key = new_key()?;
        Ok(Certified {
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: PrivateKey(key.serialize_pem()),
        })
    }

    pub(crate) fn certify(
        &self,
        name: &Name,
        epoch: Epoch,
        key: &impl PublicKeyData,
        lifetime: Duration,
    ) -> Result<String, rcgen::Error> {
        let mut params = peer_params(name);
        params.distinguished_name.push(DnType::OrganizationalUnitName, epoch.0.to_string());
        params.not_after = (SystemTime::now() + lifetime).into();
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

/// The key of a signing request whose signature holds. Nothing else that it asks for is used.
pub(crate) struct RequestedKey(pub(crate) PublicKey);

impl RequestedKey {
    pub(crate) fn parse(request: &[u8]) -> Result<Self, rcgen::Error> {
        CertificateSigningRequestParams::from_der(&request.into()).map(|request| Self(request.public_key))
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.0.der_bytes())
    }
}

fn common_name(certificate: &CertificateDer) -> Option<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(parsed.subject().iter_common_name().next()?.as_str().ok()?.into())
}

/// The peer that a verified certificate names.
pub(crate) fn named_in(certificate: &CertificateDer) -> Option<Name> {
    common_name(certificate)?.parse().ok()
}

pub(crate) fn names_a_node(certificate: &CertificateDer) -> bool {
    common_name(certificate).is_some_and(|name| name.starts_with(NODE))
}

/// The epoch that a verified certificate was issued under. The administrator's has none.
pub(crate) fn epoch_in(certificate: &CertificateDer) -> Option<Epoch> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    parsed.subject().iter_organizational_unit().next()?.as_str().ok()?.parse().ok().map(Epoch)
}
