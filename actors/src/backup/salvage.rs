//! Checks the files of a node that is stopped, and saves what is left of damaged ones.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::Arc,
};

use tempfile::TempDir;
use waypost_storage::{
    disk::RealDisk,
    log::Progress,
    store::{Findings, StoreOptions, Survey},
};
use waypost_transport::Timestamp;

use super::{BackupError, archive::Unfinished};
use crate::{NodeOptions, StartError, home::Home};

/// A home that is locked and has been read.
struct Examined {
    survey: Survey,
    home: Home,
    store: StoreOptions,
    _index: TempDir,
    _lock: File,
}

async fn examine(options: &NodeOptions) -> Result<Examined, BackupError> {
    options.settings.check().map_err(StartError::from)?;
    let home = Home(options.home.clone());
    let (identity, _lock) = (home.existing()?, home.lock()?);
    // Outside the home, which may be on a disk that is read-only or failing.
    let index = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir();
    let index = index.map_err(|error| StartError::Home(std::env::temp_dir(), error))?;
    let store = home.store_options(&identity, options);
    let survey =
        Survey::take(StoreOptions { index_dir: index.path().join("index"), ..store.clone() }).await?;
    Ok(Examined { survey, home, store, _index: index, _lock })
}

/// Reads all that a stopped node has stored, and changes nothing.
pub async fn verify(options: NodeOptions) -> Result<Findings, BackupError> {
    Ok(examine(&options).await?.survey.findings)
}

/// As [`verify`], but if anything is damaged, gives the node new files with all that is sound.
/// Returns where the damaged ones then are. A node of a cluster must be told to go on `alone`.
pub async fn salvage(options: NodeOptions, alone: bool) -> Result<(Findings, Option<PathBuf>), BackupError> {
    let Examined { survey, home, mut store, _index, _lock } = examine(&options).await?;
    if survey.findings.faults.is_empty() {
        return Ok((survey.findings, None));
    }
    if !alone && !home.others()?.is_empty() {
        return Err(BackupError::NotAlone);
    }
    let now = Timestamp::now().0;
    let [fresh, original] = ["salvaged", "damaged"].map(|kind| home.0.join(format!("data-{kind}-{now}")));
    let mut unfinished = Unfinished::create(fresh.clone())?;
    (store.disk, store.index_dir) = (Arc::new(RealDisk(fresh.clone())), fresh.join("index"));
    store.log.progress = Progress::default();
    let findings = survey.salvage(store.clone()).await?;
    waypost_storage::store::Store::survive(store).await?;

    unfinished.0 = None;
    let swap = || {
        fs::rename(home.data(), &original)?;
        fs::rename(&fresh, home.data())?;
        File::open(&home.0)?.sync_all()
    };
    swap().map_err(|error| StartError::Home(home.data(), error))?;
    home.save_others(&[])?;
    Ok((findings, Some(original)))
}
