//! `waypost backup`, `restore` and `verify`.

use std::{
    path::{Path, PathBuf},
    pin::pin,
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use futures_util::{Stream, TryStreamExt, stream};
use serde_json::{Value, json};
use waypost_actors::{
    Archive, BackupError, Damage, Findings, Loss, NodeOptions, Progress, StartError, StorageError,
};
use waypost_client::{Backup, Piece, Timestamp};

use crate::{
    context::Context, exit::Exit, progress::showing, serve::offline_options, signals::Signals, terminal,
};

const GAP: &str = "Part of the log is gone that no checkpoint covers. Whatever was written there, in the last seconds \
    before the node stopped, cannot be listed: messages, acknowledgements, and changes to peers such as a revocation.";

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

#[derive(clap::Args)]
pub(crate) struct VerifyArgs {
    /// A backup to check, in place of the home
    file: Option<PathBuf>,
    /// Give the stopped node new files with all that is sound, and keep the damaged ones beside them
    #[arg(long, conflicts_with = "file")]
    salvage: bool,
    /// Salvage a node of a cluster too, which then is a cluster of one
    #[arg(long, requires = "salvage")]
    force: bool,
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

fn time(at: Timestamp) -> String {
    humantime::format_rfc3339_millis(at.into()).to_string()
}

async fn report_archive(archive: Archive, file: &Path, what: &str, context: &Context) -> Result<()> {
    let (began, size, file) = (time(archive.began), ByteSize(archive.bytes), file.display().to_string());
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
    if !force && file.is_file() && !terminal::confirm(format!("Replace {}?", file.display())).await? {
        bail!("nothing was written: answer yes, or give --force");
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

pub(crate) async fn verify(args: VerifyArgs, context: &Context) -> Result<()> {
    if let Some(file) = &args.file {
        let progress = Progress::default();
        let archive =
            showing("verifying", progress.clone(), waypost_actors::check_backup(file, &progress)).await?;
        return report_archive(archive, file, "verified", context).await;
    }
    let options = args.settings.options(context)?;
    let progress = options.progress.clone();
    if args.salvage {
        let salvaged = showing("salvaging", progress, waypost_actors::salvage(options, args.force));
        let (findings, original) =
            Signals::catch()?.unless_stopped(salvaged).await.context("stopped by a signal")??;
        return report_findings(&findings, original.as_deref(), context).await;
    }
    let findings = match showing("verifying", progress, waypost_actors::verify(options)).await {
        Err(BackupError::Home(StartError::HomeInUse(_))) => return verify_live(context).await,
        findings => findings?,
    };
    report_findings(&findings, None, context).await?;
    ensure!(
        findings.faults.is_empty(),
        "the data is damaged: `waypost verify --salvage` saves what is sound"
    );
    Ok(())
}

/// The files of a running node change under a reader, so the cluster is asked to read all it has.
async fn verify_live(context: &Context) -> Result<()> {
    let mut drawing = Drawing::new(context)?;
    let progress = drawing.progress.clone();
    let read = async {
        let mut pieces = pin!(drawing.pieces());
        while pieces.try_next().await?.is_some() {}
        anyhow::Ok(())
    };
    let read = showing("verifying", progress.clone(), read).await;
    let damaged = drawing.end().await;
    read?;
    let (size, state) = (ByteSize(progress.total()), if damaged == 0 { "sound" } else { "damaged" });
    let text =
        format!("{state}: the running cluster read {size} of messages. Stop a node to check all its files");
    context
        .report(json!({ "sound": damaged == 0, "running": true, "damaged_batches": damaged }), text)
        .await?;
    ensure!(damaged == 0, "it cannot read {}", lacking(damaged));
    Ok(())
}

fn ids(loss: &Loss) -> Option<String> {
    loss.first.map(|first| match loss.count {
        1 => format!("{}:{first}", loss.to),
        count => format!("{}:{first}-{}", loss.to, first + count - 1),
    })
}

async fn report_findings(findings: &Findings, original: Option<&Path>, context: &Context) -> Result<()> {
    let Findings { faults, losses, has_gap, sound } = findings;
    let lost: u64 = losses.iter().map(|loss| loss.count).sum();
    let fault = |Damage { file, offset, problem }: &Damage| json!({ "file": file.display().to_string(), "offset": offset, "problem": problem });
    let loss = |loss: &Loss| json!({ "to": loss.to, "from": loss.from, "ids": ids(loss), "count": loss.count, "sent_at": loss.sent_at.map(time) });
    let object = json!({
        "sound": faults.is_empty(),
        "running": false,
        "faults": faults.iter().map(fault).collect::<Value>(),
        "losses": losses.iter().map(loss).collect::<Value>(),
        "gap": has_gap,
        "messages": { "sound": sound, "lost": lost },
        "original": original.map(|path| path.display().to_string()),
    });

    let mut lines: Vec<_> = faults.iter().map(Damage::to_string).collect();
    lines.extend(losses.iter().map(|loss| {
        let (what, [first, last]) = (ids(loss).unwrap_or(format!("to {}", loss.to)), loss.sent_at.map(time));
        format!("lost {what}: {} from {}, stored {first} to {last}", loss.count, loss.from)
    }));
    lines.extend(has_gap.then(|| GAP.into()));
    let counts = format!("{sound} waiting messages are sound, and {lost} are known to be lost");
    lines.push(match original {
        _ if faults.is_empty() => format!("sound: no damage, and {sound} messages are waiting"),
        None => format!("damaged: {counts}"),
        Some(original) => format!("salvaged: {counts}. The damaged files are in {}", original.display()),
    });
    context.report(object, lines.join("\n")).await
}
