//! A node's home: its lock, its identity, its data and its administrator's credentials.

use std::{
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use waypost_storage::{FORMAT, disk::RealDisk, log::LogOptions, store::StoreOptions};
use waypost_transport::{
    Name,
    cluster::{Member, NodeId},
    credentials::Credentials,
    secret::{Fingerprint, create_private_dir, load_private, save_private},
};

use crate::{
    NodeOptions, StartError,
    authority::{Authority, Certified},
};

const IDENTITY: &str = "node.toml";
const JOINING: &str = "join.toml";
const OTHERS: &str = "cluster.toml";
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
    pub(crate) id: NodeId,
    /// Set once the store exists. From then on, an empty data directory is damage.
    pub(crate) has_data: bool,
    /// Lets it tell the clients of its former run at once that their connections are gone.
    pub(crate) seed: Fingerprint,
    pub(crate) authority: Certified,
    pub(crate) node: Certified,
    pub(crate) administrator: Certified,
}

/// The id and name of a node that has no identity yet. An invite that was used works again only for them.
#[derive(Serialize, Deserialize)]
pub(crate) struct Newcomer {
    pub(crate) id: NodeId,
    pub(crate) name: Name,
}

impl Newcomer {
    pub(crate) fn new(name: Option<Name>) -> Self {
        let unnamed = || format!("node-{:08x}", rand::random::<u32>()).parse().expect("a name");
        Self { id: NodeId::random(), name: name.unwrap_or_else(unnamed) }
    }
}

impl Identity {
    /// Under the authority of the cluster that it joins, or else a new one.
    pub(crate) fn create(
        Newcomer { id, name }: Newcomer,
        authority: Option<Certified>,
        seed: Fingerprint,
    ) -> Result<Self, rcgen::Error> {
        let authority = authority.map_or_else(Authority::create, Ok)?;
        let signer = Authority::load(&authority)?;
        let (node, administrator) = (signer.new_node(&name)?, signer.new_peer(&Name::admin())?);
        Ok(Self { format: FORMAT, name, id, has_data: false, seed, authority, node, administrator })
    }

    pub(crate) fn credentials(&self, name: Name, own: &Certified, relays: Vec<String>) -> Credentials {
        let Certified { certificate, key } = own.clone();
        Credentials {
            name,
            relays,
            authority: self.authority.certificate.clone(),
            certificate,
            key,
            home: None,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Others {
    nodes: Vec<Member>,
}

#[derive(Clone)]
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

    /// The identity of a node that has been started here.
    pub(crate) fn existing(&self) -> Result<Identity, StartError> {
        self.identity()?
            .filter(|identity| identity.has_data)
            .ok_or_else(|| StartError::NoNode(self.0.clone()))
    }

    pub(crate) fn save(&self, identity: &Identity) -> Result<(), StartError> {
        save_private(&self.0, IDENTITY, identity).map_err(unusable(&self.identity_file()))?;
        std::fs::remove_file(self.0.join(JOINING)).ok();
        create_private_dir(&self.data()).map_err(unusable(&self.data()))
    }

    fn load<T: serde::de::DeserializeOwned>(&self, file: &str) -> Result<Option<T>, StartError> {
        match load_private(&self.0.join(file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            loaded => loaded.map(Some).map_err(unusable(&self.0.join(file))),
        }
    }

    /// Who asks to join: the same as in an earlier attempt, whose answer may have been lost.
    pub(crate) fn newcomer(&self, name: Option<Name>) -> Result<Newcomer, StartError> {
        let mut newcomer = self.load(JOINING)?.unwrap_or_else(|| Newcomer::new(None));
        newcomer.name = name.unwrap_or(newcomer.name);
        save_private(&self.0, JOINING, &newcomer).map_err(unusable(&self.0.join(JOINING)))?;
        Ok(newcomer)
    }

    /// The cluster's other nodes.
    pub(crate) fn others(&self) -> Result<Vec<Member>, StartError> {
        Ok(self.load::<Others>(OTHERS)?.map(|others| others.nodes).unwrap_or_default())
    }

    pub(crate) fn save_others(&self, nodes: &[Member]) -> Result<(), StartError> {
        save_private(&self.0, OTHERS, &Others { nodes: nodes.into() })
            .map_err(unusable(&self.0.join(OTHERS)))?;
        // Commands that are run with this home then work while this node is down.
        let addresses: Vec<_> = nodes.iter().flat_map(|node| node.addresses.clone()).collect();
        Ok(Credentials::remember_relays(&self.0, &addresses)?)
    }

    /// For a store that stands alone.
    pub(crate) fn store_options(&self, identity: &Identity, options: &NodeOptions) -> StoreOptions {
        let settings = &options.settings;
        StoreOptions {
            disk: options.disk.clone().unwrap_or_else(|| Arc::new(RealDisk(self.data()))),
            index_dir: self.data().join("index"),
            node_id: identity.id,
            founds: false,
            network: None,
            election_timeout: settings.election_timeout,
            log: LogOptions {
                segment_bytes: settings.segment_bytes(),
                cache_bytes: settings.memory.0 / 8,
                create: !identity.has_data,
                progress: options.progress.clone(),
            },
            checkpoint_bytes: settings.checkpoint.0,
            index_cache_bytes: settings.index_cache.0,
        }
    }
}
