//! Sending: the calls, the queue behind them, and each message's outcome.

mod batch;
mod destination;
mod flight;
mod outcome;
mod queue;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

pub use outcome::{NotStored, Outcome, Pending};
pub(crate) use queue::Sending;
use waypost_transport::{
    live::Live,
    message::{SizeLimit, encode_headers, push_record},
};

use crate::{Client, Headers, Key, Lane, Name, Timing};

/// A message to send. Anything that is bytes converts into one.
#[derive(Debug, Clone)]
pub struct Message<'a> {
    body: &'a [u8],
    headers: Vec<u8>,
    key: Option<Key>,
    lane: Lane,
    timing: Timing,
}

impl<'a> Message<'a> {
    /// A message on the normal lane, without headers or a key.
    pub fn new(body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            body: body.as_ref(),
            headers: Vec::new(),
            key: None,
            lane: Lane::Normal,
            timing: Timing::default(),
        }
    }

    /// With these headers.
    pub fn headers(self, headers: &Headers) -> Self {
        Self { headers: encode_headers(headers), ..self }
    }

    /// With one header more.
    pub(crate) fn with_header(self, name: &str, value: String) -> Self {
        let mut headers: Headers = waypost_transport::codec::decode(&self.headers).unwrap_or_default();
        headers.insert(name.into(), value);
        self.headers(&headers)
    }

    /// As a live message, unless it is past `limit`.
    pub(crate) fn into_live(self, limit: SizeLimit) -> Option<Live> {
        limit.allows(self.headers.len(), self.body.len()).then(|| {
            let mut record = Vec::new();
            push_record(&mut record, &self.headers, self.body);
            Live { record, key: self.key }
        })
    }

    /// With a key, which makes it safe to send again from another run of the program.
    pub fn key(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// On this lane. The control lane is for operators.
    pub fn lane(self, lane: Lane) -> Self {
        Self { lane, ..self }
    }

    /// To become a dead letter if it is not acknowledged this long after it was stored.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { timing: Timing { ttl: Some(ttl), ..self.timing }, ..self }
    }

    /// Not to be delivered until this long after it was stored. Later messages pass it meanwhile.
    pub fn delay(self, delay: Duration) -> Self {
        Self { timing: Timing { delay: Some(delay), ..self.timing }, ..self }
    }

    /// With this delay and time to live. Only messages with the same timing share a batch.
    pub fn timing(self, timing: Timing) -> Self {
        Self { timing, ..self }
    }
}

impl<'a, B: AsRef<[u8]> + ?Sized> From<&'a B> for Message<'a> {
    fn from(body: &'a B) -> Self {
        Self::new(body)
    }
}

/// Holds the failure that broke a chain.
type Breaker = Arc<OnceLock<NotStored>>;

/// Sends to one peer of which none is stored after one that was not.
///
/// Plain sends are independent: after a refusal, the next is tried afresh. Once a message of a
/// chain fails, every later one on its lane is refused, so what is stored is always a prefix.
#[derive(Debug)]
pub struct Chain {
    client: Client,
    to: Name,
    breaker: Breaker,
}

impl Chain {
    /// As [`Client::send`].
    pub async fn send<'a>(&mut self, message: impl Into<Message<'a>>) -> Pending {
        self.client.enqueue(&self.to, message.into(), Some(&self.breaker)).await
    }
}

impl Client {
    /// Queues a message, waiting only while the client's windows are full. Await the returned
    /// [`Pending`] for the outcome; dropping it does not cancel the send.
    ///
    /// Messages to one peer on one lane are stored in the order they were queued.
    pub async fn send<'a>(&self, to: &Name, message: impl Into<Message<'a>>) -> Pending {
        self.enqueue(to, message.into(), None).await
    }

    /// Starts a [`Chain`] of sends.
    pub fn chain(&self, to: &Name) -> Chain {
        Chain { client: self.clone(), to: to.clone(), breaker: Breaker::default() }
    }

    async fn enqueue(&self, to: &Name, mut message: Message<'_>, chain: Option<&Breaker>) -> Pending {
        let shared = self.shared();
        let mut offer = || shared.sending.lock().offer(to, &mut message, chain);
        let (pending, is_news) = match offer() {
            Some(queued) => queued,
            None => shared.until(offer).await,
        };
        if is_news {
            shared.wake_driver();
        }
        pending
    }
}
