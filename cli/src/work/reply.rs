//! Answers a job that is a request.

use waypost_client::{Client, Headers, Outcome, Refusal, ReplyTo, Verdict};

pub(super) fn limit(client: &Client, headers: &Headers) -> Option<usize> {
    ReplyTo::of(headers).map(|_| client.size_limit().body)
}

/// Stores the reply before the job is completed, so that a crash between the two loses neither.
/// Returns the verdict to report.
pub(super) async fn answer(client: &Client, headers: &Headers, verdict: Verdict, stdout: &[u8]) -> Verdict {
    let Some(to) = ReplyTo::of(headers).filter(|_| verdict == Verdict::Complete) else { return verdict };
    match client.reply(&to, stdout).await.await {
        // If the asker has gone, the work is done all the same.
        Outcome::Stored(_) | Outcome::Duplicate(_) | Outcome::Refused(Refusal::UnknownRecipient) => verdict,
        Outcome::Refused(refusal) => Verdict::fail(format!("its reply was refused: {refusal}")),
        Outcome::Unknown => Verdict::fail("its reply was not confirmed"),
    }
}

/// Spares the asker of a job that has become a dead letter the wait for its deadline.
pub(super) async fn give_up(client: &Client, headers: &Headers, why: &str) {
    if let Some(to) = ReplyTo::of(headers) {
        drop(client.reply_failure(&to, why).await);
    }
}
