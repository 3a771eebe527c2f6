//! Starts the channels that have something left to copy and no actor: when a shard starts, and
//! after a channel's actor has failed. No sender or member may come to do so.

use std::{convert::Infallible, sync::Arc, time::Duration};

use waypost_storage::store::Group;
use waypost_transport::budget::Permit;

use crate::{mailbox::Fault, outbox::ToOutbox, site::Site};

/// Lets an actor that is ending end, the router learn of a new shard, and a directory that is
/// behind learn of a channel.
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) async fn revive(site: Arc<Site>, shard: Group) -> Result<Infallible, Fault> {
    loop {
        let abandoned = site.abandoned.notified();
        let mut idle = shard.read(|state| state.channels_with_backlog())?;
        idle.retain(|name| !site.router.is_running(name));
        if idle.is_empty() {
            abandoned.await;
        }
        tokio::time::sleep(PAUSE).await;
        // Each channel gets one letter a round.
        for name in &idle {
            site.tell_outbox(name, Permit::unmetered(), || ToOutbox::Resume)?;
        }
    }
}
