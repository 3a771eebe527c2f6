//! The kit for scenario tests: a relay in the test's own process, and the oracle for what it delivers.

mod oracle;
mod relay;

pub use oracle::{Oracle, body, number};
pub use relay::{Relay, name, small_settings};
