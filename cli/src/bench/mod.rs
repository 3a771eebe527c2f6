//! Benchmarks: one harness for any message system, its driver for Waypost, and `waypost bench`.
//!
//! The job is always the same. One sender gets a confirmation for every message, and recipients
//! receive and acknowledge them. A run in which a message is lost, repeated or out of order fails.

mod body;
mod command;
mod crew;
mod harness;
mod latency;
mod pace;
mod queue;
mod relay;
mod tally;
mod workload;

pub use body::Burst;
pub use command::{Args, run};
pub use crew::{Crew, Shift, Worker};
pub use harness::{Measurement, Recipient, Sender, measure};
pub use latency::Latency;
pub use pace::Pace;
pub use queue::measure_queue;
pub use relay::measure_relay;
pub use tally::{Fault, Tally};
pub use workload::{Length, Workload};
