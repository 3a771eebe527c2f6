//! The spool's directory, and one user's turn at it.
//!
//! A turn takes the lock, reads the catalogue, may append to logs, and replaces the catalogue. That
//! rename is the only moment at which anything happens, so a crash never leaves half a turn.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::sync::Mutex;
use waypost_storage::{
    Damage, Error,
    disk::{Disk, RealDisk},
    framed::{self, UNFINISHED},
    joined,
};

use super::{
    Letter, Pile, SpoolError, SpoolOptions, Standing,
    bell::Bell,
    catalogue::{Catalogue, Queue, SpoolId},
    shelf::{self, Cursor, Page, Shelf},
};
use crate::{Load, Name};

const CATALOGUE: &str = "catalogue";
const TURN_LOCK: &str = "turn.lock";
const FORWARD_LOCK: &str = "forward.lock";

/// Whether a turn's end rings the forwarder's [`Bell`].
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    Announce,
    Quiet,
}

#[derive(Debug)]
pub(super) struct Folder {
    pub(super) owner: Name,
    pub(super) id: SpoolId,
    path: PathBuf,
    disk: Arc<dyn Disk>,
    options: SpoolOptions,
    /// Callers in this process wait here, in order, rather than each on a thread.
    line: Arc<Mutex<()>>,
}

impl Folder {
    pub(super) async fn open(
        home: &Path,
        owner: &Name,
        options: SpoolOptions,
    ) -> Result<Arc<Self>, SpoolError> {
        let (path, owner) = (home.join(format!("spool-{owner}")), owner.clone());
        let open = tokio::task::spawn_blocking(move || {
            match DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => made.map_err(SpoolError::at(&path))?,
            }
            let _lock = lock(&path, Intent::Announce)?;
            let disk = options.disk.clone().unwrap_or_else(|| Arc::new(RealDisk(path.clone())));
            let names = disk.list().map_err(SpoolError::at(&path))?;
            if !names.iter().any(|name| name == CATALOGUE) {
                if names.iter().any(|name| shelf::is_shelved(name)) {
                    let problem = "the file is missing".into();
                    return Err(Error::from(Damage { file: disk.path(CATALOGUE), offset: 0, problem }).into());
                }
                // The directory's own name must last before anything in it is called synced.
                RealDisk(path.join("..")).sync_names().map_err(SpoolError::at(&path))?;
                framed::save(&*disk, CATALOGUE, &Catalogue::new())?;
            }
            Ok(Arc::new(Self {
                owner,
                id: framed::load::<Catalogue>(&disk, CATALOGUE)?.id,
                path,
                disk,
                options,
                line: Arc::default(),
            }))
        });
        joined(open.await)
    }

    #[cfg(feature = "sealed")]
    pub(super) fn home(&self) -> &Path {
        self.path.parent().expect("it was joined to a home")
    }

    /// Runs `work` alone among all processes, and commits what it changed unless it fails.
    pub(super) async fn turn<T: Send + 'static>(
        self: &Arc<Self>,
        intent: Intent,
        work: impl FnOnce(&mut Turn) -> Result<T, SpoolError> + Send + 'static,
    ) -> Result<T, SpoolError> {
        let (folder, place) = (self.clone(), self.line.clone().lock_owned().await);
        let turn = tokio::task::spawn_blocking(move || {
            let (_place, _lock) = (place, lock(&folder.path, intent)?);
            let before = framed::load::<Catalogue>(&folder.disk, CATALOGUE)?;
            if before.id != folder.id {
                return Err(SpoolError::Wiped(folder.path.clone()));
            }
            let mut turn = Turn { folder: &folder, catalogue: before.clone() };
            let outcome = work(&mut turn)?;
            if turn.catalogue != before {
                framed::save(&*folder.disk, CATALOGUE, &turn.catalogue)?;
                // The turn has happened, and the next will sweep again.
                turn.sweep().unwrap_or_else(|error| tracing::warn!(%error, "cannot free the spool's space"));
            }
            Ok(outcome)
        });
        joined(turn.await)
    }

    /// Makes the caller the only forwarder, for as long as it keeps the file.
    pub(super) fn claim(&self) -> Result<(File, Bell), SpoolError> {
        let path = self.path.join(FORWARD_LOCK);
        let file = open_lock(&path, true).map_err(SpoolError::at(&path))?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => SpoolError::AlreadyForwarding(self.path.clone()),
            TryLockError::Error(error) => SpoolError::at(&path)(error),
        })?;
        Ok((file, Bell::on(self.path.join(TURN_LOCK))?))
    }
}

fn open_lock(path: &Path, writes: bool) -> io::Result<File> {
    File::options().read(true).write(writes).create(writes).truncate(false).mode(0o600).open(path)
}

fn lock(folder: &Path, intent: Intent) -> Result<File, SpoolError> {
    let path = folder.join(TURN_LOCK);
    let file = open_lock(&path, intent == Intent::Announce);
    file.and_then(|file| file.lock().map(|()| file)).map_err(SpoolError::at(&path))
}

pub(super) struct Turn<'a> {
    folder: &'a Folder,
    pub(super) catalogue: Catalogue,
}

impl Turn<'_> {
    pub(super) fn options(&self) -> &SpoolOptions {
        &self.folder.options
    }

    pub(super) fn free_bytes(&self) -> Result<u64, SpoolError> {
        self.folder.disk.free().map_err(SpoolError::at(&self.folder.path))
    }

    pub(super) fn append(&mut self, pile: &Pile, letters: &[Letter]) -> Result<(), SpoolError> {
        if letters.is_empty() {
            return Ok(());
        }
        let load = letters.iter().fold(Load::ZERO, |sum, letter| sum + letter.load());
        if let Some(queue) = self.catalogue.queues.get_mut(pile) {
            queue.shelf.append(&self.folder.disk, queue.end(), letters)?;
            queue.load += load;
        } else {
            let mut shelf = Shelf::new();
            let head = shelf.append(&self.folder.disk, self.catalogue.numbered, letters)?;
            self.catalogue.queues.insert(pile.clone(), Queue { shelf, head, load, doubts: Vec::new() });
        }
        self.catalogue.numbered += load.count;
        Ok(())
    }

    /// A pile's oldest messages, or those after an earlier page.
    pub(super) fn read(&self, pile: &Pile, after: Option<Cursor>, most: Load) -> Result<Page, SpoolError> {
        let Some(queue) = self.catalogue.queues.get(pile) else { return Ok(Page::default()) };
        let from = after.filter(|after| after.number > queue.head.number).unwrap_or(queue.head);
        match most.count.min(queue.end() - from.number) {
            0 => Ok(Page::default()),
            count => Ok(queue.shelf.read(&self.folder.disk, from, Load { count, ..most })?),
        }
    }

    /// Gives a pile's oldest messages another standing, and tells how many they were.
    pub(super) fn shift(&mut self, pile: &Pile, standing: Standing, most: Load) -> Result<u64, SpoolError> {
        let page = self.read(pile, None, most)?;
        self.append(&Pile { standing, ..pile.clone() }, &page.letters)?;
        self.catalogue.release(pile, &page.places);
        Ok(page.places.len() as u64)
    }

    /// Removes what the committed catalogue does not need, whichever turn left it.
    fn sweep(&self) -> io::Result<()> {
        let needed: Vec<_> = self.catalogue.queues.values().map(|queue| queue.shelf.files()).collect();
        let is_litter = |name: &&String| {
            name.ends_with(UNFINISHED)
                || (shelf::is_shelved(name) && !needed.iter().any(|files| files.contains(*name)))
        };
        self.folder.disk.list()?.iter().filter(is_litter).try_for_each(|name| self.folder.disk.remove(name))
    }
}
