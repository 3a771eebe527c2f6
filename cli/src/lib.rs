//! A message relay: durable, ordered delivery to a name, over QUIC

pub mod bench;
