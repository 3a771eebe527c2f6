//! Files that failed to open are kept under other names until the cluster is whole again.

use super::{Store, StoreOptions};
use crate::Error;

const PREFIX: &str = "damaged-";

impl StoreOptions {
    /// Leaves the disk as an empty store finds it.
    pub fn set_aside(&self) -> Result<(), Error> {
        let disk = &*self.disk;
        let is_own = |name: &String| !name.starts_with(PREFIX) && disk.path(name) != self.index_dir;
        for name in disk.names()?.into_iter().filter(is_own) {
            disk.at(&name, || match name.starts_with(crate::log::SPARE) {
                true => disk.remove(&name),
                false => disk.rename(&name, &format!("{PREFIX}{name}")),
            })?;
        }
        disk.at("", || disk.sync_names())
    }
}

impl Store {
    /// Removes what [`StoreOptions::set_aside`] kept.
    pub fn discard_damaged(&self) -> Result<(), Error> {
        let disk = &*self.core.options.disk;
        let mut aside = disk.names()?.into_iter().filter(|name| name.starts_with(PREFIX));
        aside.try_for_each(|name| disk.at(&name, || disk.remove(&name)))
    }
}
