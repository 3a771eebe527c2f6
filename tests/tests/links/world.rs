//! A relay on a perfect link, and peers on links of their own.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::broadcast,
    time::{Instant, timeout},
};
use waypost_actors::Settings;
use waypost_client::{Client, Credentials, Event, Options, Profile, Role};
use waypost_tests::{
    Relay,
    sim::{Host, Internet, Shape},
};

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Runs `work` and tells how long it took. Heartbeats keep a paused clock going for ever, so a
/// wait without a limit would never fail.
pub(crate) async fn within<T>(limit: Duration, what: &str, work: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    let done = timeout(limit, work).await.unwrap_or_else(|_| panic!("{what} took over {limit:?}"));
    (done, start.elapsed())
}

pub(crate) struct World {
    pub(crate) internet: Internet,
    pub(crate) relay: Relay,
    /// The relay's own.
    pub(crate) host: Arc<Host>,
}

impl World {
    pub(crate) async fn start() -> Self {
        let seed =
            std::env::var("SEED").map_or_else(|_| rand::random(), |seed| seed.parse().expect("a number"));
        println!("SEED={seed}");
        let internet = Internet::start(seed);
        let (host, options) = (internet.host(Shape::PERFECT), internet.host(Shape::PERFECT).options());
        let settings = Settings { segment: waypost_actors::Size(1 << 20), ..Settings::default() };
        let relay = Relay::start_on(host.clone(), settings, options).await;
        Self { internet, relay, host }
    }

    /// An operator, so that it may send to anyone and on both lanes, connected with the default options.
    pub(crate) async fn peer(&self, name: &str, profile: Profile, shape: Shape) -> Peer {
        let credentials = self.relay.add(name, profile, Role::Operator).await;
        self.start_peer(credentials, shape, Options::default().timeout).connected().await
    }

    /// A device whose sends wait out any outage.
    pub(crate) async fn patient_device(&self, name: &str, shape: Shape) -> Peer {
        let credentials = self.relay.add(name, Profile::Device, Role::Operator).await;
        self.start_peer(credentials, shape, None).connected().await
    }

    /// A peer that has yet to send its first packet.
    pub(crate) fn start_peer(
        &self,
        credentials: Credentials,
        shape: Shape,
        timeout: Option<Duration>,
    ) -> Peer {
        let host = self.internet.host(shape);
        let client =
            Client::start(credentials, Options { timeout, ..host.options() }).expect("good credentials");
        Peer { events: client.events(), client, host }
    }

    /// Whether the relay has a session for `peer`.
    pub(crate) async fn sees(&self, peer: &Peer) -> bool {
        self.relay.admin.peer(peer.client.name()).await.expect("the peer exists").online
    }
}

pub(crate) struct Peer {
    pub(crate) client: Client,
    pub(crate) host: Arc<Host>,
    pub(crate) events: broadcast::Receiver<Event>,
}

impl Peer {
    async fn connected(mut self) -> Self {
        within(seconds(120), "connecting", self.next_session()).await;
        self
    }

    /// A second handle on the same client and link.
    pub(crate) fn twin(&self) -> Self {
        Self { client: self.client.clone(), host: self.host.clone(), events: self.client.events() }
    }

    pub(crate) async fn next_event(&mut self) -> Event {
        self.events.recv().await.expect("no event is missed")
    }

    pub(crate) async fn next_session(&mut self) {
        while self.next_event().await != Event::Connected {}
    }

    /// Panics if a session has ended since its events were last read.
    pub(crate) fn assert_unbroken(&mut self) {
        while !self.events.is_empty() {
            let event = self.events.try_recv().expect("no event is missed");
            assert!(
                matches!(event, Event::Deferred { .. } | Event::Reminder(_)),
                "{:?} reports {event:?}",
                self.client
            );
        }
    }
}
