//! The kit for scenario tests: a relay in the test's own process, and the oracle for what it delivers.

mod channels;
mod cluster;
mod crowd;
mod errands;
pub mod faults;
mod freezer;
pub mod fuzz;
mod lent_socket;
mod machine;
mod oracle;
mod party;
mod patience;
mod raw;
mod relay;
pub mod sim;
mod traffic;

pub use channels::{copied, heard, say, spread};
pub use cluster::Cluster;
pub use crowd::Crowd;
pub use errands::{dead_letters, numbers, queue, ready, store, store_one, stored};
pub use freezer::{Freezer, Frozen};
pub use machine::Machine;
pub use oracle::{Oracle, body, number};
pub use party::{Party, notes};
pub use patience::{in_the_end, until};
pub use raw::{Raw, frame, frame_prefix};
pub use relay::{Relay, name, small_settings};
pub use traffic::{assert_stayed_connected, deferred, held};
pub use waypost::local::{NodeProcess, Processes};

/// Puts the log lines that `RUST_LOG` asks for into the test's output.
fn show_logs() {
    let filter = tracing_subscriber::EnvFilter::from_default_env();
    tracing_subscriber::fmt().with_env_filter(filter).with_test_writer().try_init().ok();
}
