//! A node's home: its lock, its identity, its data and its administrator's credentials.

use std::{
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use waypost_storage::FORMAT;
use waypost_transport::{
    Name,
    credentials::Credentials,
    secret::{create_private_dir, load_private, save_private},
};

use crate::{
    StartError,
    authority::{Authority, Certified},
};

const IDENTITY: &str = "node.toml";
const DATA: &str = "data";

#[derive(Deserialize)]
struct Version {
    format: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    format: u32,
    pub(crate) name: Name,
    /// In every Raft group.
    pub(crate) id: u32,
    /// Set once the store exists. From then on, an empty data directory is damage.
    pub(crate) has_data: bool,
    pub(crate) authority: Certified,
    pub(crate) node: Certified,
    pub(crate) administrator: Certified,
}

impl Identity {
    pub(crate) fn create(name: Option<Name>) -> Result<Self, rcgen::Error> {
        let id = rand::random();
        let name = name.unwrap_or_else(|| format!("node-{id:08x}").parse().expect("a name"));
        let authority = Authority::create()?;
        let signer = Authority::load(&authority)?;
        let (node, administrator) = (signer.new_node(&name)?, signer.new_peer(&Name::admin())?);
        Ok(Self { format: FORMAT, name, id, has_data: false, authority, node, administrator })
    }
}

pub(crate) struct Home(pub(crate) PathBuf);

fn unusable(path: &Path) -> impl Fn(io::Error) -> StartError {
    move |error| StartError::Home(path.into(), error)
}

impl Home {
    pub(crate) fn data(&self) -> PathBuf {
        self.0.join(DATA)
    }

    pub(crate) fn identity_file(&self) -> PathBuf {
        self.0.join(IDENTITY)
    }

    /// Makes the directory if need be, and keeps other nodes out while the file is open.
    pub(crate) fn lock(&self) -> Result<File, StartError> {
        create_private_dir(&self.0).map_err(unusable(&self.0))?;
        let dir = File::open(&self.0).map_err(unusable(&self.0))?;
        match dir.try_lock() {
            Ok(()) => Ok(dir),
            Err(TryLockError::WouldBlock) => Err(StartError::HomeInUse(self.0.clone())),
            Err(TryLockError::Error(error)) => Err(unusable(&self.0)(error)),
        }
    }

    /// `None` if no node has started here.
    pub(crate) fn identity(&self) -> Result<Option<Identity>, StartError> {
        let path = self.identity_file();
        match load_private(&path) {
            Ok(Version { format }) if format > FORMAT => {
                Err(waypost_storage::Error::NewerFormat(path, format).into())
            }
            Ok(_) => load_private(&path).map(Some).map_err(unusable(&path)),
            Err(error) if error.kind() != io::ErrorKind::NotFound || self.data().exists() => {
                Err(unusable(&path)(error))
            }
            Err(_) if self.0.join(Credentials::FILE).exists() => Err(StartError::PeerHome(self.0.clone())),
            Err(_) => Ok(None),
        }
    }

    pub(crate) fn save(&self, identity: &Identity) -> Result<(), StartError> {
        save_private(&self.0, IDENTITY, identity).map_err(unusable(&self.identity_file()))?;
        create_private_dir(&self.data()).map_err(unusable(&self.data()))
    }
}
