//! The directory that holds a peer's keys and groups. Each file is replaced whole or not at all.
//!
//! Files named `to+PEER+…` are written under that peer's lock, and all others under the vault's.
//! Whoever needs both takes the peer's first. Reading needs neither.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{Mutex, OwnedMutexGuard};
use waypost_storage::{
    Error,
    disk::{Disk, RealDisk},
    framed::{self, UNFINISHED},
    joined,
};
use waypost_transport::secret::create_private_dir;

use super::{SealedError, mls::Signer};
use crate::Name;

const IDENTITY: &str = "identity";
const LOCK: &str = "vault.lock";
const OUTBOUND: &str = "to+";

pub(super) struct Vault {
    pub(super) signer: Signer,
    path: PathBuf,
    disk: Arc<dyn Disk>,
    /// Senders in this process wait here, in order, rather than each on a thread.
    lines: parking_lot::Mutex<HashMap<Name, Arc<Mutex<()>>>>,
}

/// The sole right to seal for one peer, among all processes.
pub(super) struct PeerLock {
    _file: File,
    _place: OwnedMutexGuard<()>,
}

impl Vault {
    pub(super) fn path_in(home: &Path, owner: &Name) -> PathBuf {
        home.join(format!("sealed-{owner}"))
    }

    /// Makes the directory and the identity if need be.
    pub(super) fn open(path: PathBuf, owner: Name, disk: Option<Arc<dyn Disk>>) -> Result<Self, SealedError> {
        if !path.is_dir() {
            create_private_dir(&path).map_err(SealedError::at(&path))?;
        }
        let disk = disk.unwrap_or_else(|| Arc::new(RealDisk(path.clone())));
        let _lock = lock(&path.join(LOCK))?;
        let keys = match load(&disk, IDENTITY)? {
            Some(keys) => keys,
            None => {
                let keys = Signer::new_keys()?;
                framed::save(&*disk, IDENTITY, &keys)?;
                keys
            }
        };
        let vault = Self { signer: Signer { name: owner, keys }, path, disk, lines: Default::default() };
        vault.remove_if(|name| name.ends_with(UNFINISHED) && !name.starts_with(OUTBOUND))?;
        Ok(vault)
    }

    pub(super) fn lock(&self) -> Result<File, SealedError> {
        lock(&self.path.join(LOCK))
    }

    /// What the names of the files under `peer`'s lock start with.
    pub(super) fn outbound(peer: &Name) -> String {
        format!("{OUTBOUND}{peer}+")
    }

    pub(super) fn peer_lock_path(&self, peer: &Name) -> PathBuf {
        self.path.join(format!("{peer}+send.lock"))
    }

    pub(super) async fn lock_peer(&self, peer: &Name) -> Result<PeerLock, SealedError> {
        let line = self.lines.lock().entry(peer.clone()).or_default().clone();
        let (place, path) = (line.lock_owned().await, self.peer_lock_path(peer));
        blocking(move || Ok(PeerLock { _file: lock(&path)?, _place: place })).await
    }

    pub(super) fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, SealedError> {
        Ok(load(&self.disk, name)?)
    }

    /// For state that the two sides can build again, so that damage to it leaves nobody deaf.
    pub(super) fn load_or_forget<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T, SealedError> {
        match load(&self.disk, name) {
            Err(Error::Damaged(damage)) => {
                tracing::error!("{damage}; going on without it");
                Ok(T::default())
            }
            loaded => Ok(loaded?.unwrap_or_default()),
        }
    }

    pub(super) fn save(&self, name: &str, value: &impl Serialize) -> Result<(), SealedError> {
        Ok(framed::save(&*self.disk, name, value)?)
    }

    pub(super) fn names(&self) -> Result<Vec<String>, SealedError> {
        self.disk.list().map_err(SealedError::at(&self.path))
    }

    pub(super) fn remove_if(&self, is_litter: impl Fn(&str) -> bool) -> Result<(), SealedError> {
        for name in self.names()?.iter().filter(|name| is_litter(name)) {
            match self.disk.remove(name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                removed => removed.map_err(SealedError::at(&self.disk.path(name)))?,
            }
        }
        Ok(())
    }
}

fn lock(path: &Path) -> Result<File, SealedError> {
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    file.and_then(|file| file.lock().map(|()| file)).map_err(SealedError::at(path))
}

fn load<T: DeserializeOwned>(disk: &Arc<dyn Disk>, name: &str) -> Result<Option<T>, Error> {
    match framed::load(disk, name) {
        Err(Error::Io(_, error)) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        loaded => loaded.map(Some),
    }
}

/// Runs disk work and cryptography off the async threads. It goes on to its end if the caller stops waiting.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, SealedError> + Send + 'static,
) -> Result<T, SealedError> {
    joined(tokio::task::spawn_blocking(work).await)
}
