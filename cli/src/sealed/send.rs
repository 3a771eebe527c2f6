//! `waypost send --sealed`. It has a recipient's group only for a round, never while it waits for input.

use std::time::Duration;

use anyhow::Result;
use waypost_client::{
    Client, Name, Outcome, Refusal, Seqs,
    sealed::{Note, Sealed, SealedError, Sent},
};

use crate::{
    context::Context,
    exit::{Exit, Silent},
    send::{
        await_acknowledgement,
        envelope::Envelope,
        input::Input,
        letters::{CHUNKS, read},
        report::Report,
    },
    terminal,
};

/// Outcomes are printed after this many lines at most.
const LINES_AT_ONCE: usize = 1024;

/// What `send` was asked to do.
pub(crate) struct Job<'a> {
    pub(crate) to: &'a Name,
    pub(crate) envelope: Envelope,
    pub(crate) lines: bool,
    /// How long to wait for the recipient, if at all.
    pub(crate) wait_ack: Option<Duration>,
}

pub(crate) async fn run(
    job: Job<'_>,
    input: Input,
    mut report: Report,
    client: &Client,
    context: &Context,
) -> Result<()> {
    let (Job { to, envelope, lines, wait_ack }, sealed) = (job, super::open(context).await?);
    sealed.publish(client).await?;
    let (limit, lost) = (client.size_limit().body, sealed.lost(to).await?);
    let (mut chunks, reading) = read(input, lines, limit, envelope);
    let (mut gathered, mut latest, mut fault) = (Vec::new(), None, None);
    while report.wants_more() {
        tokio::select! {
            biased;
            count = chunks.recv_many(&mut gathered, CHUNKS) => if count == 0 { break },
            () = follow(&sealed, client, to, latest.clone()) => latest = None,
        }
        let mut letters = gathered.drain(..).flatten().peekable();
        while let Some(&(first, _)) = letters.peek().filter(|_| report.wants_more()) {
            // A larger one may have been cut short, so it must not go even if the relay has since raised its limit.
            let whole = std::iter::from_fn(|| letters.next_if(|(_, letter)| letter.body.len() <= limit));
            let (numbers, notes): (Vec<_>, _) =
                whole.take(LINES_AT_ONCE).map(|(line, letter)| (line, Note::from(letter))).unzip();
            if numbers.is_empty() {
                report.record(first, Outcome::Refused(Refusal::TooLarge));
            }
            let outcomes;
            Sent { outcomes, fault } = sealed.send(client, to, notes).await;
            for (line, outcome) in numbers.into_iter().zip(outcomes) {
                if let Outcome::Stored(id) = &outcome {
                    latest = Some(Seqs::from(id.seq..id.seq + 1));
                }
                report.record(line, outcome);
            }
            report.flush().await?;
        }
    }
    let is_whole = report.wants_more();
    let seqs = report.finish_because(fault.as_ref().and_then(explain)).await?;
    // Input may be left unsent after a closed pipe.
    if lines && !is_whole {
        return Err(Silent.into());
    }
    reading.await??;
    match wait_ack {
        Some(limit) => await_acknowledgement(sealed.receipt_since(client, to, seqs, lost), to, limit).await,
        None => Ok(()),
    }
}

/// The exit code and the words for a refusal that is not the relay's.
fn explain(fault: &SealedError) -> Option<(Exit, String)> {
    (!matches!(fault, SealedError::Client(_))).then(|| (super::exit_of(fault), fault.to_string()))
}

/// While no input comes, sees to it that what the recipient cannot open is sealed again.
async fn follow(sealed: &Sealed, client: &Client, to: &Name, latest: Option<Seqs>) {
    let Some(latest) = latest else { return std::future::pending().await };
    match sealed.receipt(client, to, latest).await {
        // These are logged already, or the next send meets them.
        Ok(_) | Err(SealedError::Lost(..) | SealedError::Client(_)) => {}
        Err(error) => terminal::note(error),
    }
}
