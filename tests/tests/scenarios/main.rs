//! What users have seen go wrong with other relays, tried on this one through its client library.
#![allow(clippy::unwrap_used)]

mod access;
mod actor;
mod admission;
mod attention;
mod block;
mod channels;
mod dead;
mod dedup;
mod deferral;
mod durability;
mod flow;
mod frames;
mod full_disk;
mod fuzz;
mod grants;
mod hold;
mod inspection;
mod live;
mod pause;
mod presence;
mod queue;
mod rate;
mod receipt;
mod renewal;
mod request;
mod revocation;
mod sealed;
mod sealed_crashes;
mod spool;
mod stall;
mod supervision;
mod timing;
mod window;
