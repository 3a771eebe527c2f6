//! Ordinary [`ractor`] actors behind a Waypost name, with the name's outbox as a durable mailbox.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
//! use serde::{Deserialize, Serialize};
//! use waypost_client::{Client, Credentials};
//!
//! #[derive(Serialize, Deserialize)]
//! enum Count {
//!     Add(u64),
//!     Total(#[serde(with = "waypost_client::actor::port")] RpcReplyPort<u64>),
//! }
//!
//! struct Counter;
//!
//! impl Actor for Counter {
//!     type Msg = Count;
//!     type State = u64;
//!     type Arguments = ();
//!
//!     async fn pre_start(&self, _: ActorRef<Count>, (): ()) -> Result<u64, ActorProcessingErr> {
//!         Ok(0)
//!     }
//!
//!     async fn handle(&self, _: ActorRef<Count>, message: Count, total: &mut u64) -> Result<(), ActorProcessingErr> {
//!         match message {
//!             Count::Add(amount) => *total += amount,
//!             Count::Total(port) => port.send(*total)?,
//!         }
//!         Ok(())
//!     }
//! }
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! // In one process:
//! let bound = Client::connect(Credentials::load("counter")?).await?.bind(Counter, ()).await?;
//!
//! // In any other:
//! let counter = Client::connect(Credentials::load("alice")?).await?.remote("counter".parse()?);
//! counter.cast(&Count::Add(2)).await?;
//! assert_eq!(counter.call(Count::Total, Duration::from_secs(5)).await?, 2);
//! # Ok(bound.stop().await?)
//! # }
//! ```

mod bound;
mod feeder;
mod life;
pub mod port;
mod remote;

pub use bound::{BindError, Bound};
pub use life::delivery;
pub use ractor;
pub use remote::{Remote, RemoteError};
