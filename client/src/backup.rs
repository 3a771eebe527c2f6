//! Draws a backup from a running cluster. `waypost_actors::write_backup` makes a file of it.

use std::time::Duration;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use waypost_transport::{
    backup::{BackupRequest, BackupResponse, ExportId, Piece},
    call::{Request, Response},
};

use crate::{Client, Error, requests::expect};

/// A node copies a group's rows before its first answer, which can take far longer than a request.
const PATIENCE: Duration = Duration::from_secs(300);

/// A backup under way.
pub struct Backup {
    /// All are read at once, so that none goes unasked for so long that its node drops it.
    exports: SelectAll<BoxStream<'static, Result<BackupResponse, Error>>>,
    body_bytes: u64,
    damaged: u64,
}

impl Client {
    /// For the administrator: begins a backup of all that is stored by now.
    pub async fn backup(&self) -> Result<Backup, Error> {
        let opened = self.ask_backup(BackupRequest::Open).await?;
        let (exports, body_bytes) =
            expect!(opened, BackupResponse::Opened(exports, bytes) => (exports, bytes))?;
        let exports = stream::select_all(exports.into_iter().map(|export| self.read_export(export)));
        Ok(Backup { exports, body_bytes, damaged: 0 })
    }

    fn read_export(&self, export: ExportId) -> BoxStream<'static, Result<BackupResponse, Error>> {
        let client = self.clone();
        let next = move |had: Option<u64>| {
            let (client, export) = (client.clone(), export.clone());
            async move {
                let answer = client.ask_backup(BackupRequest::Next(export, had?)).await;
                let goes_on = matches!(answer, Ok(BackupResponse::Piece(_)));
                Some((answer, had.filter(|_| goes_on).map(|had| had + 1)))
            }
        };
        stream::unfold(Some(0), next).boxed()
    }

    async fn ask_backup(&self, request: BackupRequest) -> Result<BackupResponse, Error> {
        let answer = tokio::time::timeout(PATIENCE, self.await_reply(Request::Backup(request))).await;
        expect!(answer.unwrap_or(Err(Error::Unconfirmed))?, Response::Backup(response) => response)
    }
}

impl Backup {
    /// The bytes of messages that it holds. The pieces add up to a little more.
    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    /// How many batches of messages so far were damaged on every node, and are missing from it.
    pub fn damaged(&self) -> u64 {
        self.damaged
    }

    /// The next piece. After an error the backup is incomplete, and of no use.
    pub async fn next(&mut self) -> Result<Option<Piece>, Error> {
        loop {
            match self.exports.next().await.transpose()? {
                None => return Ok(None),
                Some(BackupResponse::End(damaged)) => self.damaged += damaged,
                Some(other) => return expect!(other, BackupResponse::Piece(piece) => Some(piece)),
            }
        }
    }
}

impl std::fmt::Debug for Backup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Backup({} bytes)", self.body_bytes)
    }
}
