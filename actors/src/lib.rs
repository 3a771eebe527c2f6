//! A Waypost node: supervised ractor actors between QUIC and the store.
//!
//! ```no_run
//! use waypost_actors::{Node, NodeOptions};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let node = Node::start(NodeOptions::new("relay-home")).await?;
//! println!("listening on {}", node.address());
//! node.shutdown().await?;
//! # Ok(())
//! # }
//! ```

mod access;
mod addresses;
mod authority;
mod backup;
mod bearer;
mod census;
mod channels;
mod cluster;
#[cfg(feature = "testing")]
pub mod decoders;
mod directory;
mod errand;
mod expiry;
mod fanout;
mod gateway_settings;
mod home;
mod inspect;
mod line;
mod listener;
mod mailbox;
mod node;
mod opener;
mod outbox;
mod removal;
mod renewal;
mod restarts;
mod rights;
mod roster;
mod router;
mod sealing;
mod session;
mod settings;
mod shard;
mod site;
mod supervisor;

pub use backup::{Archive, BackupError, check_backup, restore, salvage, verify, write_backup};
pub use bearer::{Bearer, TokenError};
pub use census::ActorHandle;
pub use cluster::recover;
pub use gateway_settings::GatewaySettings;
pub use node::{Failure, Node, NodeOptions, StartError};
pub use settings::{InvalidSetting, ProfileSettings, Settings, Size};
pub use site::Usage;
pub use waypost_storage::store::{LostShard, Recovery};
pub use waypost_storage::{Damage, Error as StorageError, log::Progress, state::Loss, store::Findings};
