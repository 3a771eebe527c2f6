//! Input past each stated limit is refused, by a process that could not hold much of it.

use std::{
    fs::File,
    io::{self, Read},
};

use serde_json::json;

use crate::{
    gateway::{self, exchange, serve},
    relay::Relay,
};

const REPLY_TO: &str = "reply:00000000000000000000000000000000/00000000000000000000000000000000";

/// More JSON values than a request may have, in fewer bytes than it may.
fn many_values() -> String {
    format!("[{}0]", "0,".repeat(12_000_000))
}

#[test]
fn commands_refuse_endless_input_huge_files_and_long_words() {
    let relay = Relay::with_peers();
    relay.admin("channel add ops").ok();
    // Its first bytes read as a length of 1.8 GB. The rest is a hole, and takes no disk.
    let huge = relay.file("huge", "Hello");
    File::options().write(true).open(&huge).unwrap().set_len(3 << 30).unwrap();
    std::fs::create_dir(relay.path("wrong")).unwrap();
    std::os::unix::fs::symlink("/dev/zero", relay.path("wrong/credentials.toml")).unwrap();
    let (huge, long) = (huge.display(), |len| "a".repeat(len));
    let headers: String = (0..3000).map(|number| format!(" --header {number}=v")).collect();
    let token = relay.admin("peer token bob").ok().text();

    for (home, line, code, cause) in [
        ("alice", "send bob".into(), 3, "too_large"),
        ("alice", "send bob --lines".into(), 3, "line 1: refused: too_large"),
        ("alice", "send bob --live --lines".into(), 3, "too_large"),
        ("alice", "send bob --spool --lines".into(), 3, "too_large"),
        ("alice", "send bob --sealed --lines".into(), 3, "too_large"),
        ("alice", "request bob".into(), 3, "too_large"),
        ("alice", format!("reply {REPLY_TO}"), 3, "too_large"),
        ("alice", format!("send bob --file {huge}"), 3, "too_large"),
        ("alice", format!("send bob x --header k={}", long(16 << 10)), 3, "too_large"),
        ("alice", format!("send bob x{headers}"), 3, "too_large"),
        ("alice", format!("send bob x --key {}", long(257)), 2, "1 to 256 bytes"),
        ("alice", format!("send {} x", long(65)), 2, "1 to 64"),
        ("alice", format!("presence idle {}", long(257)), 3, "256 bytes at most"),
        ("node", format!("send bob {} --control", long((16 << 10) + 1)), 3, "too_large"),
        ("node", format!("channel topic ops {}", long(1025)), 3, "1024 bytes at most"),
        ("node", "purge bob".into(), 1, "answer yes"),
        ("new", "login -".into(), 1, "larger than 1MiB"),
        ("new", format!("login @{huge}"), 1, "larger than 1MiB"),
        ("new", "serve --join @/dev/zero".into(), 1, "larger than 1MiB"),
        ("new", "serve --config /dev/zero".into(), 1, "larger than 1MiB"),
        ("new", "work --config /dev/stdin -- true".into(), 1, "larger than 1MiB"),
        ("new", "work --url https://127.0.0.1:1 --ca /dev/zero -- true".into(), 1, "larger than 1MiB"),
        ("new", "config check --http-cert /dev/zero --http-key /dev/zero".into(), 1, "larger than 1MiB"),
        ("new", format!("verify {huge}"), 1, "not a Waypost backup"),
        ("new", format!("restore {huge}"), 1, "not a Waypost backup"),
        ("new", "restore /dev/zero".into(), 1, "regular file"),
        ("wrong", "peer ls".into(), 1, "larger than 1MiB"),
    ] {
        println!("{line:.70}");
        let mut running = relay.run(home, &line).env("WAYPOST_TOKEN", &token).capped().spawn();
        running.feed(io::repeat(b'x'));
        running.wait().fails(code, cause);
    }
    assert_eq!(relay.drain(), "");
    // Past what a clock can count.
    assert_eq!(relay.run("alice", "send bob x --timeout 500000000000years").ok().stderr, "");
}

#[test]
fn mcp_refuses_a_long_line_and_one_of_too_many_values_and_goes_on() {
    let relay = Relay::with_peers();
    let mut server = relay.run("bob", "mcp").capped().spawn();
    let ping = json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" });
    let rest = io::Cursor::new(format!("\n{}\n{ping}\n", many_values()));
    server.feed(io::repeat(b'x').take(40 << 20).chain(rest));
    for words in ["too_large: a line takes", "too_large: a request has 250000 values", r#""result":{}"#] {
        let answer = server.line();
        assert!(answer.contains(words), "{answer}");
    }
    server.wait().ok();
}

#[test]
fn the_gateway_refuses_oversized_heads_bodies_and_lists() {
    let relay = Relay::new();
    let (_node, url) = serve(relay.serve().capped());
    relay.admin("peer add bob").ok();
    let token = relay.admin("peer token bob").ok().text();
    let head = |line: &str, more: &str| {
        gateway::head(line, &format!("authorization: Bearer {}\r\n{more}", token.trim()))
    };
    let post =
        |body: String| head("POST /v1/messages", &format!("content-length: {}\r\n", body.len())) + &body;
    let with = |field: &str, value| {
        let mut message = json!({ "to": "bob", "body": "x" });
        message[field] = value;
        post(message.to_string())
    };
    let long = |len| json!("a".repeat(len));
    let chunked = "transfer-encoding: chunked\r\ncontent-type: application/json\r\n\
                   accept: application/json, text/event-stream\r\n";

    // Each is followed by letters without end, if it is not whole.
    for (request, is_whole, status, words) in [
        ("GET /healthz HTTP/1.1\r\nx: ".into(), false, 431, ""),
        (head("GET /healthz", &"x: y\r\n".repeat(101)), true, 431, ""),
        (head(&format!("GET /{}", "a".repeat(70_000)), ""), true, 414, ""),
        (head("POST /v1/messages", "content-length: 99999999999\r\n"), true, 413, "32MiB at most"),
        (head("POST /v1/messages", chunked) + "ffffffffff\r\n", false, 413, "32MiB at most"),
        (head("POST /mcp", chunked) + "ffffffffff\r\n", false, 413, "32MiB at most"),
        (post(many_values()), true, 413, "250000 values at most"),
        (
            post(json!(vec![json!({ "to": "bob", "body": "x" }); 1001]).to_string()),
            true,
            413,
            "1000 messages",
        ),
        (with("body", long((8 << 20) + 1)), true, 413, "too_large"),
        (with("headers", json!({ "k": long(16 << 10) })), true, 413, "too_large"),
        (with("key", long(257)), true, 400, "1 to 256 bytes"),
        (with("to", long(65)), true, 400, "1 to 64"),
        (head("GET /v1/messages?wait=61s", ""), true, 400, "0s to 60s"),
        (head("GET /v1/messages?max=10001", ""), true, 400, "1 to 10000"),
        // Nothing was stored, and the node is well.
        (head("GET /v1/messages", ""), true, 204, ""),
    ] {
        println!("{request:.24}");
        let endless = io::repeat(b'a').take(if is_whole { 0 } else { u64::MAX });
        let answer = exchange(&url, io::Cursor::new(request).chain(endless));
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(words), "{answer}");
    }
}
