//! `serve --http`, `mcp`, and the operator's orders.

use std::{
    fs,
    io::Read,
    net::{TcpListener, TcpStream},
    time::{Duration, SystemTime},
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    process::{Run, Running},
    relay::Relay,
};

/// Starts the node, and returns it with its gateway's URL.
pub(crate) fn serve(serve: Run) -> (Running, String) {
    let mut node = serve.spawn();
    let url = node.says("serving HTTP at").rsplit(' ').next().unwrap().into();
    assert!(node.line().starts_with("ready"));
    (node, url)
}

/// The answer to a request that may never end.
pub(crate) fn exchange(url: &str, mut request: impl Read + Send + 'static) -> String {
    let mut socket = TcpStream::connect(url.strip_prefix("http://").unwrap()).unwrap();
    let mut sending = socket.try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut request, &mut sending));
    // A server that closes with input unread resets the connection, after its answer.
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).ok();
    String::from_utf8(answer).unwrap()
}

/// The head of a request. Each of `headers` ends in CRLF.
pub(crate) fn head(line: &str, headers: &str) -> String {
    format!("{line} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n{headers}\r\n")
}

pub(crate) fn call(url: &str, line: &str, headers: &str) -> String {
    exchange(url, std::io::Cursor::new(head(line, headers)))
}

#[test]
fn nodes_that_are_given_only_their_own_quic_port_each_get_an_http_port() {
    let relays = [Relay::new(), Relay::new()];
    for (_node, url) in &relays.each_ref().map(|relay| serve(relay.serve())) {
        assert!(call(url, "GET /readyz", "").starts_with("HTTP/1.1 200"));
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

/// A node with alice and bob, and bob's `work` over HTTP from a directory that is no home.
fn http_worker(relay: &Relay) -> (Running, impl Fn(&str, &str) -> Run) {
    let (node, url) = serve(relay.serve());
    relay.admin("peer add alice bob --into").arg(relay.dir()).ok();
    let token = relay.admin("peer token bob").ok().text();
    let work = move |flags: &str, script: &str| {
        let run = relay.run("nowhere", &format!("work {flags} --url {url} -- /bin/sh -c")).arg(script);
        run.env("PATH", "/usr/bin:/bin").env("WAYPOST_TOKEN", &token)
    };
    (node, work)
}

#[test]
fn work_over_http_retries_rejects_and_replies_for_a_queue_and_for_its_own_outbox() {
    let relay = Relay::new();
    let (_node, work) = http_worker(&relay);
    relay.admin("queue add jobs --backoff 1ms").ok();
    let script = r#"job=$(cat); case $job$WAYPOST_JOB_ATTEMPT in flaky1) exit 1;; bad*) exit 65;; esac
        echo "$job $WAYPOST_JOB_ATTEMPT from $WAYPOST_JOB_FROM""#;
    for (queue, to) in [("queue:jobs", "queue:jobs"), ("", "bob")] {
        let mut worker = work(queue, script).spawn();
        relay.run("alice", &format!("send {to} flaky")).ok();
        assert_eq!(worker.line(), "flaky 2 from alice");
        assert_eq!(
            relay.run("alice", &format!("request {to} asked")).ok().text().trim(),
            "asked 1 from alice"
        );
        relay.run("alice", &format!("request {to} bad")).fails(1, "65");
        worker.signal(Signal::TERM);
        worker.wait().ok();
        assert_eq!(relay.admin(&format!("dead ls {to} --json")).ok().column("body"), json!(["bad"]));
    }
    assert_eq!(relay.info("bob")["backlog"]["messages"], 0);
}

#[test]
fn work_over_http_keeps_a_lease_past_its_term_and_says_why_it_cannot_start() {
    let relay = Relay::new();
    let (node, work) = http_worker(&relay);
    work("queue:jobs", "true").fails(3, "no queue is named jobs");
    work("", "true").env("WAYPOST_TOKEN", "wpt1.bob.cut").fails(2, "not a whole token");
    work("", "true").env("WAYPOST_TOKEN", format!("wpt1.bob.{}", "A".repeat(27))).fails(3, "401");
    relay.run("nowhere", "work --url http://relay.invalid -- true").fails(2, "must be https");

    relay.admin("queue add jobs --lease 2s").ok();
    relay.run("alice", "send queue:jobs long").ok();
    let mut worker = work("queue:jobs --concurrency 2", "echo started; sleep 3; echo done").spawn();
    assert_eq!([worker.line(), worker.line()], ["started", "done"]);
    worker.signal(Signal::TERM);
    assert_eq!(worker.wait().ok().text(), "");

    relay.run("alice", "send bob ciphertext --header waypost-sealed=1").ok();
    assert_eq!(work("", "cat").fails(1, "is sealed").text(), "");

    drop(node);
    work("", "true").fails(4, "cannot reach the gateway");
}

#[test]
fn work_over_https_trusts_only_the_authority_that_it_is_given() {
    let relay = Relay::new();
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    // As Notepad saves them.
    let save = |name, pem: String| relay.file(name, format!("\u{feff}{}", pem.replace('\n', "\r\n")));
    let (chain, key) = (save("chain.pem", own.cert.pem()), save("key.pem", own.signing_key.serialize_pem()));
    let (_node, url) = serve(relay.serve().arg("--http-cert").arg(&chain).arg("--http-key").arg(&key));
    relay.admin("peer add bob").ok();
    relay.admin("send bob secure").ok();
    let token = format!("\"{}\"\r\n", relay.admin("peer token bob").ok().text().trim());
    let work = |authority: &std::path::Path| {
        let line = format!("work --url {url} --ca {} -- /bin/sh -c", authority.display());
        relay.run("nowhere", &line).arg("read -r job; echo $job").env("WAYPOST_TOKEN", &token)
    };

    assert!(url.starts_with("https://"));
    work(&key).fails(1, "holds no certificate");
    assert_eq!(work(&save("other.pem", other.cert.pem())).fails(4, "invalid peer certificate").text(), "");
    let mut worker = work(&chain).spawn();
    assert_eq!(worker.line(), "secure");
    worker.signal(Signal::TERM);
    worker.wait().ok();
    assert_eq!(relay.info("bob")["backlog"]["messages"], 0);
}
