//! Drives the real binary.

// Clippy's allowance for tests does not reach their helpers.
#![allow(clippy::unwrap_used)]

mod access;
mod backup;
mod bench;
mod channel;
mod cluster;
mod config;
mod control;
mod demo;
mod drain;
mod fixtures;
mod gateway;
mod inspect;
mod limits;
mod login;
mod pasted;
mod peer;
mod process;
mod queue;
mod recv;
mod relay;
mod request;
mod roles;
mod sealed;
mod send;
mod serve;
mod spool;
mod terminal;
mod why;
mod work;
