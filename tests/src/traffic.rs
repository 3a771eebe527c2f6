//! What clients and operators see of traffic that is held back.

use std::ops::Range;

use tokio::sync::broadcast::{self, error::RecvError};
use waypost_client::{Client, Deferral, Event, Load, Name, Options, Pending, Profile, Refusal, Role};

use crate::{Relay, in_the_end, name, queue};

/// Waits until a client reports that messages to `to` wait for `reason`.
pub async fn deferred(events: &mut broadcast::Receiver<Event>, to: &Name, reason: Deferral) {
    let wanted = Event::Deferred { to: to.clone(), reason };
    in_the_end(&format!("{wanted:?}"), async {
        loop {
            match events.recv().await {
                Ok(event) if event == wanted => return,
                Err(RecvError::Closed) => panic!("the client has gone"),
                _ => {}
            }
        }
    })
    .await;
}

/// Queues messages, and returns them once the relay has refused one for now with `refusal`.
pub async fn held(
    from: &Client,
    to: &Name,
    numbers: Range<u64>,
    len: usize,
    refusal: Refusal,
) -> Vec<Pending> {
    let mut events = from.events();
    let pending = queue(from, to, numbers, len).await;
    deferred(&mut events, to, Deferral::Refused(refusal)).await;
    pending
}

/// Panics if the client behind `events` has lost a session.
pub fn assert_stayed_connected(mut events: broadcast::Receiver<Event>) {
    while !events.is_empty() {
        let event = events.try_recv();
        assert!(
            matches!(event, Ok(Event::Connected | Event::Deferred { .. } | Event::Reminder(_))),
            "{event:?}"
        );
    }
}

impl Relay {
    /// Adds a member of `profile` and connects as it.
    pub async fn member(&self, peer: &str, profile: Profile) -> Client {
        self.connect(&self.add(peer, profile, Role::Member).await).await
    }

    /// Adds a service and connects as it with `options`.
    pub async fn peer_with(&self, peer: &str, options: Options) -> Client {
        let credentials = self.add(peer, Profile::Service, Role::Member).await;
        Client::connect_with(credentials, options).await.expect("the peer connects")
    }

    /// What is stored for a peer, as an operator sees it.
    pub async fn stored_for(&self, peer: &str) -> Load {
        let info = self.admin.peer(&name(peer)).await.expect("the peer exists");
        info.details.expect("an operator sees details").backlog
    }

    /// Closes a client's connection, and waits until it has another.
    pub async fn bounce(&self, client: &Client) {
        let mut events = client.events();
        assert_eq!(self.admin.kick(client.name()).await, Ok(1));
        in_the_end("a reconnect", async {
            while !matches!(events.recv().await, Ok(Event::Disconnected(_))) {}
            while events.recv().await != Ok(Event::Connected) {}
        })
        .await;
    }
}
