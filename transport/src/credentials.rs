//! What a client needs to reach a relay and prove its name.

use std::{
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    Name,
    secret::{PrivateKey, load_private, save_private},
};

/// A peer's certificate and key, and where its relay is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    /// The peer that the certificate names.
    pub name: Name,
    /// The relay's addresses, each `host:port`.
    pub relays: Vec<String>,
    /// The only certificate authority to trust, as PEM.
    pub authority: String,
    /// The peer's certificate, as PEM.
    pub certificate: String,
    /// Its key.
    pub key: PrivateKey,
    /// The home that they were loaded from, where a client keeps what it learns.
    #[serde(skip)]
    pub home: Option<PathBuf>,
}

/// Holds the addresses that the cluster has told of.
const RELAYS: &str = "relays.toml";

#[derive(Serialize, Deserialize)]
struct Relays {
    relays: Vec<String>,
}

/// Credentials that cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    /// The home has none.
    #[error("{} holds no credentials: run `waypost login INVITE`, or name another home", .0.display())]
    Missing(PathBuf),
    /// The file is unusable.
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
}

impl Credentials {
    /// The file in a home that holds them.
    pub const FILE: &str = "credentials.toml";

    /// Reads the credentials in `home`.
    pub fn load(home: impl AsRef<Path>) -> Result<Self, CredentialsError> {
        let path = home.as_ref().join(Self::FILE);
        let home_of = |loaded: Self| Self { home: Some(home.as_ref().into()), ..loaded };
        load_private(&path).map(home_of).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => CredentialsError::Missing(home.as_ref().into()),
            _ => CredentialsError::File(path, error),
        })
    }

    /// The addresses that were last learned in `home`. They are only hints, and are learned again if lost.
    pub fn known_relays(home: &Path) -> Vec<String> {
        load_private::<Relays>(&home.join(RELAYS)).map(|known| known.relays).unwrap_or_default()
    }

    /// Replaces [`Credentials::known_relays`].
    pub fn remember_relays(home: &Path, relays: &[String]) -> Result<(), CredentialsError> {
        save_private(home, RELAYS, &Relays { relays: relays.into() })
            .map_err(|error| CredentialsError::File(home.join(RELAYS), error))
    }

    /// Writes them to `home`, which must exist, in place of any that are there.
    pub fn save(&self, home: &Path) -> Result<(), CredentialsError> {
        save_private(home, Self::FILE, self)
            .map_err(|error| CredentialsError::File(home.join(Self::FILE), error))
    }
}
