//! What both ends of a Waypost connection share: names, frames, flow control, TLS and QUIC.
//!
//! Applications use `waypost-client`, which re-exports the types they need from here.

pub mod access;
pub mod alarm;
pub mod attention;
pub mod backup;
pub mod bucket;
pub mod budget;
pub mod call;
pub mod channel;
pub mod cluster;
pub mod codec;
mod congestion;
pub mod credentials;
pub mod dead;
pub mod ending;
pub mod frame;
pub mod inlet;
pub mod inspect;
pub mod invite;
pub mod live;
pub mod load;
pub mod message;
pub mod name;
pub mod outlet;
pub mod peer;
pub mod queue;
pub mod quic;
pub mod refusal;
pub mod reply;
pub mod sealing;
pub mod secret;
pub mod seqs;
pub mod stall;
pub mod text;
pub mod timestamp;
pub mod timing;
pub mod tls;
pub mod token;
pub mod verdict;
pub mod words;

pub use load::Load;
pub use message::{Lane, MessageId};
pub use name::{Kind, Name};
pub use refusal::Refusal;
pub use seqs::{Seq, Seqs};
pub use timestamp::Timestamp;
