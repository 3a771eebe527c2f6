//! Jobs from the peer's own outbox, in order. One that fails holds back those behind it.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use futures_util::FutureExt;
use tokio::{sync::mpsc, time::sleep};
use waypost_client::{
    Client, Delivery, Fate, Seq, Verdict,
    sealed::{Sealed, SealedReceiver},
};

use super::{
    reply,
    source::{Facts, Source, Task},
};

/// The backoff after a failure that the relay did not confirm.
const UNCOUNTED_BACKOFF: Duration = Duration::from_secs(1);

/// A message to try again after a pause, as this attempt.
type Retry = (Delivery, Duration, u32);

pub(super) struct Outbox<'a> {
    client: &'a Client,
    receiver: &'a mut SealedReceiver,
    keys: Option<&'a Sealed>,
    /// Holds no more than the jobs in hand.
    retries: (mpsc::UnboundedSender<Retry>, mpsc::UnboundedReceiver<Retry>),
    attempts: HashMap<Seq, u32>,
}

pub(super) struct Delivered<'a> {
    client: &'a Client,
    keys: Option<&'a Sealed>,
    delivery: Delivery,
    attempt: u32,
    retries: mpsc::UnboundedSender<Retry>,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(
        client: &'a Client,
        receiver: &'a mut SealedReceiver,
        keys: Option<&'a Sealed>,
    ) -> Self {
        Self { client, receiver, keys, retries: mpsc::unbounded_channel(), attempts: HashMap::new() }
    }
}

impl<'a> Source for Outbox<'a> {
    type Job = Delivered<'a>;

    async fn take(&mut self, _: usize, wait: Duration) -> Result<Vec<Delivered<'a>>> {
        let next = loop {
            let receiver = &mut self.receiver;
            let poll = async {
                if wait.is_zero() { receiver.next_ready().await } else { receiver.next().await.map(Some) }
            };
            tokio::select! {
                biased;
                Some((delivery, pause, attempt)) = self.retries.1.recv() => {
                    self.attempts.insert(delivery.seq(), attempt);
                    self.receiver.put_back(delivery, pause);
                }
                next = poll => break next?,
                () = sleep(wait), if !wait.is_zero() => break None,
            }
        };
        // What arrived before a connection was lost may be another receiver's by now.
        self.receiver.await_hold().await;
        let next = next.filter(|delivery| delivery.lost().now_or_never().is_none());
        let job = |delivery: Delivery| {
            let attempt = self.attempts.remove(&delivery.seq()).unwrap_or(1);
            Delivered {
                client: self.client,
                keys: self.keys,
                delivery,
                attempt,
                retries: self.retries.0.clone(),
            }
        };
        Ok(next.map(job).into_iter().collect())
    }
}

impl Task for Delivered<'_> {
    fn facts(&self) -> Facts {
        let Self { client, delivery, attempt, .. } = self;
        let reply_limit = reply::limit(client, &delivery.headers());
        Facts {
            id: delivery.id().to_string(),
            from: delivery.from().to_string(),
            attempt: *attempt,
            reply_limit,
        }
    }

    fn body(&self) -> &[u8] {
        self.delivery.body()
    }

    /// The connection's own heartbeats keep the hold.
    async fn keep_alive(&self) {
        self.delivery.lost().await
    }

    async fn finish(self, verdict: Verdict, stdout: Vec<u8>) -> Result<()> {
        let Self { client, keys, delivery, attempt, retries } = self;
        let headers = delivery.headers();
        let retry = |pause, attempt| drop(retries.send((delivery.clone(), pause, attempt)));
        let unconfirmed = |_: &_| retry(UNCOUNTED_BACKOFF, attempt);
        let verdict = reply::answer(client, &headers, verdict, &stdout).await;
        // First, since a crash after the relay has made it a dead letter would leave only ciphertext.
        if let (Some(keys), Verdict::Reject { .. } | Verdict::Fail { .. }) = (keys, &verdict) {
            keys.keep_dead(&delivery).await.inspect_err(|_| retry(UNCOUNTED_BACKOFF, attempt))?;
        }
        match verdict {
            Verdict::Complete => {
                delivery.ack();
                client.confirm_acks().await?;
            }
            Verdict::HandBack { delay } => retry(delay, attempt),
            Verdict::Reject { why } => {
                delivery.reject(&why).await.inspect_err(unconfirmed)?;
                reply::give_up(client, &headers, &why).await;
            }
            // Its next holder is not to be charged with the attempt.
            Verdict::Fail { .. } if delivery.lost().now_or_never().is_some() => {}
            Verdict::Fail { why, .. } => match delivery.fail(&why).await.inspect_err(unconfirmed)? {
                Fate::Again { attempts, after } => {
                    let forgotten = match keys {
                        Some(keys) => keys.forget_dead(&delivery).await,
                        None => Ok(()),
                    };
                    retry(after, attempts + 1);
                    forgotten?;
                }
                Fate::Dead => reply::give_up(client, &headers, &why).await,
                Fate::Gone => {}
            },
        }
        Ok(())
    }
}
