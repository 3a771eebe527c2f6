//! A backup as a file: checksummed frames of a header, then the pieces of all groups as they came.

use std::{
    fs, io,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
};

use futures_util::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use tokio::sync::mpsc;
use waypost_storage::{
    Error, blocking,
    disk::{Disk, RealDisk},
    framed::{FrameReader, FrameWriter},
    log::Progress,
    store::Restoring,
};
use waypost_transport::{
    Name, Timestamp,
    backup::Piece,
    credentials::Credentials,
    secret::{Fingerprint, create_private_dir},
};

use super::BackupError;
use crate::{
    NodeOptions, StartError,
    authority::Certified,
    home::{Home, Identity, Newcomer},
};

const MAGIC: [u8; 8] = *b"WAYPOSTB";

#[derive(Serialize, Deserialize)]
struct Header {
    magic: [u8; 8],
    began: Timestamp,
    node: Name,
    /// With its key, so that peers' credentials work after a restore.
    authority: Certified,
}

/// A backup's file in brief.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Archive {
    /// It holds all that was stored before this.
    pub began: Timestamp,
    /// Its size.
    pub bytes: u64,
}

fn locate(path: &Path) -> Result<(Arc<dyn Disk>, String), BackupError> {
    // Writing ends in a rename, which would replace a device or a link as readily as a file.
    let is_other = path.symlink_metadata().is_ok_and(|found| !found.is_file());
    let name = path.file_name().and_then(|name| name.to_str()).filter(|_| !is_other);
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(".".as_ref());
    Ok((Arc::new(RealDisk(dir.into())), name.ok_or_else(|| BackupError::NotAFile(path.into()))?.into()))
}

/// Writes the pieces of a backup to `path`, with the authority of the node at `home`. The file is
/// for its owner only, and appears whole and synced or not at all. The backup must begin only when
/// `pieces` is first polled.
pub async fn write_backup<E: From<BackupError>>(
    home: &Path,
    path: &Path,
    pieces: impl Stream<Item = Result<Piece, E>>,
) -> Result<Archive, E> {
    let Identity { name: node, authority, .. } = Home(home.into()).existing().map_err(BackupError::from)?;
    let (began, (disk, name)) = (Timestamp::now(), locate(path)?);
    let (queue, mut queued) = mpsc::channel::<Option<Piece>>(1);
    let write = blocking(move || {
        let mut file = FrameWriter::create(&*disk, &name)?;
        file.push(&Header { magic: MAGIC, began, node, authority })?;
        while let Some(Piece { label, payload }) = queued.blocking_recv().ok_or(Error::Closed)? {
            file.push(&(Bytes::new(&label), Bytes::new(&payload)))?;
        }
        file.commit()
    });
    let feed = async move {
        let mut pieces = pin!(pieces);
        // A writer that has gone tells why.
        while let Ok(room) = queue.reserve().await {
            let piece = pieces.next().await.transpose()?;
            let is_last = piece.is_none();
            room.send(piece);
            if is_last {
                break;
            }
        }
        Ok::<_, E>(())
    };
    let (written, fed) = tokio::join!(write, feed);
    fed?;
    Ok(Archive { began, bytes: written.map_err(BackupError::from)? })
}

struct Reader {
    file: FrameReader,
    progress: Progress,
}

impl Reader {
    fn open(path: &Path, progress: &Progress) -> Result<(Self, Header), BackupError> {
        let real = path.canonicalize().map_err(|error| Error::Io(path.into(), error.into()))?;
        let (disk, name) = locate(&real)?;
        let mut file = FrameReader::open(&disk, &name).map_err(|error| match error {
            Error::Damaged(_) => BackupError::NotABackup(path.into()),
            error => error.into(),
        })?;
        let header = file.read::<Header>()?.filter(|header| header.magic == MAGIC);
        progress.expect(file.size());
        Ok((Self { file, progress: progress.clone() }, header.ok_or(BackupError::NotABackup(path.into()))?))
    }

    async fn next(mut self) -> Result<Option<(Self, Piece)>, Error> {
        blocking(move || {
            let Some((label, payload)) = self.file.read::<(ByteBuf, ByteBuf)>()? else { return Ok(None) };
            self.progress.advance((label.len() + payload.len()) as u64);
            Ok(Some((self, Piece { label: label.into_vec(), payload: payload.into_vec().into() })))
        })
        .await
    }
}

/// Reads a backup to its end, and fails unless every byte is as it was written.
pub async fn check_backup(path: &Path, progress: &Progress) -> Result<Archive, BackupError> {
    let (mut reader, header) = Reader::open(path, progress)?;
    let archive = Archive { began: header.began, bytes: reader.file.size() };
    while let Some((rest, _)) = reader.next().await? {
        reader = rest;
    }
    Ok(archive)
}

/// Removes a data directory that was left unfinished.
pub(super) struct Unfinished(pub(super) Option<PathBuf>);

impl Unfinished {
    pub(super) fn create(dir: PathBuf) -> Result<Self, StartError> {
        create_private_dir(&dir).map_err(|error| StartError::Home(dir.clone(), error))?;
        Ok(Self(Some(dir)))
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.iter().for_each(|dir| drop(fs::remove_dir_all(dir)));
    }
}

/// Makes a new home of a backup: a cluster of one, which other nodes can then join.
pub async fn restore(path: &Path, options: NodeOptions) -> Result<Archive, BackupError> {
    options.settings.check().map_err(StartError::from)?;
    let (mut reader, header) = Reader::open(path, &options.progress)?;
    let archive = Archive { began: header.began, bytes: reader.file.size() };
    let home = Home(options.home.clone());
    let _lock = home.lock()?;
    if [home.identity_file(), home.data(), home.0.join(Credentials::FILE)].iter().any(|path| path.exists()) {
        return Err(BackupError::Occupied(home.0));
    }
    // Under a new id, so that no node of the former cluster takes it for one of them.
    let newcomer = Newcomer::new(options.name.clone().or(Some(header.node)));
    let mut identity = Identity::create(newcomer, Some(header.authority), Fingerprint(rand::random()))
        .map_err(|error| StartError::Home(path.into(), io::Error::other(error)))?;

    // Until the identity is saved, no node starts on this home.
    let mut unfinished = Unfinished::create(home.data())?;
    let store = home.store_options(&identity, &NodeOptions { progress: Progress::default(), ..options });
    let mut restoring = Restoring::begin(store.clone()).await?;
    while let Some((rest, piece)) = reader.next().await? {
        restoring.take(piece).await?;
        reader = rest;
    }
    restoring.finish().await?;
    waypost_storage::store::Store::survive(store).await?;
    identity.has_data = true;
    home.save(&identity)?;
    unfinished.0 = None;
    Ok(archive)
}
