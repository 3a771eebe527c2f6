//! Fault runs: senders and recipients work while a nemesis strikes at the cluster, and then their
//! history is checked against the promises.

mod checker;
mod history;
mod namespaces;
mod simulated;
mod workload;

pub use checker::{Violation, check};
pub use history::{Entry, History, Message, Totals};
pub use namespaces::in_namespaces;
pub use simulated::simulate;
