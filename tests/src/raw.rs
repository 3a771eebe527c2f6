//! A client that writes whatever bytes a test gives it, to a test's own relay.

use std::sync::Arc;

use quinn::{ClientConfig, Connection, ConnectionError, SendStream, crypto::rustls::QuicClientConfig};
use serde::Serialize;
use waypost_transport::{
    Lane, Load,
    budget::Budget,
    codec,
    credentials::Credentials,
    ending::{Ending, Hangup},
    frame::{Answer, Batch, Claim, ClientFrame, Hello, Incarnation, Receive, RelayFrame, Turn, Welcome},
    inlet::{Arrival, Inlet},
    message::push_record,
    quic,
    secret::Fingerprint,
    tls,
};

use crate::{Relay, body, in_the_end};

/// The start of a frame that claims these lengths.
pub fn frame_prefix(head: usize, payload: usize) -> Vec<u8> {
    [head, payload].into_iter().flat_map(|len| (len as u32).to_le_bytes()).collect()
}

/// A whole frame.
pub fn frame(head: &impl Serialize, payload: &[u8]) -> Vec<u8> {
    let head = codec::encode(head);
    [&frame_prefix(head.len(), payload.len()), &head, payload].concat()
}

/// A connection with both streams open, and no client library behind it.
pub struct Raw {
    connection: Connection,
    /// By lane.
    streams: [SendStream; 2],
    inlets: [Inlet; 2],
}

impl Raw {
    /// Completes the handshake, and says nothing.
    pub async fn dial(relay: &Relay, tls: QuicClientConfig) -> Result<Self, ConnectionError> {
        let socket = quic::bind(([127, 0, 0, 1], 0).into()).expect("a free port");
        let endpoint = quic::endpoint(socket, Fingerprint(rand::random())).expect("the socket is bound");
        let mut config = ClientConfig::new(Arc::new(tls));
        config.transport_config(quic::transport(relay.address()));
        let connecting = endpoint.connect_with(config, relay.address(), tls::RELAY_NAME);
        let connection = connecting.expect("the address is sound").await?;
        let (data, control) = (connection.open_bi().await?, connection.open_bi().await?);
        let inlets =
            [control.1, data.1].map(|stream| Inlet::new(stream, Budget::new(Load::UNLIMITED), usize::MAX));
        Ok(Self { connection, streams: [control.0, data.0], inlets })
    }

    /// Completes the handshake as a peer, and says nothing.
    pub async fn dial_as(relay: &Relay, credentials: &Credentials) -> Self {
        let tls = tls::client(credentials, tls::VERSIONS).expect("sound credentials");
        Self::dial(relay, tls).await.expect("the relay trusts them")
    }

    /// Opens a session.
    pub async fn session(relay: &Relay, credentials: &Credentials, incarnation: Incarnation) -> Self {
        let mut raw = Self::dial_as(relay, credentials).await;
        raw.write(Lane::Control, &frame(&Hello::Session { incarnation, acting_as: None }, &[])).await;
        raw.inlets[Lane::Control as usize].next::<Welcome>().await.expect("the relay welcomes the peer");
        raw
    }

    /// Opens a session and takes the hold on its outbox. It reads only when told to.
    pub async fn receiver(relay: &Relay, credentials: &Credentials, incarnation: Incarnation) -> Self {
        let mut raw = Self::session(relay, credentials, incarnation).await;
        let request = Receive { turn: Turn(1), claim: Claim::Takeover, limit: u64::MAX };
        raw.write(Lane::Control, &frame(&ClientFrame::Receive(request), &[])).await;
        assert_eq!(raw.hear().await, RelayFrame::Holding(request.turn));
        raw
    }

    /// Its connection.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Writes to a lane's stream, for as long as the relay listens.
    pub async fn write(&mut self, lane: Lane, bytes: &[u8]) {
        self.streams[lane as usize].write_all(bytes).await.ok();
    }

    /// Ends a lane's stream.
    pub fn finish(&mut self, lane: Lane) {
        self.streams[lane as usize].finish().ok();
    }

    /// The next frame on the control stream.
    pub async fn hear(&mut self) -> RelayFrame {
        self.read(Lane::Control).await.head
    }

    /// The next frame on a lane's stream.
    pub async fn read(&mut self, lane: Lane) -> Arrival<RelayFrame> {
        in_the_end("a frame", self.inlets[lane as usize].next()).await.expect("the session lasts")
    }

    /// Sends a batch in which each message is the [`body`] of its number, and waits for the answer.
    pub async fn send(&mut self, batch: Batch) -> Answer {
        let mut payload = Vec::new();
        let numbers = batch.first..batch.first + u64::from(batch.count);
        numbers.for_each(|number| push_record(&mut payload, &[], &body(number, 8)));
        self.write(batch.lane, &frame(&ClientFrame::Send(batch), &payload)).await;
        match self.hear().await {
            RelayFrame::Answer(answer) => answer,
            other => panic!("{other:?} answers no batch"),
        }
    }

    /// Panics unless the relay closes the connection with this code and these words in its reason.
    pub async fn expect_end(self, ending: Ending, words: &str) {
        let error = in_the_end(words, self.connection.closed()).await;
        let (has_code, reason) = (ending.caused(&error), Hangup::Lost(error).to_string());
        assert!(has_code && reason.contains(words), "expected {ending:?} with {words:?}, and got {reason:?}");
    }
}
