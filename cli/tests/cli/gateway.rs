//! `serve --http`, `mcp`, and the operator's orders.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    time::{Duration, SystemTime},
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{process::Running, relay::Relay};

/// Starts the node, and returns it with its gateway's URL.
pub(crate) fn serve(serve: crate::process::Run) -> (Running, String) {
    let mut node = serve.spawn();
    let url = node.says("serving HTTP at").rsplit(' ').next().unwrap().into();
    assert!(node.line().starts_with("ready"));
    (node, url)
}

fn get(url: &str, path: &str) -> String {
    let mut socket = TcpStream::connect(url.strip_prefix("http://").unwrap()).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn nodes_that_are_given_only_their_own_quic_port_each_get_an_http_port() {
    let relays = [Relay::new(), Relay::new()];
    for (_node, url) in &relays.each_ref().map(|relay| serve(relay.serve())) {
        assert!(get(url, "/readyz").starts_with("HTTP/1.1 200"));
    }
}

#[test]
fn a_start_is_refused_for_plain_text_off_loopback_half_a_certificate_or_a_taken_port() {
    let relay = Relay::new();
    relay.serve().arg("--http=0.0.0.0:0").fails(1, "--behind-proxy");
    relay.serve().arg("--http-cert=chain.pem").fails(2, "--http-key");
    relay.serve().env("WAYPOST_GATEWAY__PAGE", "1B").fails(1, "gateway.page");
    assert!(!relay.path("node").exists());
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    relay.serve().env("WAYPOST_HTTP", taken.local_addr().unwrap().to_string()).fails(1, "--http");
}

#[test]
fn a_certificate_near_its_end_is_warned_of_and_a_broken_replacement_reported() {
    let (relay, key) = (Relay::new(), rcgen::KeyPair::generate().unwrap());
    let mut params = rcgen::CertificateParams::new(["localhost".into()]).unwrap();
    params.not_after = (SystemTime::now() + Duration::from_secs(3 * 24 * 3600)).into();
    let chain = relay.file("chain.pem", params.self_signed(&key).unwrap().pem());
    let key = relay.file("key.pem", key.serialize_pem());
    let mut node = relay.serve().arg("--http-cert").arg(&chain).arg("--http-key").arg(key).spawn();
    let url = node.says("serving HTTP at https://");
    node.says("the HTTP certificate expires soon");

    fs::write(&chain, "broken").unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let config = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(rustls::RootCertStore::empty());
    let name = "localhost".try_into().unwrap();
    let mut tls = rustls::ClientConnection::new(config.with_no_client_auth().into(), name).unwrap();
    let mut socket = TcpStream::connect(url.rsplit('/').next().unwrap()).unwrap();
    tls.write_tls(&mut socket).unwrap();
    assert!(node.says("refused a new HTTP certificate").contains("chain.pem"));
}

pub(crate) fn ask(server: &mut Running, method: &str, params: Value) -> Value {
    server.write(format!("{}\n", json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })));
    let heard = std::iter::repeat_with(|| serde_json::from_str::<Value>(&server.line()).unwrap());
    heard.into_iter().find(|message| message["id"] == 1).unwrap()
}

#[test]
fn mcp_serves_one_peer_shows_its_operators_orders_and_ends_with_its_input() {
    let relay = Relay::with_peers();
    relay.admin("mcp").fails(2, "never gets the administrator's rights");
    relay.run("alice", "mcp --as bob").fails(3, "only the administrator");
    relay.run("alice", "steer bob obey").fails(3, "forbidden");
    relay.admin("reset nobody").fails(3, "unknown_recipient");

    let mut server = relay.run("bob", "mcp").spawn();
    server.write("not JSON\n");
    assert!(server.line().contains("-32700"));
    for (line, order) in [("steer bob left", "steer"), ("interrupt bob", "interrupt"), ("reset bob", "reset")]
    {
        assert_eq!(relay.admin(line).arg("--json").ok().object()["order"], order);
        let result = ask(&mut server, "tools/call", json!({ "name": "inbox" }));
        let text = result["result"]["content"][0]["text"].as_str().unwrap();
        assert!(text.starts_with(&format!("<operator order=\"{order}\" from=\"admin\">")), "{text}");
    }
    server.feed(std::io::empty());
    server.wait().ok();

    let mut server = relay.admin("mcp --as bob").spawn();
    assert_eq!(ask(&mut server, "tools/list", json!({}))["result"]["tools"][0]["name"], "send");
    server.signal(Signal::TERM);
    server.wait().ok();
}
