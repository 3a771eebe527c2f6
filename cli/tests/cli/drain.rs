//! SIGTERM ends a node in a bounded time, whatever its connections do.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream, UdpSocket},
    sync::Arc,
};

use quinn::{ClientConfig, Connecting, Endpoint};
use rustix::process::Signal;
use waypost_client::Credentials;
use waypost_transport::tls;

use crate::{gateway::serve, relay::Relay};

fn dial(credentials: &Credentials, address: SocketAddr) -> Connecting {
    let config = ClientConfig::new(Arc::new(tls::client(credentials, tls::VERSIONS).unwrap()));
    let endpoint = Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
    endpoint.connect_with(config, address, tls::RELAY_NAME).unwrap()
}

/// One QUIC connection that opens no stream, and one that never finishes its handshake. Nothing
/// drives them afterwards, so they do not even answer the node's close.
fn silent_quic(relay: &Relay) -> impl Sized + use<> {
    let credentials = Credentials::load(relay.path("node")).unwrap();
    let node = credentials.relays[0].parse().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (tap, mut packet) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 2048]);
    let connections = runtime.block_on(async {
        (dial(&credentials, tap.local_addr().unwrap()), dial(&credentials, node).await.unwrap())
    });
    let length = tap.recv(&mut packet).unwrap();
    tap.send_to(&packet[..length], node).unwrap();
    while tap.recv_from(&mut packet).unwrap().1 != node {}
    (connections, tap, runtime)
}

#[test]
fn connections_that_never_sent_a_byte_do_not_hold_a_drain_up() {
    let mut relay = Relay::new();
    let (node, url) = serve(relay.serve());
    relay.admin("peer add alice bob --into").arg(relay.dir()).ok();
    let frozen = relay.receiver("");
    frozen.signal(Signal::STOP);
    relay.run("alice", "send bob kept").ok();

    let _quic = silent_quic(&relay);
    let [_silent, mut halfway, mut last] =
        [(); 3].map(|()| TcpStream::connect(&url["http://".len()..]).unwrap());
    write!(halfway, "POST /v1/messages HTTP/1.1\r\nhost: local").unwrap();
    // Its answer shows that the two before it were accepted.
    write!(last, "GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    last.read_exact(&mut [0]).unwrap();

    // The node would wait 30 s for a greeting and 75 s for a request, and exits 1 after draining for 20 s.
    node.signal(Signal::TERM);
    node.wait().ok();
    relay.start();
    assert_eq!(relay.admin("recv --as bob --wait 0s").ok().text(), "kept\n");
}

#[test]
fn a_drain_that_outlasts_its_limit_is_cut_short_and_loses_nothing() {
    let mut relay = Relay::new();
    relay.start_as(relay.serve().env("WAYPOST_DRAIN", "1ms"));
    relay.admin("send admin kept").ok();
    let _quic = silent_quic(&relay);
    relay.stop(Signal::TERM).fails(1, "did not drain within 1ms");
    relay.start();
    assert_eq!(relay.admin("recv --wait 0s").ok().text(), "kept\n");
}
