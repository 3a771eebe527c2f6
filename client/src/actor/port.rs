//! Lets a message with an [`RpcReplyPort`] travel: mark that field with
//! `#[serde(with = "waypost_client::actor::port")]`. A message has one at most.
//!
//! The port is written as `null`. Reading makes a new one, whose answer becomes the reply.

use std::cell::Cell;

use futures_util::{FutureExt, future::BoxFuture};
use ractor::RpcReplyPort;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::sync::oneshot;

/// What is sent to a port, encoded, or why nothing will be.
pub(super) type Answer = BoxFuture<'static, Result<Vec<u8>, String>>;

thread_local! {
    /// The other end of the port that was last read. serde has no other way to hand it out.
    static OPENED: Cell<Option<Answer>> = const { Cell::new(None) };
}

/// For serde.
pub fn serialize<T, S: Serializer>(_: &RpcReplyPort<T>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_unit()
}

/// For serde.
pub fn deserialize<'de, T, D>(deserializer: D) -> Result<RpcReplyPort<T>, D::Error>
where
    T: Serialize + Send + 'static,
    D: Deserializer<'de>,
{
    IgnoredAny::deserialize(deserializer)?;
    let (port, sent) = oneshot::channel::<T>();
    let encode = |sent: Result<T, _>| {
        let answer = sent.map_err(|_| "the actor dropped the reply port without an answer")?;
        serde_json::to_vec(&answer).map_err(|error| format!("the answer cannot be encoded: {error}"))
    };
    // Whether it is ready decides when to acknowledge, so tokio must not make it yield.
    OPENED.set(Some(tokio::task::unconstrained(sent).map(encode).boxed()));
    Ok(port.into())
}

/// A message, and the other end of its port if it has one.
pub(super) fn decode<M: DeserializeOwned>(body: &[u8]) -> serde_json::Result<(M, Option<Answer>)> {
    OPENED.set(None);
    let (message, answer) = (serde_json::from_slice(body), OPENED.take());
    Ok((message?, answer))
}
