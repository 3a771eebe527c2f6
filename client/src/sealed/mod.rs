//! End-to-end encryption between two peers, with OpenMLS. `docs/sealed.md` is its manual.
//!
//! Each direction has a group of its own, made by its sender. A message is sealed once, and every resend
//! carries the same bytes. Any number of processes may use one home: they take turns under file locks, and
//! none keeps a ratchet in memory between turns.

mod contacts;
mod envelope;
mod error;
mod identity;
mod inbound;
mod journal;
mod mls;
mod opener;
mod packages;
mod receiver;
mod relay;
mod report;
mod route;
mod sending;
mod turn;
mod vault;

use std::{fmt, path::Path, sync::Arc};

pub use contacts::Contact;
pub use error::SealedError;
pub use identity::{Identity, InvalidIdentity};
pub use opener::Opener;
pub use receiver::SealedReceiver;
pub use sending::{Mended, Note, Sent};
use vault::{Vault, blocking};
use waypost_storage::disk::Disk;
pub use waypost_transport::sealing::MARK;

use crate::{Client, Load, Name, ReceiveOptions};

/// How many generations a recipient can pass over in one group.
pub const WINDOW: u64 = 4096;
/// What one commit seals or opens. The last message may take it past the bytes.
const ROUND: Load = Load::new(1024, 4 << 20);

/// How to open a peer's keys.
#[derive(Debug, Clone, Default)]
pub struct SealedOptions {
    /// Whether the administrator only acts as the peer, and so must not displace the peer's own identity.
    pub guest: bool,
    /// Where the files go instead of the directory in the home, which still holds the locks.
    pub disk: Option<Arc<dyn Disk>>,
}

/// A handle on one peer's identity, pins and groups. Clones share it.
///
/// Its methods take a [`Client`] that is connected as that peer.
#[derive(Clone)]
pub struct Sealed {
    vault: Arc<Vault>,
    guest: bool,
}

impl Sealed {
    /// Opens the keys of the peer `owner` in `home`, and makes it an identity if it has none.
    pub async fn open(
        home: impl AsRef<Path>,
        owner: &Name,
        options: SealedOptions,
    ) -> Result<Self, SealedError> {
        let (path, owner) = (Vault::path_in(home.as_ref(), owner), owner.clone());
        let vault = blocking(move || Vault::open(path, owner, options.disk)).await?;
        Ok(Self { vault: Arc::new(vault), guest: options.guest })
    }

    /// Whether `home` has keys for `owner`.
    pub fn exists(home: impl AsRef<Path>, owner: &Name) -> bool {
        Vault::path_in(home.as_ref(), owner).exists()
    }

    /// The peer whose keys these are.
    pub fn owner(&self) -> &Name {
        &self.vault.signer.name
    }

    /// The fingerprint that other peers pin.
    pub fn identity(&self) -> Identity {
        self.vault.signer.identity()
    }

    /// As [`Client::receive`], with sealed messages opened.
    pub async fn receive(&self, client: &Client) -> Result<SealedReceiver, SealedError> {
        let mut receiver = SealedReceiver::new(client, client.receive().await?, ReceiveOptions::default());
        receiver.open_with(self.opener(client, true).await?);
        Ok(receiver)
    }

    /// Runs `work` under the vault's lock.
    async fn locked<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Vault) -> Result<T, SealedError> + Send + 'static,
    ) -> Result<T, SealedError> {
        let vault = self.vault.clone();
        blocking(move || vault.lock().and_then(|_lock| work(&vault))).await
    }
}

impl fmt::Debug for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sealed").field(self.owner()).finish()
    }
}
