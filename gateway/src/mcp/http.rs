//! MCP over Streamable HTTP (`/mcp`) and legacy HTTP+SSE (`/sse`).

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{Query, rejection::QueryRejection},
    http::{HeaderMap, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hashlink::LruCache;
use parking_lot::Mutex;
use rmcp::model::{ClientRequest, ErrorCode, ErrorData, GetMeta, ProtocolVersion, ServerJsonRpcMessage};
use serde::Deserialize;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use waypost_actors::GatewaySettings;

use super::{
    SharedLedger,
    agent::{Agent, Transport},
    conversation::{Conversation, Incoming, Request, Sponsor},
    output::{Event, Framing, Output, Stream},
};
use crate::{
    caller::{Caller, Charged},
    connection::Connection,
    gateway::Shared,
    hold::Reader,
    problem::Problem,
};

const SESSION_ID: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";
const EVENT_STREAM: &str = "text/event-stream";
/// A comment on an idle stream keeps proxies and clients from giving up on it.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// The `/mcp` sessions of one peer that are remembered between calls, open or closed.
const REMEMBERED: usize = 64;

pub(crate) fn routes() -> Router<Arc<Shared>> {
    Router::new().route("/mcp", post(post_mcp).delete(delete_mcp)).route("/sse", get(open_sse).post(post_sse))
}

/// One peer's MCP sessions. They share its inbox.
pub(crate) struct Conversations {
    agent: Arc<Agent>,
    streamable: Mutex<LruCache<String, Arc<Conversation>>>,
    legacy: Mutex<HashMap<String, (Arc<Conversation>, Stream)>>,
}

impl Conversations {
    pub(crate) fn new(reader: Arc<Reader>, ledger: SharedLedger, settings: &GatewaySettings) -> Self {
        let agent = Agent::new(reader, ledger, Transport::Http, settings.page.0);
        Self { agent, streamable: Mutex::new(LruCache::new(REMEMBERED)), legacy: Mutex::default() }
    }
}

fn no_such_session() -> Problem {
    Problem::not_found("this peer has no such MCP session: start a new one")
}

impl Caller {
    fn new_session_id(&self) -> String {
        format!("{}.{:032x}", self.client.name(), rand::random::<u128>())
    }

    fn new_conversation(&self) -> Arc<Conversation> {
        Conversation::new(self.mcp.agent.clone(), Output::new(&self.shared.outbound, &self.shared.settings))
    }

    /// An id only groups calls; the token is what gives access. So an id of this peer is good on
    /// any node and after any pause, until it is closed.
    fn conversation(&self, id: &str) -> Result<Arc<Conversation>, Problem> {
        let own = id
            .rsplit_once('.')
            .filter(|(name, rest)| *name == self.client.name().as_str() && rest.len() == 32);
        own.ok_or_else(no_such_session)?;
        let mut known = self.mcp.streamable.lock();
        let conversation = known.remove(id).unwrap_or_else(|| self.new_conversation());
        known.insert(id.into(), conversation.clone());
        Some(conversation).filter(|open| !open.closed.is_cancelled()).ok_or_else(no_such_session)
    }

    /// Returns whether a response will come on `stream`.
    fn submit(
        self,
        conversation: &Arc<Conversation>,
        incoming: Incoming,
        json: Charged,
        stream: Stream,
    ) -> Result<bool, Problem> {
        match incoming {
            Incoming::Request(request) => {
                let slot = conversation.output.try_slot().ok_or_else(|| {
                    let detail =
                        "this session has gateway.stream_events responses pending; the call did not run";
                    Problem::new(StatusCode::TOO_MANY_REQUESTS, "too_many_requests", detail)
                })?;
                conversation.call(request, slot, stream, (self, json));
                return Ok(true);
            }
            Incoming::Cancel(id) => conversation.cancel(&id),
            Incoming::Initialized | Incoming::Other => {}
        }
        Ok(false)
    }
}

impl Sponsor for (Caller, Charged) {
    async fn dismissed(&self) -> String {
        self.0.dismissed().await.detail
    }
}

fn malformed(error: ErrorData) -> Response {
    (StatusCode::BAD_REQUEST, Json(ServerJsonRpcMessage::error(error, None))).into_response()
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Proxies route by these headers, so they must say what the body does.
fn check_headers(headers: &HeaderMap, request: &Request) -> Result<(), ErrorData> {
    let (version, known) = (text(headers, VERSION), ProtocolVersion::KNOWN_VERSIONS);
    let inline = request.request.get_meta().protocol_version();
    let tool = match &request.request {
        ClientRequest::CallToolRequest(call) => Some(&*call.params.name),
        _ => None,
    };
    let pairs = [
        (version, inline.as_ref().map(ProtocolVersion::as_str)),
        (text(headers, "mcp-method"), Some(request.request.method())),
        (text(headers, "mcp-name"), tool),
    ];
    if pairs.iter().any(|(header, body)| header.zip(*body).is_some_and(|(header, body)| header != body)) {
        return Err(ErrorData::new(ErrorCode::HEADER_MISMATCH, "an Mcp- header contradicts the body", None));
    }
    let negotiates = inline.is_some() || matches!(request.request, ClientRequest::InitializeRequest(_));
    if !negotiates && version.is_some_and(|version| known.iter().all(|known| known.as_str() != version)) {
        return Err(ErrorData::invalid_request("this MCP-Protocol-Version is not supported", None));
    }
    Ok(())
}

async fn post_mcp(
    caller: Caller,
    Extension(connection): Extension<Arc<Connection>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let json = caller.read(body).await?;
    let incoming = match Incoming::parse(json.as_ref()) {
        Ok(incoming) => incoming,
        Err(error) => return Ok(malformed(error)),
    };
    let (mut new_id, mut framing, mut is_inline) = (None, Framing::Line, false);
    if let Incoming::Request(request) = &incoming {
        if let Err(error) = check_headers(&headers, request) {
            let error = ServerJsonRpcMessage::error(error, Some(request.id.clone()));
            return Ok((StatusCode::BAD_REQUEST, Json(error)).into_response());
        }
        is_inline = request.request.get_meta().protocol_version().is_some();
        let takes_events = text(&headers, "accept").is_some_and(|accepted| accepted.contains(EVENT_STREAM));
        match request.request {
            ClientRequest::InitializeRequest(_) => new_id = Some(caller.new_session_id()),
            // Only these may take long enough to need comments meanwhile.
            ClientRequest::CallToolRequest(_) if takes_events => framing = Framing::Sse,
            _ => {}
        }
    }
    let id = new_id.as_deref().or(text(&headers, SESSION_ID));
    let conversation = id.map_or_else(|| Ok(caller.new_conversation()), |id| caller.conversation(id))?;
    let (stream, mut events) = Stream::new(framing);
    if !caller.submit(&conversation, incoming, json, stream)? {
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    if framing == Framing::Sse {
        return Ok(event_stream(None, events, connection));
    }
    let Some(event) = events.recv().await else { return Ok(StatusCode::ACCEPTED.into_response()) };
    let status = match event.error.filter(|_| is_inline) {
        Some(ErrorCode::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    let headers = [
        (header::CONTENT_TYPE, "application/json".into()),
        (header::CONTENT_LENGTH, event.bytes.len().to_string()),
    ];
    let body = stream::once(async move { Ok::<_, Infallible>(hand_over(event, &connection).0) });
    Ok((status, headers, AppendHeaders(new_id.map(|id| (SESSION_ID, id))), Body::from_stream(body))
        .into_response())
}

async fn delete_mcp(caller: Caller, headers: HeaderMap) -> Result<StatusCode, Problem> {
    let id =
        text(&headers, SESSION_ID).ok_or_else(|| Problem::invalid("name the session in Mcp-Session-Id"))?;
    caller.conversation(id)?.closed.cancel();
    Ok(StatusCode::NO_CONTENT)
}

/// A legacy session, which lasts as long as its stream.
struct Legacy {
    caller: Caller,
    id: String,
}

/// Every way of ending comes here. Calls end with an error, and the stream after the last of them.
impl Drop for Legacy {
    fn drop(&mut self) {
        let ended = self.caller.mcp.legacy.lock().remove(&self.id);
        ended.inspect(|(conversation, _)| conversation.closed.cancel());
    }
}

async fn open_sse(caller: Caller, Extension(connection): Extension<Arc<Connection>>) -> Response {
    let (id, (stream, events)) = (caller.new_session_id(), Stream::new(Framing::Sse));
    let endpoint = format!("event: endpoint\ndata: /sse?session={id}\n\n");
    caller.mcp.legacy.lock().insert(id.clone(), (caller.new_conversation(), stream.clone()));
    let legacy = Legacy { caller, id };
    tokio::spawn(async move { stream.while_open(async { drop(legacy.caller.dismissed().await) }).await });
    event_stream(Some(endpoint.into()), events, connection)
}

#[derive(Deserialize)]
struct Endpoint {
    session: String,
}

async fn post_sse(
    caller: Caller,
    endpoint: Result<Query<Endpoint>, QueryRejection>,
    body: Body,
) -> Result<Response, Problem> {
    let json = caller.read(body).await?;
    let session = caller.mcp.legacy.lock().get(&endpoint?.session).cloned();
    let (conversation, stream) = session.ok_or_else(no_such_session)?;
    match Incoming::parse(json.as_ref()) {
        Ok(incoming) => caller.submit(&conversation, incoming, json, stream)?,
        Err(error) => return Ok(malformed(error)),
    };
    Ok(StatusCode::ACCEPTED.into_response())
}

/// An event's bytes for the response body. The event stays pending until they are flushed.
fn hand_over(event: Event, connection: &Connection) -> (Bytes, oneshot::Receiver<()>) {
    let (bytes, (done, flushed)) = (event.bytes.clone(), oneshot::channel());
    connection.after_flush(move || {
        event.written();
        done.send(()).ok();
    });
    (bytes, flushed)
}

fn event_stream(
    first: Option<Bytes>,
    events: mpsc::Receiver<Event>,
    connection: Arc<Connection>,
) -> Response {
    let start = (events, connection, None::<oneshot::Receiver<()>>);
    let rest = stream::unfold(start, |(mut events, connection, flushed)| async move {
        if let Some(flushed) = flushed {
            flushed.await.ok()?;
        }
        let (bytes, flushed) = match timeout(KEEP_ALIVE, events.recv()).await {
            Ok(event) => {
                let (bytes, flushed) = hand_over(event?, &connection);
                (bytes, Some(flushed))
            }
            Err(_) => (Bytes::from_static(b":\n\n"), None),
        };
        Some((bytes, (events, connection, flushed)))
    });
    let headers =
        [("content-type", EVENT_STREAM), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(stream::iter(first).chain(rest).map(Ok::<_, Infallible>))).into_response()
}
