//! The command line of the Waypost message relay. `docs/cli.md` is its manual.

mod ack;
mod backup;
pub mod bench;
mod channel;
mod cluster;
mod command;
mod completions;
mod context;
mod control;
mod dead;
mod demo;
mod exit;
mod grant;
mod inspect;
mod layout;
pub mod local;
mod login;
mod mcp;
mod notices;
mod order;
mod peer;
mod progress;
mod queue;
mod recv;
mod request;
mod sealed;
mod send;
mod serve;
mod signals;
mod spool;
mod terminal;
mod work;

pub use command::run;
