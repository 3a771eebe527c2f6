//! `waypost backup` and `waypost restore`.

pub(crate) mod verify;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use bytesize::ByteSize;
use futures_util::{Stream, stream};
use serde_json::json;
use waypost_actors::{Archive, NodeOptions, Progress, StartError, StorageError};
use waypost_client::{Backup, Piece};

use crate::{
    context::Context, exit::Exit, progress::showing, serve::offline_options, signals::Signals, terminal,
};

#[derive(clap::Args)]
pub(crate) struct BackupArgs {
    /// The file to write. It holds the authority's key and every message
    file: PathBuf,
    /// Replace the file without asking
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
struct Settings {
    /// The node's settings file
    #[arg(long, env = "WAYPOST_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Settings {
    fn options(&self, context: &Context) -> Result<NodeOptions> {
        offline_options(context.home()?, self.config.as_deref())
    }
}

#[derive(clap::Args)]
pub(crate) struct RestoreArgs {
    /// The backup
    file: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

/// Adds the way out to a start that damage has stopped.
pub(crate) fn advise(error: StartError) -> anyhow::Error {
    match error {
        StartError::Storage(StorageError::Damaged(damage)) => {
            anyhow!(
                "{damage}. Nothing was changed: `waypost verify` tells what is lost, and can salvage the rest"
            )
        }
        error => error.into(),
    }
}

async fn report_archive(archive: Archive, file: &Path, what: &str, context: &Context) -> Result<()> {
    let (began, size, file) =
        (archive.began.to_string(), ByteSize(archive.bytes), file.display().to_string());
    let text = format!("{what} {file}: {size}, with all that was stored before {began}");
    context.report(json!({ "file": file, "bytes": archive.bytes, "began": began }), text).await
}

/// A backup as it is drawn. A signal ends it with an error, so that its file is cleaned up.
struct Drawing<'a> {
    context: &'a Context,
    progress: Progress,
    signals: Signals,
    backup: Option<(waypost_client::Client, Backup)>,
}

impl<'a> Drawing<'a> {
    fn new(context: &'a Context) -> Result<Self> {
        Ok(Self { context, progress: Progress::default(), signals: Signals::catch()?, backup: None })
    }

    async fn next(&mut self) -> Result<Option<Piece>> {
        let next = async {
            let (_, backup) = match &mut self.backup {
                Some(begun) => begun,
                unbegun => {
                    let client = self.context.connect(None).await?;
                    let backup = client.backup().await?;
                    self.progress.expect(backup.body_bytes());
                    unbegun.insert((client, backup))
                }
            };
            let piece = backup.next().await?;
            let left = self.progress.total() - self.progress.done();
            self.progress.advance(piece.as_ref().map_or(0, |piece| left.min(piece.payload.len() as u64)));
            Ok(piece)
        };
        self.signals.unless_stopped(next).await.unwrap_or_else(|| Err(anyhow!("stopped by a signal")))
    }

    fn pieces(&mut self) -> impl Stream<Item = Result<Piece>> {
        stream::try_unfold(self, async |drawing| Ok(drawing.next().await?.map(|piece| (piece, drawing))))
    }

    /// Hangs up, and tells how many batches were damaged.
    async fn end(self) -> u64 {
        let Some((client, backup)) = self.backup else { return 0 };
        client.close().await.ok();
        backup.damaged()
    }
}

pub(crate) async fn backup(BackupArgs { file, force }: BackupArgs, context: &Context) -> Result<()> {
    let home = context.home()?;
    if !NodeOptions::new(&home).has_node() {
        return Err(Exit::Refused.because("forbidden: a backup is for the administrator, with a node's home"));
    }
    if !force && file.is_file() {
        terminal::confirm(format!("Replace {}?", file.display()), "written").await?;
    }
    let mut drawing = Drawing::new(context)?;
    let progress = drawing.progress.clone();
    let written =
        showing("backing up", progress, waypost_actors::write_backup(&home, &file, drawing.pieces())).await;
    let damaged = drawing.end().await;
    report_archive(written.context("no backup was written")?, &file, "wrote", context).await?;
    if damaged > 0 {
        terminal::note(format_args!("warning: it lacks {}", lacking(damaged)));
    }
    Ok(())
}

fn lacking(damaged: u64) -> String {
    format!(
        "{damaged} batches of messages that are damaged on every node; `waypost verify` names them on a stopped one"
    )
}

pub(crate) async fn restore(RestoreArgs { file, settings }: RestoreArgs, context: &Context) -> Result<()> {
    context.refuse_client_options("restore")?;
    let options = settings.options(context)?;
    let restored = showing("restoring", options.progress.clone(), waypost_actors::restore(&file, options));
    let restored = Signals::catch()?.unless_stopped(restored).await.context("stopped by a signal")?;
    report_archive(restored.context("nothing was restored")?, &file, "restored", context).await
}
