//! An MCP host on any of the three transports. It never passes a cursor unless a test does.

use std::collections::VecDeque;

use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex},
    sync::mpsc,
    task::JoinSet,
};
use waypost_client::Profile;
use waypost_tests::in_the_end;

use crate::hub::{Hub, Web};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Via {
    Stdio,
    Streamable,
    Legacy,
}

pub(crate) const ALL: [Via; 3] = [Via::Stdio, Via::Streamable, Via::Legacy];
pub(crate) const STREAMING: [Via; 2] = [Via::Streamable, Via::Legacy];
pub(crate) const ACCEPT: &str = "application/json, text/event-stream";

pub(crate) struct Host {
    via: Via,
    pub(crate) web: Web,
    stdin: Option<DuplexStream>,
    /// The session's id, or its endpoint.
    pub(crate) session: String,
    heard: (mpsc::Sender<Value>, mpsc::Receiver<Value>),
    /// Heard while waiting for something else.
    set_aside: VecDeque<Value>,
    next_id: u64,
    tasks: JoinSet<()>,
    pub(crate) greeting: Value,
}

pub(crate) fn call(id: u64, tool: &str, arguments: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": tool, "arguments": arguments } })
}

pub(crate) fn text(response: &Value) -> String {
    response["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{response}")).into()
}

/// What is inside each fence, read as a careful model would.
pub(crate) fn fenced(text: &str) -> Vec<String> {
    let Some((tag, _)) = text.split_once("Each <").and_then(|(_, rest)| rest.split_once('>')) else {
        return Vec::new();
    };
    let (open, close) = (format!("\n<{tag} "), format!("\n</{tag}>"));
    let inside = |block: &str| block.split_once(">\n").unwrap().1.split_once(&close).unwrap().0.to_owned();
    text.split(&open).skip(1).map(inside).collect()
}

/// Passes on each line that holds data.
async fn relay_lines(mut response: Response, heard: mpsc::Sender<Value>) {
    let mut buffer = Vec::new();
    while let Ok(Some(chunk)) = response.chunk().await {
        buffer.extend(chunk);
        while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
            let line = String::from_utf8(buffer.drain(..=end).collect()).unwrap();
            let data = line.strip_prefix("data: ").unwrap_or(&line).trim();
            if data.starts_with(['{', '/']) {
                heard.send(serde_json::from_str(data).unwrap_or_else(|_| data.into())).await.ok();
            }
        }
    }
}

impl Host {
    /// Adds an agent and connects as it.
    pub(crate) async fn agent(hub: &Hub, peer: &str, via: Via) -> Self {
        Self::connect(hub, peer, hub.add(peer, Profile::Agent).await, via).await
    }

    pub(crate) async fn connect(hub: &Hub, peer: &str, web: Web, via: Via) -> Self {
        let mut host = Self {
            via,
            web,
            stdin: None,
            session: String::new(),
            heard: mpsc::channel(1024),
            set_aside: VecDeque::new(),
            next_id: 1,
            tasks: JoinSet::new(),
            greeting: Value::Null,
        };
        let client = json!({ "name": "test", "version": "0" });
        let params = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        let initialize = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params });
        let heard = host.heard.0.clone();
        match via {
            Via::Stdio => {
                let ((stdin, input), (stdout, output)) = (duplex(1 << 16), duplex(1 << 16));
                let serving = waypost_gateway::serve_stdio(hub.own_client(peer).await, input, output);
                host.tasks.spawn(async { serving.await.unwrap() });
                host.tasks.spawn(async move {
                    let mut lines = BufReader::new(stdout).lines();
                    while let Some(line) = lines.next_line().await.unwrap() {
                        heard.send(serde_json::from_str(&line).unwrap()).await.unwrap();
                    }
                });
                host.stdin = Some(stdin);
                host.say(initialize).await;
            }
            Via::Streamable => {
                let response =
                    host.web.post("/mcp", initialize).header("accept", ACCEPT).send().await.unwrap();
                host.session = response.headers()["mcp-session-id"].to_str().unwrap().into();
                relay_lines(response, heard).await;
            }
            Via::Legacy => {
                host.tasks.spawn(relay_lines(host.web.get("/sse").send().await.unwrap(), heard));
                host.session = host.hear(|_| true).await.as_str().expect("the endpoint comes first").into();
                host.say(initialize).await;
            }
        }
        host.greeting = host.response(0).await["result"].take();
        host.say(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await;
        host
    }

    pub(crate) fn post(&self, message: Value) -> RequestBuilder {
        match self.via {
            Via::Legacy => self.web.post(&self.session, message),
            _ => self
                .web
                .post("/mcp", message)
                .header("accept", ACCEPT)
                .header("mcp-session-id", &self.session),
        }
    }

    /// Returns once the server has taken it.
    pub(crate) async fn say(&mut self, message: Value) {
        if let Some(stdin) = &mut self.stdin {
            return stdin.write_all(format!("{message}\n").as_bytes()).await.unwrap();
        }
        let response = self.post(message).send().await.unwrap().error_for_status().unwrap();
        self.tasks.spawn(relay_lines(response, self.heard.0.clone()));
    }

    async fn hear(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(place) = self.set_aside.iter().position(&wanted) {
                return self.set_aside.remove(place).unwrap();
            }
            self.set_aside
                .push_back(in_the_end("a message from the server", self.heard.1.recv()).await.unwrap());
        }
    }

    pub(crate) async fn response(&mut self, id: u64) -> Value {
        self.hear(|message| message["id"] == id).await
    }

    /// The next wake's parameters.
    pub(crate) async fn wake(&mut self) -> Value {
        self.hear(|message| message["method"] == "notifications/claude/channel").await["params"].take()
    }

    /// What the server has said unasked before it answers a ping.
    pub(crate) async fn unasked(&mut self) -> Vec<Value> {
        self.say(json!({ "jsonrpc": "2.0", "id": u64::from(u32::MAX), "method": "ping" })).await;
        self.response(u32::MAX.into()).await;
        self.set_aside.drain(..).collect()
    }

    /// Starts a tool call and returns its id.
    pub(crate) async fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.next_id += 1;
        self.say(call(self.next_id, tool, arguments)).await;
        self.next_id
    }

    pub(crate) async fn call(&mut self, tool: &str, arguments: Value) -> String {
        let id = self.begin(tool, arguments).await;
        text(&self.response(id).await)
    }

    pub(crate) async fn inbox(&mut self) -> String {
        self.call("inbox", json!({ "wait": 0 })).await
    }

    pub(crate) async fn cancel(&mut self, id: u64) {
        let params = json!({ "requestId": id });
        self.say(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params })).await;
    }
}
