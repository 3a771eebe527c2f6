//! The one place that knows OpenMLS.
//!
//! OpenMLS writes to its storage in the middle of sealing, with no transaction. So each group and key
//! package has a storage of its own in memory, which reaches the disk only as a whole [`Snapshot`].

use std::fmt::Display;

use openmls::prelude::{
    BasicCredential, Capabilities, Ciphersuite, Credential, CredentialWithKey, ExtensionType, GroupId,
    KeyPackage, KeyPackageIn, Lifetime, MlsGroup, MlsGroupJoinConfig, MlsMessageBodyIn, MlsMessageIn,
    OpenMlsCrypto, OpenMlsProvider, ProcessedMessageContent, ProtocolVersion, SenderRatchetConfiguration,
    StagedWelcome,
    tls_codec::{Deserialize as _, Serialize as _},
};
use openmls_basic_credential::SignatureKeyPair;
use openmls_rust_crypto::{OpenMlsRustCrypto, RustCrypto};
use openmls_traits::signatures::Signer as _;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use waypost_transport::sealing::PublicKey;

use super::{Identity, SealedError, WINDOW};
use crate::Name;

const SUITE: Ciphersuite = Ciphersuite::MLS_128_DHKEMX25519_AES128GCM_SHA256_Ed25519;

/// A device's clock may be anywhere, and a peer offline for any time.
fn for_ever() -> Lifetime {
    Lifetime::init(0, u64::MAX)
}

fn own_fault(error: impl Display) -> SealedError {
    SealedError::Mls(error.to_string())
}

/// Why a peer's bytes are of no use.
#[derive(Debug, Clone)]
pub(super) struct Rejected(pub(super) String);

impl<E: Display> From<E> for Rejected {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

/// All that OpenMLS has stored for one group or key package, and its id.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Snapshot {
    id: ByteBuf,
    entries: Vec<(ByteBuf, ByteBuf)>,
}

impl Snapshot {
    fn of(id: &[u8], provider: &OpenMlsRustCrypto) -> Self {
        let values = provider.storage().values.read().expect("one thread has it");
        let entries = values.iter().map(|(key, value)| (key.clone().into(), value.clone().into())).collect();
        Self { id: id.to_vec().into(), entries }
    }

    fn provider(&self) -> OpenMlsRustCrypto {
        let provider = OpenMlsRustCrypto::default();
        let entries = self.entries.iter().map(|(key, value)| (key.to_vec(), value.to_vec()));
        provider.storage().values.write().expect("one thread has it").extend(entries);
        provider
    }
}

/// This peer's name and signing key.
pub(super) struct Signer {
    pub(super) name: Name,
    pub(super) keys: SignatureKeyPair,
}

impl Signer {
    pub(super) fn new_keys() -> Result<SignatureKeyPair, SealedError> {
        SignatureKeyPair::new(SUITE.signature_algorithm()).map_err(own_fault)
    }

    pub(super) fn key(&self) -> PublicKey {
        PublicKey(self.keys.public().try_into().expect("an Ed25519 key"))
    }

    pub(super) fn identity(&self) -> Identity {
        Identity::of(self.key())
    }

    pub(super) fn sign(&self, bytes: &[u8]) -> Result<Vec<u8>, SealedError> {
        self.keys.sign(bytes).map_err(|error| own_fault(format!("{error:?}")))
    }

    fn credential(&self) -> CredentialWithKey {
        CredentialWithKey { credential: credential(&self.name), signature_key: self.keys.public().into() }
    }

    /// A key package to publish, and its private half.
    pub(super) fn new_package(&self, last_resort: bool) -> Result<(Vec<u8>, Snapshot), SealedError> {
        let (provider, mut builder) = (OpenMlsRustCrypto::default(), KeyPackage::builder());
        if last_resort {
            let capabilities = Capabilities::builder().extensions(vec![ExtensionType::LastResort]).build();
            builder = builder.mark_as_last_resort().leaf_node_capabilities(capabilities);
        }
        let built =
            builder.key_package_lifetime(for_ever()).build(SUITE, &provider, &self.keys, self.credential());
        let package = built.map_err(own_fault)?.into_key_package();
        let id = package.hash_ref(provider.crypto()).map_err(own_fault)?;
        Ok((package.tls_serialize_detached().map_err(own_fault)?, Snapshot::of(id.as_slice(), &provider)))
    }
}

fn credential(name: &Name) -> Credential {
    BasicCredential::new(name.as_str().into()).into()
}

pub(super) fn verify(key: PublicKey, bytes: &[u8], signature: &[u8]) -> bool {
    RustCrypto::default().verify_signature(SUITE.signature_algorithm(), bytes, &key.0, signature).is_ok()
}

/// The identity behind a member's key, if its credential names `peer`.
fn identify(peer: &Name, named: &Credential, key: &[u8]) -> Result<Identity, Rejected> {
    if *named != credential(peer) {
        return Err("it names another peer".into());
    }
    Ok(Identity::of(PublicKey(key.try_into()?)))
}

/// A key package whose signatures hold.
pub(super) struct Package(KeyPackage);

impl Package {
    pub(super) fn check(peer: &Name, bytes: &[u8]) -> Result<(Self, Identity), Rejected> {
        let package = KeyPackageIn::tls_deserialize_exact(bytes)?
            .validate(&RustCrypto::default(), ProtocolVersion::Mls10)?;
        let leaf = package.leaf_node();
        let identity = identify(peer, leaf.credential(), leaf.signature_key().as_slice())?;
        Ok((Self(package), identity))
    }
}

/// An invitation into a group.
pub(super) struct Welcome(openmls::prelude::Welcome);

impl Welcome {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Rejected> {
        match MlsMessageIn::tls_deserialize_exact(bytes)?.extract() {
            MlsMessageBodyIn::Welcome(welcome) => Ok(Self(welcome)),
            _ => Err("it is no Welcome".into()),
        }
    }

    pub(super) fn is_for(&self, package: &Snapshot) -> bool {
        self.0.secrets().iter().any(|secret| secret.new_member().as_slice() == package.id.as_slice())
    }
}

/// A group of two, in which only the one who made it sends. It never leaves its first epoch.
pub(super) struct Group {
    provider: OpenMlsRustCrypto,
    group: MlsGroup,
}

impl Group {
    /// A group with the owner of `package`, and the Welcome for it.
    pub(super) fn create(signer: &Signer, package: Package) -> Result<(Self, Vec<u8>), Rejected> {
        let provider = OpenMlsRustCrypto::default();
        let builder =
            MlsGroup::builder().ciphersuite(SUITE).lifetime(for_ever()).use_ratchet_tree_extension(true);
        let mut group = builder.build(&provider, &signer.keys, signer.credential())?;
        let (_, welcome, _) = group.add_members_without_update(&provider, &signer.keys, &[package.0])?;
        group.merge_pending_commit(&provider)?;
        Ok((Self { provider, group }, welcome.to_bytes()?))
    }

    /// Joins a group that `peer` made, and tells under which identity it did.
    pub(super) fn join(
        peer: &Name,
        welcome: Welcome,
        package: &Snapshot,
    ) -> Result<(Self, Identity), Rejected> {
        // The relay keeps the order, so no key is kept for a message that was passed over.
        let ratchet = SenderRatchetConfiguration::new(0, WINDOW as u32);
        let config = MlsGroupJoinConfig::builder().sender_ratchet_configuration(ratchet).build();
        let provider = package.provider();
        let staged = StagedWelcome::new_from_welcome(&provider, &config, welcome.0, None)?;
        if staged.members().count() != 2 {
            return Err("its group has other members".into());
        }
        let maker = staged.welcome_sender()?;
        let identity = identify(peer, maker.credential(), maker.signature_key().as_slice())?;
        let group = staged.into_group(&provider)?;
        Ok((Self { provider, group }, identity))
    }

    pub(super) fn restore(snapshot: &Snapshot) -> Result<Self, SealedError> {
        let provider = snapshot.provider();
        let group =
            MlsGroup::load(provider.storage(), &GroupId::from_slice(&snapshot.id)).map_err(own_fault)?;
        Ok(Self { group: group.ok_or_else(|| own_fault("a stored group is incomplete"))?, provider })
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot::of(self.group.group_id().as_slice(), &self.provider)
    }

    /// Takes one generation of the ratchet.
    pub(super) fn seal(&mut self, signer: &Signer, plaintext: &[u8]) -> Result<Vec<u8>, SealedError> {
        let sealed = self.group.create_message(&self.provider, &signer.keys, plaintext).map_err(own_fault)?;
        sealed.to_bytes().map_err(own_fault)
    }

    pub(super) fn open(&mut self, ciphertext: &[u8]) -> Result<Vec<u8>, Rejected> {
        let message = MlsMessageIn::tls_deserialize_exact(ciphertext)?.try_into_protocol_message()?;
        if message.is_handshake_message() {
            return Err("it would change the group".into());
        }
        match self.group.process_message(&self.provider, message)?.into_content() {
            ProcessedMessageContent::ApplicationMessage(message) => Ok(message.into_bytes()),
            _ => Err("it is not the sender's".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signer(name: &str) -> Signer {
        Signer { name: name.parse().unwrap(), keys: Signer::new_keys().unwrap() }
    }

    /// Ann's group, and Bob's attempt to join it as one that `maker` made.
    fn pair(ann: &Signer, maker: &str) -> (Group, Result<(Group, Identity), Rejected>) {
        let bob = signer("bob");
        let (public, private) = bob.new_package(false).unwrap();
        assert!(Package::check(&ann.name, &public).is_err(), "a package is good for one name");
        let (group, welcome) = Group::create(ann, Package::check(&bob.name, &public).unwrap().0).unwrap();
        (group, Group::join(&maker.parse().unwrap(), Welcome::parse(&welcome).unwrap(), &private))
    }

    #[test]
    fn a_message_exactly_at_the_window_opens_and_one_past_it_does_not() {
        let ann = signer("ann");
        let (mut sending, joined) = pair(&ann, "ann");
        let (receiving, identity) = joined.unwrap();
        assert_eq!(identity, ann.identity());
        let sealed: Vec<_> = (0..=WINDOW + 1).map(|_| sending.seal(&ann, b"x").unwrap()).collect();
        let open =
            |generation| Group::restore(&receiving.snapshot()).unwrap().open(&sealed[generation as usize]);
        assert_eq!(open(WINDOW).unwrap(), b"x");
        assert!(open(WINDOW + 1).is_err());
    }

    #[test]
    fn a_welcome_under_another_name_is_rejected() {
        assert_eq!(pair(&signer("ann"), "cat").1.err().unwrap().0, "it names another peer");
    }
}
