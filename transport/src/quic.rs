//! QUIC endpoints, and the transport settings that quinn's defaults get wrong for a relay.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use quinn::{
    AckFrequencyConfig, AsyncUdpSocket, Connection, Endpoint, EndpointConfig, MtuDiscoveryConfig, Runtime,
    TokioRuntime, TransportConfig, VarInt, congestion::CubicConfig,
};
use quinn_proto::HashedConnectionIdGenerator;
use socket2::{Domain, Socket, Type};

use crate::{
    Load, budget::Budget, congestion::ShortQueue, ending::Hangup, inlet::Inlet, outlet::Outlet,
    secret::Fingerprint,
};

/// What QUIC buffers for a stream that is not being read.
const STREAM_WINDOW: u32 = 2 << 20;
/// What a side keeps in flight on its data stream.
pub const DATA_IN_FLIGHT: Load = Load::new(4096, 2 << 20);
/// quinn sends ten packets at a time, and the ten must fit one 64 KiB UDP send.
const LOOPBACK_MTU: u16 = 6500;
const LOOPBACK_WINDOW: u64 = 20 * LOOPBACK_MTU as u64;
/// Heartbeats and stall clocks end dead connections well before this.
pub const IDLE_BACKSTOP: Duration = Duration::from_secs(3600);

/// A UDP socket for [`endpoint`], or a simulation of one.
pub type UdpSocket = Arc<dyn AsyncUdpSocket>;

/// Binds a socket with buffers large enough for bursts. The kernel caps them at its own maximum.
pub fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.set_recv_buffer_size(4 << 20)?;
    socket.set_send_buffer_size(4 << 20)?;
    socket.bind(&address.into())?;
    TokioRuntime.wrap_udp_socket(socket.into())
}

/// An endpoint on `socket`. A node keeps its `seed`: after a restart it can then tell
/// the clients of its former self at once that their connections are gone.
pub fn endpoint(socket: UdpSocket, seed: Fingerprint) -> io::Result<Endpoint> {
    let (id_key, reset_key) = seed.0.split_first_chunk().expect("a digest has 32 bytes");
    let id_key = u64::from_le_bytes(*id_key);
    let mut config = EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, reset_key)));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)));
    config.min_reset_interval(Duration::ZERO);
    config.max_udp_payload_size(LOOPBACK_MTU).expect("within QUIC's bounds");
    Endpoint::new_with_abstract_socket(config, None, socket, Arc::new(TokioRuntime))
}

fn is_loopback(remote: SocketAddr) -> bool {
    remote.ip().to_canonical().is_loopback()
}

/// The settings for a connection to `remote`.
pub fn transport(remote: SocketAddr) -> Arc<TransportConfig> {
    Arc::new(settings(remote))
}

/// The settings for a connection to another node, which counts as gone after a few `timeout`s.
pub fn between_nodes(remote: SocketAddr, timeout: Duration) -> Arc<TransportConfig> {
    let mut config = settings(remote);
    config
        // Each stream has its own window. A shared one would let a stopped reader hold up the rest.
        .receive_window(VarInt::MAX)
        .initial_rtt(timeout / 30)
        .keep_alive_interval(Some(timeout))
        .max_idle_timeout(Some((5 * timeout).min(IDLE_BACKSTOP).try_into().expect("within QUIC's bounds")));
    Arc::new(config)
}

fn settings(remote: SocketAddr) -> TransportConfig {
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(2_u8.into())
        .max_concurrent_uni_streams(0_u8.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW.into())
        // Above the sum of both streams' windows, so that unread data never blocks control.
        .receive_window((3 * STREAM_WINDOW).into())
        // A full send window would block control too. Permits bound what is buffered instead.
        .send_window(u64::MAX)
        .max_idle_timeout(Some(IDLE_BACKSTOP.try_into().expect("within QUIC's bounds")));
    if is_loopback(remote) {
        let mut discovery = MtuDiscoveryConfig::default();
        // One probe for the whole step: each costs a handshake's worth of padding to parse.
        discovery.upper_bound(LOOPBACK_MTU).minimum_change(LOOPBACK_MTU / 2);
        // One acknowledgement for each UDP send of a bulk sender, and few between a request and its answer.
        let mut frequency = AckFrequencyConfig::default();
        frequency.ack_eliciting_threshold(9_u8.into());
        config.ack_frequency_config(Some(frequency));
        config.mtu_discovery_config(Some(discovery)).initial_rtt(Duration::from_millis(20));
        // The usual first window is two such packets. With it full, even a close would not be sent.
        let mut congestion = CubicConfig::default();
        congestion.initial_window(LOOPBACK_WINDOW);
        config.congestion_controller_factory(Arc::new(congestion));
    } else {
        config.congestion_controller_factory(Arc::new(ShortQueue));
    }
    config
}

/// Both directions of one stream.
#[derive(Debug)]
pub struct Channel {
    /// From the peer.
    pub inlet: Inlet,
    /// To the peer.
    pub outlet: Outlet,
}

impl Channel {
    /// Opens a stream. Until its limits are set, it takes one frame at a time and no payload.
    pub async fn open(connection: &Connection) -> Result<Self, Hangup> {
        Ok(Self::new(connection, connection.open_bi().await?))
    }

    /// Accepts the next stream, under the same limits. Safe to cancel.
    pub async fn accept(connection: &Connection) -> Result<Self, Hangup> {
        Ok(Self::new(connection, connection.accept_bi().await?))
    }

    fn new(connection: &Connection, (send, receive): (quinn::SendStream, quinn::RecvStream)) -> Self {
        Self {
            inlet: Inlet::new(receive, Budget::new(Load::new(1, u64::MAX)), 0),
            outlet: Outlet::new(connection.clone(), send),
        }
    }
}

/// A connection with its two streams. Until their limits are set, they take one frame at a time
/// and no payload.
#[derive(Debug)]
pub struct Link {
    /// The connection.
    pub connection: Connection,
    /// The normal lane's messages.
    pub data: Channel,
    /// Everything else.
    pub control: Channel,
    is_shared: bool,
}

impl Link {
    /// Opens the streams. The data stream comes first, so that the first frame on the control
    /// stream announces both.
    pub async fn open(connection: Connection) -> Result<Self, Hangup> {
        Ok(Self::new(Channel::open(&connection).await?, Channel::open(&connection).await?, connection))
    }

    /// Accepts the streams that [`Link::open`] opened.
    pub async fn accept(connection: Connection) -> Result<Self, Hangup> {
        Ok(Self::new(Channel::accept(&connection).await?, Channel::accept(&connection).await?, connection))
    }

    fn new(mut data: Channel, control: Channel, connection: Connection) -> Self {
        if !is_loopback(connection.remote_address()) {
            data.outlet.fit_valve();
        }
        Self { is_shared: false, ..Self::shared(connection, data, control) }
    }

    /// Two of the many streams of a connection between nodes.
    pub fn shared(connection: Connection, data: Channel, control: Channel) -> Self {
        control.outlet.put_first();
        Self { connection, data, control, is_shared: true }
    }

    /// Whether the connection has other streams.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// Tells the other side why the link ends, if it does not know. A shared connection stays open.
    pub fn close(&mut self, hangup: &Hangup) {
        if !self.is_shared {
            return hangup.close(&self.connection);
        }
        for channel in [&mut self.control, &mut self.data] {
            channel.outlet.reset(hangup.code());
            channel.inlet.stop(hangup.code());
        }
    }

    /// The stream that carries `lane`'s messages.
    pub fn lane(&mut self, lane: crate::Lane) -> &mut Channel {
        match lane {
            crate::Lane::Control => &mut self.control,
            crate::Lane::Normal => &mut self.data,
        }
    }
}
