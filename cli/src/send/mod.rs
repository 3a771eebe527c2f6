//! `waypost send`.

pub(crate) mod envelope;
pub(crate) mod input;
mod pipeline;
pub(crate) mod report;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::Result;
use envelope::Envelope;
use input::Input;
use pipeline::Pipeline;
use report::{Report, Style};
use waypost_client::{Client, Name, Outcome, Receipt, Refusal, Seqs};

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
    #[command(flatten)]
    spool: spool::send::Args,
}

pub(crate) fn time_limit(text: &str) -> Result<Duration> {
    let limit = humantime::parse_duration(text)?;
    anyhow::ensure!(!limit.is_zero(), "nothing can be sent in no time");
    Ok(limit)
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let envelope = Envelope::new(args.envelope, args.lines)?;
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
    let sent = async {
        let fed = Pipeline::new(&client, &args.to, &envelope, &mut report).run(input, args.lines).await;
        let seqs = report.finish().await?;
        fed?;
        if args.wait_ack {
            let limit = args.timeout.or(context.options().timeout).unwrap_or(Duration::MAX);
            await_acknowledgement(&client, &args.to, seqs, limit).await?;
        }
        Ok(())
    };
    let sent = sent.await;
    sent.and(client.close().await.map_err(Into::into))
}

async fn await_acknowledgement(client: &Client, to: &Name, seqs: Seqs, limit: Duration) -> Result<()> {
    let why = match tokio::time::timeout(limit, client.receipt_for_all(to, seqs)).await {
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
