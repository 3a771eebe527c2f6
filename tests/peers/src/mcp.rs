//! An MCP host, on each transport.

use std::{fmt, ops::Range, process::Stdio};

use anyhow::{Context, Result, ensure};
use reqwest::{Method, Response};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
};
use waypost_client::Name;

use crate::{node::Node, web::Web};

const SESSION_ID: &str = "mcp-session-id";

#[derive(Clone, Copy)]
pub(crate) enum Transport {
    Stdio,
    Streamable,
    Legacy,
}

impl Transport {
    pub(crate) const ALL: [Self; 3] = [Self::Stdio, Self::Streamable, Self::Legacy];
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stdio => "stdio",
            Self::Streamable => "`/mcp`",
            Self::Legacy => "`/sse`",
        })
    }
}

/// One session. Dropping it says no goodbye.
pub(crate) enum Host {
    Stdio(Box<Child>, Lines<BufReader<ChildStdout>>),
    Streamable { web: Web, session: Option<String> },
    Legacy { web: Web, endpoint: String, events: Box<Events> },
}

pub(crate) struct Events {
    stream: Response,
    unread: Vec<u8>,
}

impl Events {
    /// The next event's data, which is one line.
    async fn next(&mut self) -> Result<String> {
        loop {
            while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line = String::from_utf8(self.unread.drain(..=end).collect())?;
                if let Some(data) = line.strip_prefix("data:") {
                    return Ok(data.trim().into());
                }
            }
            self.unread.extend(self.stream.chunk().await?.context("the stream has ended")?);
        }
    }
}

impl Host {
    pub(crate) async fn open(node: &Node, peer: &Web, transport: Transport) -> Result<Self> {
        let web = peer.anew()?;
        let mut host = match transport {
            Transport::Stdio => {
                let mut command = node.command(&format!("mcp --as {}", web.name));
                let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
                let lines = BufReader::new(server.stdout.take().expect("it is piped")).lines();
                Self::Stdio(server.into(), lines)
            }
            Transport::Streamable => Self::Streamable { web, session: None },
            Transport::Legacy => {
                let stream = web.request(Method::GET, "/sse").send().await?.error_for_status()?;
                let mut events = Box::new(Events { stream, unread: Vec::new() });
                Self::Legacy { web, endpoint: events.next().await?, events }
            }
        };
        let client = json!({ "name": "waypost-peers", "version": "0" });
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        host.ask("initialize", hello).await?;
        Ok(host)
    }

    async fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        match self {
            Self::Stdio(server, lines) => {
                let input = server.stdin.as_mut().expect("it is piped");
                input.write_all(format!("{request}\n").as_bytes()).await?;
                loop {
                    let heard: Value =
                        serde_json::from_str(&lines.next_line().await?.context("mcp has ended")?)?;
                    if heard["id"] == 1 {
                        return Ok(heard);
                    }
                }
            }
            Self::Streamable { web, session } => {
                let post = web.request(Method::POST, "/mcp").json(&request);
                let post = session.iter().fold(post, |post, id| post.header(SESSION_ID, id));
                let response = post.send().await?.error_for_status()?;
                if let Some(id) = response.headers().get(SESSION_ID) {
                    *session = Some(id.to_str()?.into());
                }
                Ok(response.json().await?)
            }
            Self::Legacy { web, endpoint, events } => {
                web.post(endpoint, &request).await?;
                Ok(serde_json::from_str(&events.next().await?)?)
            }
        }
    }

    /// The text of a tool's result.
    pub(crate) async fn call(&mut self, tool: &str, arguments: Value) -> Result<String> {
        let response = self.ask("tools/call", json!({ "name": tool, "arguments": arguments })).await?;
        Ok(response["result"]["content"][0]["text"].as_str().with_context(|| response.to_string())?.into())
    }

    /// Stores a line of `size` bytes that starts with `#NUMBER`.
    pub(crate) async fn send(&mut self, to: &Name, number: u64, size: usize) -> Result<()> {
        let result =
            self.call("send", json!({ "to": to, "body": format!("#{number:<0$}", size - 1) })).await?;
        ensure!(result.starts_with("stored"), "send answered {result}");
        Ok(())
    }

    /// Reads one batch, which must be the first messages of `due`, and takes them from there.
    pub(crate) async fn read(&mut self, due: &mut Range<u64>) -> Result<()> {
        let (batch, first) = (self.call("inbox", json!({})).await?, due.start);
        for number in batch.lines().filter_map(|line| line.strip_prefix('#')) {
            ensure!(due.next() == Some(number.trim().parse()?), "message {} was not due", number.trim());
        }
        ensure!(due.start > first, "message {first} was due, and inbox answered {batch}");
        Ok(())
    }

    /// Acknowledges the last batch, after which nothing must be left.
    pub(crate) async fn finish(&mut self) -> Result<()> {
        let batch = self.call("inbox", json!({ "wait": 0 })).await?;
        ensure!(!batch.lines().any(|line| line.starts_with('#')), "a message came again: {batch}");
        Ok(())
    }
}
