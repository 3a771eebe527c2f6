//! What `send` prints about outcomes, and the exit code that they add up to.

use std::ops::Range;

use anyhow::Result;
use serde_json::json;
use waypost_client::{MessageId, NotStored, Outcome, Refusal, Seq, Seqs};

use crate::{
    exit::{Exit, is_closed_pipe},
    terminal::Output,
};

/// What a report needs to know of the command.
#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub(crate) json: bool,
    pub(crate) lines: bool,
    pub(crate) keyed: bool,
    /// Whether to remember the ids, which takes memory.
    pub(crate) keep_seqs: bool,
}

/// Takes outcomes in input order.
pub(crate) struct Report {
    style: Style,
    output: Output,
    pipe_closed: bool,
    stored: u64,
    duplicate: u64,
    /// The first line that was not stored, and why.
    failure: Option<(u64, NotStored)>,
    last_unknown: Option<u64>,
    seqs: Seqs,
    /// The latest run of ids, outside the set because most ids only extend it.
    run: Range<Seq>,
}

impl Report {
    pub(crate) fn new(style: Style) -> Self {
        Self {
            style,
            output: Output::new(),
            pipe_closed: false,
            stored: 0,
            duplicate: 0,
            failure: None,
            last_unknown: None,
            seqs: Seqs::default(),
            run: 0..0,
        }
    }

    pub(crate) fn record(&mut self, line: u64, outcome: Outcome) {
        match outcome {
            Outcome::Stored(id) => {
                self.stored += 1;
                self.kept(&id, "stored");
            }
            Outcome::Duplicate(id) => {
                self.duplicate += 1;
                self.kept(&id, "duplicate");
            }
            Outcome::Refused(refusal) => {
                self.failure.get_or_insert((line, NotStored::Refused(refusal)));
                self.not_kept("refused", Some(refusal));
            }
            Outcome::Unknown => {
                self.failure.get_or_insert((line, NotStored::Unknown));
                self.last_unknown = Some(line);
                self.not_kept("unknown", None);
            }
        }
    }

    fn kept(&mut self, id: &MessageId, status: &str) {
        if self.style.json {
            // Once for every line, and no part of it ever needs escaping.
            let mut seq = itoa::Buffer::new();
            let seq = seq.format(id.seq);
            for part in
                [r#"{"id":""#, id.to.as_str(), ":", seq, r#"","status":""#, status, "\",\"reason\":null}\n"]
            {
                self.output.buffer.extend_from_slice(part.as_bytes());
            }
        } else if !self.style.lines {
            self.output.line(format_args!("{status} {id}"));
        }
        if self.style.keep_seqs {
            if self.run.end != id.seq {
                self.seqs.add(&std::mem::replace(&mut self.run, id.seq..id.seq).into());
            }
            self.run.end += 1;
        }
    }

    fn not_kept(&mut self, status: &str, reason: Option<Refusal>) {
        if self.style.json {
            let reason = json!(reason.map(|reason| reason.to_string()));
            self.output.line(format_args!(r#"{{"id":null,"status":"{status}","reason":{reason}}}"#));
        }
    }

    /// Whether there is a point in sending more.
    pub(crate) fn wants_more(&self) -> bool {
        self.failure.is_none() && !self.pipe_closed
    }

    /// A closed pipe is only noted, so that the exit code still tells what became of the messages.
    pub(crate) async fn flush(&mut self) -> Result<()> {
        match self.output.flush().await {
            Err(error) if is_closed_pipe(&error) => self.pipe_closed = true,
            flushed => flushed?,
        }
        Ok(())
    }

    /// Prints the rest, and fails unless everything was stored. Returns the ids that were remembered.
    pub(crate) async fn finish(self) -> Result<Seqs> {
        self.finish_because(None).await
    }

    /// As [`Report::finish`], with the `cause` of a refusal that was not the relay's.
    pub(crate) async fn finish_because(mut self, cause: Option<(Exit, String)>) -> Result<Seqs> {
        if self.style.lines && !self.style.json {
            self.output.line(format_args!("stored {}, duplicate {}", self.stored, self.duplicate));
        }
        self.flush().await?;
        if let Some((line, failure)) = self.failure {
            return Err(self.explain(line, failure, cause));
        }
        self.seqs.add(&self.run.into());
        Ok(self.seqs)
    }

    fn explain(&self, line: u64, failure: NotStored, cause: Option<(Exit, String)>) -> anyhow::Error {
        let exit = if self.last_unknown.is_none() { Exit::of_send(failure) } else { Exit::Unreachable };
        let (exit, mut message) =
            cause.map_or((exit, in_words(failure)), |(exit, why)| (exit, format!("refused: {why}")));
        if self.style.lines {
            let rest = match self.last_unknown {
                Some(last) => format!("lines {line} to {last} may have been stored, and no later one was"),
                None => "neither it nor any later line was stored".into(),
            };
            message = format!("stopped at line {line}: {message}; {rest}");
        }
        exit.because(match (self.last_unknown, self.style.keyed) {
            (None, _) => message,
            (Some(_), true) => format!("{message}. It is safe to run the same command again, with the same --key"),
            (Some(_), false) => {
                format!("{message}. Sending again may store a second copy: only sends with --key are safe to repeat")
            }
        })
    }
}

pub(crate) fn in_words(failure: NotStored) -> String {
    match failure {
        NotStored::Refused(refusal) => format!("{failure} ({})", meaning(refusal)),
        NotStored::Unknown => format!("{failure}: the relay did not answer in time"),
    }
}

fn meaning(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::UnknownRecipient => "no peer, queue or channel has that name",
        Refusal::TooLarge => "the body or the headers are past the relay's limit",
        Refusal::Forbidden => "you may not send to that peer, or on that lane, or it takes only --sealed",
        Refusal::OutboxFull => "the recipient's outbox had no room before the timeout",
        Refusal::RelayFull => "the relay had no room before the timeout",
        Refusal::RateLimited => "your send rate allowed no more before the timeout",
        Refusal::Paused => "an operator has paused sends",
        Refusal::Unavailable => "no relay could take it before the timeout",
    }
}
