//! The output policy, with real readers on both streaming entry points.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::sleep,
};
use waypost_actors::{GatewaySettings, Size};
use waypost_tests::{in_the_end, until};

use crate::{
    host::{ACCEPT, Host, STREAMING, Via, call, fenced, text},
    hub::{Hub, Web, problem},
};

const STALL: Duration = Duration::from_secs(2);
/// Far more than the sockets hold.
const LARGE: usize = 800_000;

/// A reader that takes bytes off its socket only when told to.
struct Tap {
    socket: TcpStream,
    read: Vec<u8>,
    /// Where further calls of its session go, if it is a legacy one.
    endpoint: Option<String>,
}

impl Tap {
    /// Makes `message` the first call of a new session.
    async fn open(hub: &Hub, web: &Web, via: Via, message: Value) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(16 << 10).unwrap();
        let socket = socket.connect(hub.gateway.address()).await.unwrap();
        let mut tap = Self { socket, read: Vec::new(), endpoint: None };
        let headers = format!("host: localhost\r\nauthorization: Bearer {}\r\naccept: {ACCEPT}", web.token);
        let body = message.to_string();
        let request = match via {
            Via::Legacy => format!("GET /sse HTTP/1.1\r\n{headers}\r\n\r\n"),
            _ => format!("POST /mcp HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len()),
        };
        tap.socket.write_all(request.as_bytes()).await.unwrap();
        if via == Via::Legacy {
            let event = tap.event(Duration::ZERO).await.unwrap();
            let endpoint = event.strip_prefix("event: endpoint\ndata: ").unwrap().trim();
            assert_eq!(web.post(endpoint, message).send().await.unwrap().status(), 202);
            tap.endpoint = Some(endpoint.into());
        }
        tap
    }

    /// The next event whole, reading with a `pause` after each 8 KiB. `None` if the stream ends first.
    async fn event(&mut self, pause: Duration) -> Option<String> {
        let (mut chunk, mut searched) = (vec![0; 8 << 10], 0);
        loop {
            if let Some(end) = self.read[searched..].windows(2).position(|pair| pair == b"\n\n") {
                let text = String::from_utf8(self.read.drain(..searched + end + 2).collect()).unwrap();
                match text.find("event: ") {
                    Some(start) => return Some(text[start..].into()),
                    None => searched = 0,
                }
                continue;
            }
            searched = self.read.len().saturating_sub(1);
            let count =
                in_the_end("bytes", self.socket.read(&mut chunk)).await.ok().filter(|count| *count > 0)?;
            self.read.extend(&chunk[..count]);
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
    }
}

fn data(event: &str) -> Value {
    serde_json::from_str(event.strip_prefix("event: message\ndata: ").unwrap()).unwrap()
}

fn inbox() -> Value {
    call(1, "inbox", json!({ "wait": 60 }))
}

async fn on_both(adjust: impl Fn(&mut GatewaySettings), story: impl AsyncFn(Hub, Via)) {
    let run = async |via| story(Hub::start_with(|settings| adjust(&mut settings.gateway)).await, via).await;
    join_all(STREAMING.map(|via| Box::pin(run(via)))).await;
}

#[tokio::test]
async fn fast_throttled_recovering_stopped_and_vanished_readers_each_get_their_due_beside_a_healthy_one() {
    let adjust = |gateway: &mut GatewaySettings| (gateway.page, gateway.stall) = (Size(1 << 20), STALL);
    on_both(adjust, async |hub, via| {
        let body = "x".repeat(LARGE);
        let blocked = async |peer: &str| {
            let web = hub.service(peer).await;
            hub.mail(peer, &body).await;
            let tap = Tap::open(&hub, &web, via, inbox()).await;
            // The result has begun to arrive, so the rest of it is pending.
            let mut seen = [0; 4096];
            while tap.socket.peek(&mut seen).await.unwrap() < seen.len() {
                sleep(Duration::from_millis(2)).await;
            }
            (web, tap)
        };
        // What was written out in full is acknowledged by the next call, and only that.
        let next_inbox = async |peer, web| fenced(&Host::connect(&hub, peer, web, via).await.inbox().await);
        let reads = async |peer, first_pause, pause| {
            let (web, mut tap) = blocked(peer).await;
            sleep(first_pause).await;
            let event = tap.event(pause).await.unwrap_or_else(|| panic!("{peer} was cut off"));
            assert!(fenced(&text(&data(&event))) == [&*body]);
            assert!(next_inbox(peer, web).await.is_empty(), "{peer}");
        };
        let stopped = Box::pin(async {
            let (web, mut tap) = blocked("stopped").await;
            // An idle stream has no stall clock: this one outlasts the stopped reader.
            let mut healthy = Host::agent(&hub, "healthy", via).await;
            let parked = healthy.begin("inbox", json!({ "wait": 60 })).await;
            let mut chatty = Host::agent(&hub, "chatty", via).await;
            hub.mail("chatty", "meanwhile").await;
            assert_eq!(fenced(&chatty.inbox().await), ["meanwhile"]);
            // Writing to a socket fails only once the other side has closed it.
            while tap.socket.write_all(b"\r\n").await.is_ok() {
                sleep(Duration::from_millis(50)).await;
            }
            assert_eq!(tap.event(Duration::ZERO).await, None);
            assert!(next_inbox("stopped", web).await == [&*body]);
            hub.mail("healthy", "still here").await;
            assert_eq!(fenced(&text(&healthy.response(parked).await)), ["still here"]);
        });
        let vanished = Box::pin(async {
            let (web, tap) = blocked("vanished").await;
            socket2::SockRef::from(&tap.socket).set_linger(Some(Duration::ZERO)).unwrap();
            drop(tap);
            assert!(next_inbox("vanished", web).await == [&*body]);
        });
        let (none, slow) = (Duration::ZERO, 3 * STALL / 2 / (LARGE >> 13) as u32);
        let readers = [
            Box::pin(reads("fast", none, none)),
            Box::pin(reads("throttled", none, slow)),
            Box::pin(reads("recovering", STALL / 4, none)),
        ];
        in_the_end("the readers", async { tokio::join!(join_all(readers), stopped, vanished) }).await;
        hub.until_all_is_given_back().await;
    })
    .await;
}

#[tokio::test]
async fn an_event_of_exactly_the_byte_limit_passes_and_one_byte_more_is_an_error_that_settles_nothing() {
    const LIMIT: usize = 4096;
    on_both(
        |gateway| gateway.stream_bytes = Size(LIMIT as u64),
        async |hub, via| {
            let event_for = async |peer, body: String| {
                let web = hub.service(peer).await;
                hub.mail(peer, body).await;
                let event = Tap::open(&hub, &web, via, inbox()).await.event(Duration::ZERO).await.unwrap();
                Tap::open(&hub, &web, via, call(2, "inbox", json!({ "wait": 0 })))
                    .await
                    .event(Duration::ZERO)
                    .await;
                (event, hub.backlog(peer).await)
            };
            let room = LIMIT - event_for("a", String::new()).await.0.len();
            let filling = "€".repeat(room / 3) + &"x".repeat(room % 3);
            let (exact, backlog) = event_for("b", filling.clone()).await;
            assert_eq!((exact.len(), backlog), (LIMIT, 0));
            assert_eq!(fenced(&text(&data(&exact))), [&*filling]);

            let (over, backlog) = event_for("c", filling + "x").await;
            let message =
                format!("too_large: the response takes 4097 bytes, and gateway.stream_bytes is {LIMIT}");
            assert_eq!(
                (&data(&over)["id"], &data(&over)["error"]["message"], backlog),
                (&json!(1), &json!(message), 1)
            );
            hub.until_all_is_given_back().await;
        },
    )
    .await;
}

#[tokio::test]
async fn a_stopped_reader_holds_no_more_than_its_limits_and_gets_every_accepted_response_when_it_recovers() {
    let hub = Hub::start_with(|settings| {
        let gateway = &mut settings.gateway;
        (gateway.page, gateway.stream_bytes, gateway.stream_events) = (Size(1 << 20), Size(2 << 20), 5);
    })
    .await;
    let web = hub.service("ada").await;
    hub.mail("ada", "x".repeat(LARGE)).await;
    let mut tap = Tap::open(&hub, &web, Via::Legacy, inbox()).await;
    let pending = || hub.gateway.usage().outbound;
    until("the first result", || pending().bytes > 0).await;
    let endpoint = tap.endpoint.clone().unwrap();
    let again = |id| web.post(&endpoint, call(id, "inbox", json!({ "again": 1 })));
    for id in 2..=5 {
        assert_eq!(again(id).send().await.unwrap().status(), 202);
    }
    assert_eq!(problem(again(6)).await, (429, "too_many_requests".into()));
    until("the second result", || pending().bytes > 2 * LARGE as u64).await;

    let mut ids = Vec::new();
    for _ in 1..=5 {
        assert!(pending().bytes <= 2 << 20 && pending().count <= 5, "{:?}", pending());
        ids.push(data(&tap.event(Duration::ZERO).await.unwrap())["id"].as_u64().unwrap());
    }
    ids.sort();
    assert_eq!(ids, [1, 2, 3, 4, 5]);
    drop(tap);
    hub.until_all_is_given_back().await;
}

#[tokio::test]
async fn every_way_of_ending_cancels_a_sessions_calls_and_none_is_replayed() {
    on_both(
        |gateway| gateway.stream_events = 1,
        async |hub, via| {
            let web = hub.service("ada").await;
            let parked = async || {
                let mut host = Host::connect(&hub, "ada", web.clone(), via).await;
                let id = host.begin("inbox", json!({ "wait": 60 })).await;
                (host, id)
            };
            let (mut host, id) = parked().await;
            assert_eq!(problem(host.post(call(9, "peers", json!({})))).await.0, 429);
            host.cancel(id).await;
            until("the call to end", || hub.gateway.usage().outbound.count == 0).await;
            drop(host);

            let (mut host, id) = parked().await;
            let ping = host.post(json!({ "jsonrpc": "2.0", "id": 9, "method": "ping" }));
            if via == Via::Streamable {
                let delete = web.request(Method::DELETE, "/mcp").header("mcp-session-id", &host.session);
                assert_eq!(delete.send().await.unwrap().status(), 204);
                assert!(host.response(id).await["error"]["message"].as_str().unwrap().contains("closed"));
            }
            drop(host);
            hub.until_all_is_given_back().await;
            assert_eq!(problem(ping).await.0, 404);

            hub.mail("ada", "for the next session").await;
            let mut host = Host::connect(&hub, "ada", web.clone(), via).await;
            assert!(host.unasked().await.is_empty());
            assert_eq!(fenced(&host.inbox().await), ["for the next session"]);

            let stranger = hub.service("eve").await;
            let ping = json!({ "jsonrpc": "2.0", "id": 9, "method": "ping" });
            let own = std::mem::replace(&mut host.web, stranger);
            assert_eq!(problem(host.post(ping)).await.0, 404);
            host.web = own;

            let id = host.begin("inbox", json!({ "wait": 60 })).await;
            hub.gateway.shutdown().await;
            assert!(host.response(id).await["error"]["message"].as_str().unwrap().contains("cancelled"));
            hub.until_all_is_given_back().await;
            until("the connections to close", || hub.gateway.usage().connections == 0).await;
        },
    )
    .await;
}
