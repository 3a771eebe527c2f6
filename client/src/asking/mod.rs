//! Request and reply.

mod awaited;

use std::{pin::pin, time::Duration};

pub(crate) use awaited::Awaited;
use bytes::Bytes;
use tokio::time::timeout;
use waypost_transport::{
    call::{OutboxRequest, Request},
    reply::{FAILED, IN_REPLY_TO, LONGEST_LEASE, REPLY_TO, Token},
};

use crate::{
    Client, Delivery, Error, Headers, Kind, Message, MessageId, Name, NotStored, Outcome, Pending, Refusal,
    ReplyTo, Timestamp, client::Shared,
};

/// The reply outbox is kept past a deadline by as much again, within these bounds, so that few
/// requests wait for it to be renewed.
const SPARE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// How long a client that closes waits for its reply outbox to go. Otherwise that expires.
const PARTING: Duration = Duration::from_secs(1);

/// The answer to a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply {
    from: Name,
    headers: Headers,
    body: Bytes,
}

impl Reply {
    /// Who answered, as its certificate named it.
    pub fn from(&self) -> &Name {
        &self.from
    }

    /// Its headers.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// Its body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    fn into_result(self) -> Result<Self, RequestError> {
        if self.headers.contains_key(FAILED) {
            return Err(RequestError::Failed(String::from_utf8_lossy(&self.body).into()));
        }
        Ok(self)
    }
}

/// Why a request has no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The request was refused, or is not known to be stored.
    #[error(transparent)]
    NotStored(#[from] NotStored),
    /// The deadline passed. The request is stored, and may still be acted on.
    #[error("stored as {0}, but not answered in time")]
    Unanswered(MessageId),
    /// An earlier request has the same key, and any answer goes to whoever made that one.
    #[error("already stored as {0}, whose answer goes to the earlier request")]
    Duplicate(MessageId),
    /// The recipient says why it cannot answer. The words are its own.
    #[error("the recipient failed: {0:?}")]
    Failed(String),
    /// The client has stopped, or the relay gives it no reply outbox.
    #[error(transparent)]
    Client(#[from] Error),
}

/// Forgets a request whose caller has stopped waiting.
struct Open<'a>(&'a Shared, Token);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.awaited.lock().abandon(self.1);
    }
}

impl Client {
    /// Sends a message and waits for the first reply, for `within` in all. The wait outlasts lost
    /// connections and restarts of the relay, and has no bearing on this peer's own receiver.
    pub async fn request<'a>(
        &self,
        to: &Name,
        message: impl Into<Message<'a>>,
        within: Duration,
    ) -> Result<Reply, RequestError> {
        let (shared, message) = (self.shared(), message.into());
        // Which worker or member answers for a queue or a channel is not known beforehand.
        let (reply_to, replied) = shared.awaited.lock().open((to.kind() == Kind::Peer).then(|| to.clone()));
        let _open = Open(shared, reply_to.token());
        let mut so_far = RequestError::from(NotStored::Refused(Refusal::Unavailable));
        let exchange = async {
            self.keep_replies(reply_to.outbox(), within).await?;
            let pending = self.send(to, message.with_header(REPLY_TO, reply_to.to_string())).await;
            so_far = NotStored::Unknown.into();
            // The reply can overtake the word that the request is stored, or that word be lost.
            let mut replied = pin!(async { shared.while_running(replied).await?.map_err(|_| Error::Closed) });
            let outcome = tokio::select! {
                biased;
                outcome = pending => outcome,
                reply = &mut replied => return reply?.into_result(),
            };
            match outcome {
                Outcome::Stored(id) => so_far = RequestError::Unanswered(id),
                Outcome::Duplicate(id) => return Err(RequestError::Duplicate(id)),
                Outcome::Refused(refusal) => return Err(NotStored::Refused(refusal).into()),
                Outcome::Unknown => {}
            }
            replied.await?.into_result()
        };
        let answered = timeout(within, exchange).await;
        answered.unwrap_or(Err(so_far))
    }

    /// Queues the answer to a request, as [`Client::send`] does; no grant is needed. Acknowledge
    /// the request once the outcome is known, so that a crash cannot lose the answer.
    /// [`Refusal::UnknownRecipient`] means that the asker has gone.
    pub async fn reply<'a>(&self, to: &ReplyTo, message: impl Into<Message<'a>>) -> Pending {
        self.send(to.outbox(), message.into().with_header(IN_REPLY_TO, to.token().to_string())).await
    }

    /// As [`Client::reply`], but the asker gets [`RequestError::Failed`].
    pub async fn reply_failure(&self, to: &ReplyTo, reason: &str) -> Pending {
        self.reply(to, Message::new(reason).with_header(FAILED, String::new())).await
    }

    /// Has the reply outbox last for `within` at least. Wall time, since the monotonic clock stands
    /// still on a device that sleeps, and the relay's does not.
    async fn keep_replies(&self, outbox: &Name, within: Duration) -> Result<(), Error> {
        let shared = self.shared();
        let (now, within) = (Timestamp::now(), within.min(LONGEST_LEASE - SPARE.1));
        let is_kept = || shared.awaited.lock().is_kept_until(now.plus(within));
        if !is_kept() {
            let _one_at_a_time = shared.renewal.lock().await;
            if !is_kept() {
                let span = within + within.clamp(SPARE.0, SPARE.1);
                let keep = Request::Outbox(outbox.clone(), OutboxRequest::KeepReplies(span));
                self.await_reply(keep).await?;
                shared.awaited.lock().kept(now.plus(span));
            }
        }
        // After a reconnect, the outbox is read again only once a reply is awaited.
        shared.wake_driver();
        Ok(())
    }

    pub(crate) async fn close_replies(&self) {
        let outbox = self.shared().awaited.lock().close();
        if let Some(outbox) = outbox.filter(|_| self.is_connected()) {
            let close = Request::Outbox(outbox, OutboxRequest::CloseReplies);
            timeout(PARTING, self.await_reply(close)).await.ok();
        }
    }
}

impl Delivery {
    /// Where to reply, if it is a request.
    pub fn reply_to(&self) -> Option<ReplyTo> {
        ReplyTo::of(&self.headers())
    }
}
