//! `waypost verify`.

use std::{
    path::{Path, PathBuf},
    pin::pin,
};

use anyhow::{Context as _, Result, ensure};
use bytesize::ByteSize;
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use waypost_actors::{BackupError, Damage, Findings, Loss, Progress, StartError};

use super::{Drawing, Settings, lacking, report_archive};
use crate::{ack::spell, context::Context, layout::counted, progress::showing, signals::Signals};

const GAP: &str = "Part of the log is gone that no checkpoint covers. Whatever was written there, in the last seconds \
    before the node stopped, cannot be listed: messages, acknowledgements, and changes to peers such as a revocation.";

#[derive(clap::Args)]
pub(crate) struct Args {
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

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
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
    loss.first.map(|first| spell(&loss.to, first, first + loss.count - 1))
}

async fn report_findings(findings: &Findings, original: Option<&Path>, context: &Context) -> Result<()> {
    let Findings { faults, losses, has_gap, sound } = findings;
    let lost: u64 = losses.iter().map(|loss| loss.count).sum();
    let fault = |Damage { file, offset, problem }: &Damage| json!({ "file": file.display().to_string(), "offset": offset, "problem": problem });
    let loss = |loss: &Loss| json!({ "to": loss.to, "from": loss.from, "ids": ids(loss), "count": loss.count, "sent_at": loss.sent_at.map(|at| at.to_string()) });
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
        let (what, [first, last]) =
            (ids(loss).unwrap_or(format!("to {}", loss.to)), loss.sent_at.map(|at| at.to_string()));
        format!("lost {what}: {} from {}, stored {first} to {last}", loss.count, loss.from)
    }));
    lines.extend(has_gap.then(|| GAP.into()));
    let counts = format!("{sound} waiting messages are sound, and {lost} are known to be lost");
    lines.push(match original {
        _ if faults.is_empty() => format!("sound: no damage, and {} waiting", counted(*sound, "message")),
        None => format!("damaged: {counts}"),
        Some(original) => format!("salvaged: {counts}. The damaged files are in {}", original.display()),
    });
    context.report(object, lines.join("\n")).await
}
