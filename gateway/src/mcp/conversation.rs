//! One MCP session: its calls, their cancellation, and its output.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, ErrorData, JsonRpcMessage, JsonRpcRequest,
    RequestId,
};
use tokio_util::sync::CancellationToken;
use waypost_transport::budget::Permit;

use super::{
    agent::Agent,
    output::{Output, Stream},
    protocol,
    receipt::{Proof, Receipt},
};

/// Every response repeats its request's id, and must fit the smallest stream with it.
const MAX_ID: usize = 256;
/// How many answered calls a late cancellation can still name.
const RECENT: usize = 16;

pub(super) type Request = JsonRpcRequest<ClientRequest>;

/// What a client sent.
pub(super) enum Incoming {
    Request(Box<Request>),
    Cancel(RequestId),
    Initialized,
    /// Needs no answer and changes nothing.
    Other,
}

impl Incoming {
    pub(super) fn parse(json: &[u8]) -> Result<Self, ErrorData> {
        let too_large = |excess| ErrorData::invalid_request(format!("too_large: {excess}"), None);
        let json = crate::json::screen(json).map_err(too_large)?;
        let message: ClientJsonRpcMessage = serde_json::from_slice(json).map_err(|error| {
            if error.is_data() {
                ErrorData::invalid_request("send one JSON-RPC 2.0 message of MCP; lists are not taken", None)
            } else {
                ErrorData::parse_error(format!("this is not JSON: {error}"), None)
            }
        })?;
        Ok(match message {
            JsonRpcMessage::Request(request) if request.id.to_string().len() > MAX_ID => {
                return Err(ErrorData::invalid_request(format!("an id takes {MAX_ID} bytes at most"), None));
            }
            JsonRpcMessage::Request(request) => Self::Request(Box::new(request)),
            JsonRpcMessage::Notification(note) => match note.notification {
                ClientNotification::InitializedNotification(_) => Self::Initialized,
                ClientNotification::CancelledNotification(cancel) => {
                    cancel.params.request_id.map_or(Self::Other, Self::Cancel)
                }
                _ => Self::Other,
            },
            _ => Self::Other,
        })
    }
}

/// What a transport has set aside for a call. It is kept until the response is queued.
pub(super) trait Sponsor: Send + Sync + 'static {
    /// Returns if the call must end early, and tells why.
    fn dismissed(&self) -> impl Future<Output = String> + Send {
        std::future::pending()
    }
}

impl Sponsor for Permit {}

#[derive(Default)]
struct Calls {
    open: HashMap<RequestId, CancellationToken>,
    recent: VecDeque<(RequestId, Proof)>,
}

pub(super) struct Conversation {
    agent: Arc<Agent>,
    pub(super) output: Output,
    /// Once cancelled, every call is answered with an error.
    pub(super) closed: CancellationToken,
    calls: Mutex<Calls>,
}

/// Lists a call for as long as it can be cancelled.
struct Listed(Arc<Conversation>, RequestId, CancellationToken);

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.calls.lock().open.remove(&self.1);
    }
}

fn cut_short(why: &str) -> ErrorData {
    ErrorData::internal_error(
        format!("cancelled: {why}. A send may have been stored; no mail was lost"),
        None,
    )
}

impl Conversation {
    pub(super) fn new(agent: Arc<Agent>, output: Output) -> Arc<Self> {
        Arc::new(Self { agent, output, closed: CancellationToken::new(), calls: Mutex::default() })
    }

    pub(super) fn cancel(&self, id: &RequestId) {
        let calls = self.calls.lock();
        calls.open.get(id).inspect(|cancelled| cancelled.cancel());
        calls.recent.iter().rfind(|(recent, _)| recent == id).inspect(|(_, proof)| proof.void());
    }

    /// Starts a call. It gets exactly one response, unless its client cancels it or leaves.
    pub(super) fn call(
        self: &Arc<Self>,
        request: Box<Request>,
        slot: Permit,
        stream: Stream,
        sponsor: impl Sponsor,
    ) {
        let (this, id, receipt) = (self.clone(), request.id.clone(), Receipt::new());
        let listed = self.list(&id, &receipt);
        tokio::spawn(async move {
            let answering = async {
                let outcome = match listed {
                    None => Err(ErrorData::invalid_request("a call with this id is in progress", None)),
                    Some(listed) => tokio::select! {
                        biased;
                        () = listed.2.cancelled() => return,
                        () = this.closed.cancelled() => Err(cut_short("the session was closed")),
                        why = sponsor.dismissed() => Err(cut_short(&why)),
                        outcome = protocol::answer(&this.agent, *request, receipt.proof()) => outcome,
                    },
                };
                let (message, receipt) = match outcome {
                    Ok(result) => (JsonRpcMessage::response(result, id), Some(receipt)),
                    Err(error) => (JsonRpcMessage::error(error, Some(id)), None),
                };
                this.output.emit(&stream, slot, message, receipt).await;
            };
            stream.while_open(answering).await;
        });
    }

    fn list(self: &Arc<Self>, id: &RequestId, receipt: &Receipt) -> Option<Listed> {
        let mut calls = self.calls.lock();
        if calls.open.contains_key(id) {
            return None;
        }
        let cancelled = calls.open.entry(id.clone()).or_default().clone();
        if calls.recent.len() == RECENT {
            calls.recent.pop_front();
        }
        calls.recent.push_back((id.clone(), receipt.proof()));
        Some(Listed(self.clone(), id.clone(), cancelled))
    }
}
