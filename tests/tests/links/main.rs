//! Real QUIC over simulated links, on a paused clock. Every time here is simulated time.
//!
//! Each test prints its seed and what it measured; `SEED=n` gives the links the same luck again.

#![allow(clippy::unwrap_used, reason = "the steps that tests share fail as tests do")]

mod crowd;
mod goodput;
mod liveness;
mod plot;
mod reach;
mod sealed;
mod volume;
mod world;
