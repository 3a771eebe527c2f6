//! `waypost send --spool`. It has the spool only while it writes, never while it waits for input.

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use tokio::sync::mpsc;
use waypost_client::{
    Lane, Name,
    spool::{Rejection, Spool, SpoolOptions, Spooled},
};

use crate::{
    context::Context,
    exit::{Exit, Silent, is_closed_pipe},
    send::{
        envelope::Envelope,
        input::Input,
        letters::{CHUNKS, Chunk, read},
    },
    terminal::Output,
};

#[derive(clap::Args)]
#[group(id = "spooling")]
pub(crate) struct Args {
    /// Keep it in this home's spool for `waypost forward`, and need no relay now
    #[arg(long, conflicts_with = "wait_ack")]
    pub(crate) spool: bool,
    /// The spool's cap in messages [default: 10000000]
    #[arg(long, value_name = "N", requires = "spool")]
    spool_messages: Option<u64>,
    /// The spool's cap in bytes [default: 1GiB]
    #[arg(long, value_name = "SIZE", requires = "spool")]
    spool_bytes: Option<ByteSize>,
    /// The disk space that spooling leaves free [default: 64MiB]
    #[arg(long, value_name = "SIZE", requires = "spool")]
    spool_min_free: Option<ByteSize>,
}

impl Args {
    fn options(&self) -> SpoolOptions {
        let mut options = SpoolOptions::default();
        options.cap.count = self.spool_messages.unwrap_or(options.cap.count);
        options.cap.bytes = self.spool_bytes.map_or(options.cap.bytes, |size| size.0);
        options.min_free = self.spool_min_free.map_or(options.min_free, |size| size.0);
        options
    }
}

/// What `send` was asked to do.
pub(crate) struct Job {
    pub(crate) to: Name,
    pub(crate) envelope: Envelope,
    pub(crate) lines: bool,
    pub(crate) timeout: Option<Duration>,
}

pub(crate) async fn run(args: Args, job: Job, input: Input, context: &Context) -> Result<()> {
    let (Job { to, envelope, lines, timeout }, options) = (job, args.options());
    let (lane, timeout) = (envelope.lane, timeout.or(context.options().timeout).unwrap_or(Duration::MAX));
    let limit = options.size_limit.on(lane).body;
    let spool = tokio::time::timeout(timeout, super::open(context, options)).await.map_err(|_| {
        Exit::Unreachable.because("nothing was spooled: another process kept the spool for the whole timeout")
    })??;

    let (chunks, reading) = read(input, lines, limit, envelope);
    let mut writer =
        Writer { spool, to, lane, lines, timeout, json: context.json, output: Output::new(), spooled: 0 };
    let written = writer.write_all(chunks).await;
    if !context.json && (lines || writer.spooled > 0) {
        let count = if lines { format!(" {}", writer.spooled) } else { String::new() };
        writer.output.line(format_args!("spooled{count}"));
    }
    let flushed = writer.output.flush().await;
    written?;
    reading.await?.and(flushed)
}

struct Writer {
    spool: Spool,
    to: Name,
    lane: Lane,
    lines: bool,
    timeout: Duration,
    json: bool,
    output: Output,
    spooled: usize,
}

impl Writer {
    async fn write_all(&mut self, mut chunks: mpsc::Receiver<Chunk>) -> Result<()> {
        let (mut gathered, mut pipe_closed) = (Vec::new(), false);
        while chunks.recv_many(&mut gathered, CHUNKS).await > 0 {
            if pipe_closed {
                return Err(Silent.into());
            }
            self.write(gathered.drain(..).flatten().collect()).await?;
            match self.output.flush().await {
                Err(error) if is_closed_pipe(&error) => pipe_closed = true,
                flushed => flushed?,
            }
        }
        Ok(())
    }

    async fn write(&mut self, chunk: Chunk) -> Result<()> {
        let (lines, letters): (Vec<_>, Vec<_>) = chunk.into_iter().unzip();
        let sent = tokio::time::timeout(self.timeout, self.spool.send(&self.to, self.lane, letters)).await;
        let Ok(sent) = sent else {
            self.tell(lines.len(), "unknown", "null");
            let why = "the outcome is unknown: the spool was busy for the whole timeout. \
                Only sends with --key are safe to repeat";
            return Err(Exit::Unreachable.because(self.place(lines[0]) + why));
        };
        let Spooled { count, rejection } =
            sent.map_err(|error| Exit::Error.because(format!("{}{error}", self.place(lines[0]))))?;
        self.spooled += count;
        self.tell(count, "spooled", "null");
        let Some(rejection) = rejection else { return Ok(()) };
        self.tell(1, "refused", &format!("\"{rejection}\""));
        let meaning = match rejection {
            Rejection::TooLarge => "the body or the headers are past the spool's limit",
            Rejection::SpoolFull => "the spool, or this recipient's share of it, is at its cap",
            Rejection::DiskFull => "too little of the disk is free",
        };
        Err(Exit::Refused.because(format!("{}refused: {rejection} ({meaning})", self.place(lines[count]))))
    }

    fn tell(&mut self, count: usize, status: &str, reason: &str) {
        if self.json {
            let line = format!("{{\"id\":null,\"status\":\"{status}\",\"reason\":{reason}}}\n");
            self.output.buffer.extend(line.repeat(count).as_bytes());
        }
    }

    fn place(&self, line: u64) -> String {
        if self.lines { format!("stopped at line {line}: ") } else { String::new() }
    }
}
