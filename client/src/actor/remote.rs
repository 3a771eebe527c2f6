//! The handle by which an actor is reached from anywhere.

use std::{fmt, marker::PhantomData, time::Duration};

use ractor::RpcReplyPort;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use crate::{Client, Key, Message, MessageId, Name, NotStored, Pending, RequestError};

/// The actor behind a name, whose messages are `M`. It need not be running: they wait in its outbox.
pub struct Remote<M> {
    client: Client,
    name: Name,
    _message: PhantomData<fn(M)>,
}

/// Why a cast or a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RemoteError {
    /// The message has no form in JSON. Nothing was sent.
    #[error("the message cannot be encoded: {0}")]
    Encode(serde_json::Error),
    /// The message was refused, or is not known to be stored.
    #[error(transparent)]
    NotStored(#[from] NotStored),
    /// The call has no answer.
    #[error(transparent)]
    Call(RequestError),
    /// The answer is not of the port's type.
    #[error("the answer cannot be decoded: {0}")]
    Decode(serde_json::Error),
}

impl Client {
    /// A handle on the actor that is, or will be, bound to `name`.
    pub fn remote<M: Serialize>(&self, name: Name) -> Remote<M> {
        Remote { client: self.clone(), name, _message: PhantomData }
    }
}

fn encode(message: &impl Serialize) -> Result<Vec<u8>, RemoteError> {
    serde_json::to_vec(message).map_err(RemoteError::Encode)
}

impl<M: Serialize> Remote<M> {
    /// The name that it sends to.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Returns once the message is stored. While the actor's outbox is full it waits, and fails only
    /// if nothing gets in for the client's timeout.
    pub async fn cast(&self, message: &M) -> Result<MessageId, RemoteError> {
        Ok(self.queue(message).await?.await.into_result()?)
    }

    /// As [`Remote::cast`], but the relay stores one message per key. That makes it safe in a
    /// handler, which may be given its own message again.
    pub async fn cast_once(&self, key: Key, message: &M) -> Result<MessageId, RemoteError> {
        let body = encode(message)?;
        Ok(self.client.send(&self.name, Message::new(&body).key(key)).await.await.into_result()?)
    }

    /// As [`Remote::cast`], but returns once the message is queued, as [`Client::send`] does. Many
    /// then share one write to disk.
    pub async fn queue(&self, message: &M) -> Result<Pending, RemoteError> {
        let body = encode(message)?;
        Ok(self.client.send(&self.name, &body).await)
    }

    /// Sends the message that `build` makes around a port, and waits for what the actor sends to it.
    pub async fn call<T: DeserializeOwned>(
        &self,
        build: impl FnOnce(RpcReplyPort<T>) -> M,
        within: Duration,
    ) -> Result<T, RemoteError> {
        let body = encode(&build(oneshot::channel().0.into()))?;
        match self.client.request(&self.name, &body, within).await {
            Ok(reply) => serde_json::from_slice(reply.body()).map_err(RemoteError::Decode),
            Err(RequestError::NotStored(failure)) => Err(failure.into()),
            Err(error) => Err(RemoteError::Call(error)),
        }
    }
}

impl<M> Clone for Remote<M> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), name: self.name.clone(), _message: PhantomData }
    }
}

impl<M> fmt::Debug for Remote<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.name).finish()
    }
}
