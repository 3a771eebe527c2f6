//! `waypost send`.

pub(crate) mod envelope;
pub(crate) mod input;
pub(crate) mod letters;
mod live;
mod pipeline;
pub(crate) mod report;

use std::{ffi::OsString, fmt::Display, path::PathBuf, time::Duration};

use anyhow::Result;
use envelope::Envelope;
use input::Input;
use pipeline::Pipeline;
use report::{Report, Style};
use waypost_client::{Kind, Name, Outcome, Receipt, Refusal};

use crate::{context::Context, exit::Exit, spool};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The recipient
    to: Name,
    /// The body [default: standard input]
    text: Option<OsString>,
    /// Take the body from this file
    #[arg(long, value_name = "PATH", conflicts_with = "text")]
    file: Option<PathBuf>,
    /// Send each line as a message; empty lines are skipped
    #[arg(long)]
    lines: bool,
    #[command(flatten)]
    envelope: envelope::Args,
    /// Give up after this long without progress [default: 30s, and 10s to connect]
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    timeout: Option<Duration>,
    /// Also wait, for the timeout at most, until the recipient has acknowledged
    #[arg(long)]
    wait_ack: bool,
    /// Encrypt the body and the headers so that only the recipient can read them
    #[arg(long, conflicts_with_all = ["control", "delay"])]
    sealed: bool,
    /// Hand it only to those who are receiving now, and store nothing
    #[arg(long, conflicts_with_all = ["wait_ack", "spool", "sealed", "control", "ttl", "delay"])]
    live: bool,
    #[command(flatten)]
    spool: spool::send::Args,
}

pub(crate) fn time_limit(text: &str) -> Result<Duration> {
    let limit = humantime::parse_duration(text)?;
    anyhow::ensure!(!limit.is_zero(), "nothing can be sent in no time");
    // A clock cannot count much further.
    Ok(limit.min(Duration::from_hours(100 * 365 * 24)))
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let mut envelope = Envelope::new(args.envelope, args.lines)?;
    envelope.sealed = args.sealed;
    if envelope.sealed && args.to.kind() != Kind::Peer {
        return Err(Exit::Usage.because(format!("--sealed is between two peers, and {} is no peer", args.to)));
    }
    let input = Input::open(args.text, args.file.as_deref())?;
    if args.spool.spool {
        let job = spool::send::Job { to: args.to, envelope, lines: args.lines, timeout: args.timeout };
        return spool::send::run(args.spool, job, input, context).await;
    }
    let keyed = envelope.key.is_some();
    let mut report =
        Report::new(Style { json: context.json, lines: args.lines, keyed, keep_seqs: args.wait_ack });
    let client = match context.connect(args.timeout).await {
        Err(error) if !args.lines && Exit::of(&error) == Exit::Unreachable => {
            report.record(1, Outcome::Refused(Refusal::Unavailable));
            return report.flush().await.and(Err(error));
        }
        connected => connected?,
    };
    let limit = args.timeout.or(context.options().timeout).unwrap_or(Duration::MAX);
    let sent = async {
        if envelope.sealed {
            let wait_ack = args.wait_ack.then_some(limit);
            let job = crate::sealed::send::Job { to: &args.to, envelope, lines: args.lines, wait_ack };
            return crate::sealed::send::run(job, input, report, &client, context).await;
        }
        if args.live {
            return live::run(&client, &args.to, &envelope, (input, args.lines), context).await;
        }
        let fed = Pipeline::new(&client, &args.to, &envelope, &mut report).run(input, args.lines).await;
        let seqs = report.finish().await?;
        fed?;
        if args.wait_ack {
            await_acknowledgement(client.receipt_for_all(&args.to, seqs), &args.to, limit).await?;
        }
        Ok(())
    };
    let sent = sent.await;
    sent.and(client.close().await.map_err(Into::into))
}

pub(crate) async fn await_acknowledgement(
    receipt: impl Future<Output = Result<Receipt, impl Display>>,
    to: &Name,
    limit: Duration,
) -> Result<()> {
    let why = match tokio::time::timeout(limit, receipt).await {
        Ok(Ok(Receipt::Acknowledged)) => return Ok(()),
        Ok(Ok(Receipt::Purged)) => format!("purged by an operator before {to} had acknowledged"),
        Ok(Ok(Receipt::Expired)) => format!("it expired before {to} had acknowledged"),
        Ok(Ok(Receipt::Dead)) => format!("it became a dead letter: see `waypost dead ls {to}`"),
        Ok(Ok(Receipt::Unknown)) => format!("the relay cannot say whether {to} acknowledged"),
        Ok(Err(error)) => format!("no word of an acknowledgement came: {error}"),
        Err(_) => format!("not acknowledged by {to} within {}", humantime::format_duration(limit)),
    };
    Err(Exit::Unacknowledged.because(format!("stored, but {why}")))
}
