//! A receiver that speaks the protocol by hand, so that it can leave its streams unread.

use std::sync::Arc;

use quinn::{ClientConfig, Endpoint};
use waypost_transport::{
    Lane, Load,
    budget::Budget,
    credentials::Credentials,
    frame::{Claim, ClientFrame, Hello, Incarnation, Receive, RelayFrame, Turn, Welcome, max_payload},
    inlet::Arrival,
    quic::{self, Link},
    secret::Fingerprint,
    tls,
};

use crate::{Relay, traffic::unwedged};

/// A session that reads nothing unless told to. Its QUIC stack stays alive.
pub struct StoppedReader {
    /// Its connection and streams.
    pub link: Link,
    _endpoint: Endpoint,
}

impl StoppedReader {
    /// Opens a session and takes no hold.
    pub async fn connect(relay: &Relay, credentials: &Credentials, incarnation: Incarnation) -> Self {
        let socket = quic::bind(([127, 0, 0, 1], 0).into()).expect("a free port");
        let endpoint = quic::endpoint(socket, Fingerprint(rand::random())).expect("an endpoint");
        let tls = tls::client(credentials, tls::VERSIONS).expect("sound credentials");
        let mut config = ClientConfig::new(Arc::new(tls));
        config.transport_config(quic::transport(relay.address()));
        let connecting = endpoint.connect_with(config, relay.address(), tls::RELAY_NAME).expect("an address");
        let mut link = Link::open(connecting.await.expect("a handshake")).await.expect("two streams");
        link.control
            .outlet
            .say(&Hello::Session { incarnation, acting_as: None })
            .await
            .expect("a connection");
        let welcome: Welcome = link.control.inlet.next().await.expect("a welcome").head;
        for lane in Lane::BOTH {
            let largest = max_payload(welcome.size_limit, lane);
            link.lane(lane).inlet.set_limits(Budget::new(Load::UNLIMITED), largest);
        }
        Self { link, _endpoint: endpoint }
    }

    /// Opens a session and takes the hold on its outbox.
    pub async fn hold(relay: &Relay, credentials: &Credentials, incarnation: Incarnation) -> Self {
        let mut reader = Self::connect(relay, credentials, incarnation).await;
        let request = Receive { turn: Turn(1), claim: Claim::Takeover, limit: u64::MAX };
        reader.link.control.outlet.say(&ClientFrame::Receive(request)).await.expect("a connection");
        assert_eq!(reader.read(Lane::Control).await.head, RelayFrame::Holding(request.turn));
        reader
    }

    /// Reads one frame from `lane`'s stream.
    pub async fn read(&mut self, lane: Lane) -> Arrival<RelayFrame> {
        unwedged("a frame", self.link.lane(lane).inlet.next()).await.expect("the session lives")
    }
}
