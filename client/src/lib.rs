//! The client library of the Waypost message relay.
//!
//! A [`Client`] keeps one connection to a relay. Sends are pipelined and batch by themselves.
//! After a lost connection it reconnects and resends; the relay stores one copy, and a
//! [`Receiver`] sees each message once.
//!
//! ```no_run
//! use waypost_client::{Client, Credentials};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect(Credentials::load("alice")?).await?;
//! // The first await queues the message, the second waits until it is on the relay's disk.
//! let id = client.send(&"bob".parse()?, "hello").await.await.into_result()?;
//! println!("stored as {id}");
//!
//! let mut receiver = client.receive().await?;
//! let delivery = receiver.next().await?;
//! println!("{} says {:?}", delivery.from(), delivery.body());
//! delivery.ack();
//! client.close().await?;
//! # Ok(())
//! # }
//! ```

mod access;
#[cfg(feature = "actor")]
pub mod actor;
mod asking;
mod backup;
mod calls;
mod channels;
mod client;
mod cluster;
mod dead;
mod dial;
mod driver;
mod error;
mod event;
pub mod inspect;
mod login;
mod options;
mod queue;
mod receiving;
mod relays;
mod renewal;
mod requests;
#[cfg(feature = "sealed")]
pub mod sealed;
mod sending;
#[cfg(feature = "spool")]
pub mod spool;
mod traffic;

pub use asking::{Reply, RequestError};
pub use backup::Backup;
pub use client::Client;
pub use dead::{DeadLetter, DeadLetters};
pub use dial::Network;
pub use error::Error;
pub use event::{Deferral, Event};
pub use login::{enrol, login};
pub use options::Options;
pub use queue::{InvalidPoll, Job, Poll, Settling};
pub use receiving::{Delivery, ReceiveOptions, Receiver};
pub use sending::{Chain, Message, NotStored, Outcome, Pending};
pub use traffic::Traffic;
pub use waypost_transport::{
    Kind, Lane, Load, MessageId, Name, Refusal, Seq, Seqs, Timestamp,
    access::{Glob, Grant, Rule, Rules},
    attention::{Attention, ChannelMode, Focusing, Pull, Reminder},
    backup::Piece,
    bucket::Rate,
    call::{Denial, Receipt},
    channel::{ChannelInfo, MENTIONS},
    cluster::{ClusterStatus, Duty, NodeStatus},
    credentials::{Credentials, CredentialsError},
    dead::{Death, Reason},
    frame::{Claim, HoldEnd},
    invite::Invite,
    message::{Headers, Key, SizeLimit},
    name::InvalidName,
    peer::{Action, Activity, Block, Flow, PeerDetails, PeerEdit, PeerInfo, Profile, Role, Status, Throttle},
    queue::{InvalidTerm, LeaseId, LeaseOptions, QueueEdit, QueueInfo, Terms},
    reply::{FAILED, ReplyTo},
    timing::{Schedule, Timing},
    token::Token,
    verdict::{Fate, Retry, Verdict},
};
