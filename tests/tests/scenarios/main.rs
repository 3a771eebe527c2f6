//! What users have seen go wrong with other relays, tried on this one through its client library.
#![allow(clippy::unwrap_used)]

mod access;
mod dedup;
mod durability;
mod flow;
mod frames;
mod hold;
mod spool;
mod supervision;
mod window;
