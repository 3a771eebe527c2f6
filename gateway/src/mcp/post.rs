//! The `send` tool.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use waypost_client::{Client, Headers, Key, Message, Name, Outcome, Refusal, sealed::Note};

use super::{
    agent::{Agent, Failure},
    feed::Look,
    tools,
};
use crate::recipient;

/// How long a send is paced before the model is told that it is past its rate.
const PACING: Duration = Duration::from_secs(20);

/// How long a sender that is past its rate waits for its next message.
pub(crate) async fn token_time(client: &Client) -> Duration {
    let rate = client.peer(client.name()).await.ok().and_then(|own| own.details?.rate);
    Duration::from_secs_f64(rate.map_or(1.0, |rate| rate.per_second().recip()))
}

impl Agent {
    /// The rate is waited out here and not in the client's queue, so that a send that is
    /// cancelled or interrupted meanwhile is never stored.
    pub(super) async fn send(&self, send: tools::Send) -> Result<String, Failure> {
        let (mut headers, deadline) = (send.headers.unwrap_or_default(), Instant::now() + PACING);
        let (to, key) =
            (recipient::resolve(&send.to, &mut headers)?, send.key.map(Key::try_from).transpose()?);
        let sealed = send.sealed || self.sealer.as_ref().is_some_and(|sealer| sealer.sealing.always);
        // With a key, every attempt carries the same ciphertext.
        let key = key.or_else(|| sealed.then(|| format!("{:032x}", rand::random::<u128>()))?.try_into().ok());
        loop {
            let refusal = match self.post(&to, &send.body, &headers, key.clone(), sealed).await? {
                Outcome::Stored(id) => return Ok(format!("stored {id}")),
                Outcome::Duplicate(id) => return Ok(format!("duplicate of {id}")),
                Outcome::Unknown => {
                    return Err("unknown: it may be stored; a retry with a key is safe".into());
                }
                Outcome::Refused(refusal) => refusal,
            };
            if refusal != Refusal::RateLimited || !self.pace(deadline).await {
                let advice = if refusal.is_permanent() { "" } else { "; try again later" };
                return Err(format!("refused: {refusal}. Nothing was sent{advice}").into());
            }
        }
    }

    async fn post(
        &self,
        to: &Name,
        body: &str,
        headers: &Headers,
        key: Option<Key>,
        sealed: bool,
    ) -> Result<Outcome, Failure> {
        if sealed {
            let sealer =
                self.sealer.as_ref().ok_or("HTTP is not end-to-end, and cannot seal. Nothing was sent")?;
            let note = Note { headers: headers.clone(), key, ..Note::new(body) };
            return Ok(sealer
                .send(&self.client, to, note)
                .await
                .map_err(|why| format!("{why}. Nothing was sent"))?);
        }
        let message = key.into_iter().fold(Message::new(body).headers(headers), Message::key);
        Ok(self.client.send(to, message).await.await)
    }

    /// Waits until the rate allows another message. `false` if that is too late, or an order comes.
    async fn pace(&self, deadline: Instant) -> bool {
        self.feed.look(Look::Watch).await.ok();
        let (wait, mut tray) = (token_time(&self.client).await, self.feed.tray.subscribe());
        Instant::now() + wait <= deadline
            && timeout(wait, tray.wait_for(|tray| !tray.orders.is_empty())).await.is_err()
    }
}
