//! The one output policy of every MCP transport.
//!
//! A call takes an event slot before it starts, so there is no task without one. Its result then
//! waits its turn for bytes. Both are given back when the event has been written, or its stream
//! has gone: each is a permit inside the [`Event`], and no path can keep one.

use std::sync::Arc;

use bytes::Bytes;
use rmcp::model::{ErrorCode, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use waypost_actors::GatewaySettings;
use waypost_transport::{
    Load,
    budget::{Budget, Permit},
};

use super::receipt::Receipt;

/// How a transport marks off one message from the next.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Line,
    Sse,
}

impl Framing {
    fn frame(self, message: &ServerJsonRpcMessage) -> Bytes {
        let (before, after) = match self {
            Self::Line => ("", "\n"),
            Self::Sse => ("event: message\ndata: ", "\n\n"),
        };
        let mut bytes = Vec::from(before);
        serde_json::to_writer(&mut bytes, message).expect("it is all text and numbers");
        bytes.extend(after.as_bytes());
        bytes.into()
    }
}

/// A message that is ready to be written.
pub(super) struct Event {
    pub(super) bytes: Bytes,
    /// Its code, if it is an error.
    pub(super) error: Option<ErrorCode>,
    receipt: Option<Receipt>,
    _permits: (Permit, OwnedSemaphorePermit),
}

impl Event {
    pub(super) fn written(self) {
        self.receipt.into_iter().for_each(Receipt::sign);
    }
}

/// The way to one writer. Whatever ends that drops the receiver, and all else follows from this.
#[derive(Clone)]
pub(super) struct Stream {
    events: mpsc::Sender<Event>,
    framing: Framing,
}

impl Stream {
    pub(super) fn new(framing: Framing) -> (Self, mpsc::Receiver<Event>) {
        let (events, written) = mpsc::channel(1);
        (Self { events, framing }, written)
    }

    /// Runs `work`, unless the writer goes first.
    pub(super) async fn while_open(&self, work: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = self.events.closed() => {}
            () = work => {}
        }
    }
}

/// One session's pending output.
pub(super) struct Output {
    slots: Budget,
    /// Exact and first come, first served, which a budget's bytes are not.
    bytes: Arc<Semaphore>,
    most_bytes: usize,
}

const SLOT: Load = Load::new(1, 0);

impl Output {
    pub(super) fn new(pool: &Budget, settings: &GatewaySettings) -> Self {
        let most_bytes = settings.stream_bytes.0 as usize;
        let slots = pool.share(Load::new(settings.stream_events, u64::MAX));
        Self { slots, bytes: Arc::new(Semaphore::new(most_bytes)), most_bytes }
    }

    pub(super) fn try_slot(&self) -> Option<Permit> {
        self.slots.try_take(SLOT)
    }

    pub(super) async fn slot(&self) -> Permit {
        self.slots.take(SLOT).await
    }

    /// An event that could never fit gives way to an error for the same request.
    pub(super) async fn emit(
        &self,
        stream: &Stream,
        mut slot: Permit,
        mut message: ServerJsonRpcMessage,
        mut receipt: Option<Receipt>,
    ) {
        let mut bytes = stream.framing.frame(&message);
        if bytes.len() > self.most_bytes {
            let (size, most) = (bytes.len(), self.most_bytes);
            let why =
                format!("too_large: the response takes {size} bytes, and gateway.stream_bytes is {most}");
            message = JsonRpcMessage::error(ErrorData::internal_error(why, None), answered(&message));
            (bytes, receipt) = (stream.framing.frame(&message), None);
        }
        let error = if let JsonRpcMessage::Error(error) = message { Some(error.error.code) } else { None };
        let Ok(room) = self.bytes.clone().acquire_many_owned(bytes.len() as u32).await else { return };
        slot.merge(self.slots.take(Load::new(0, bytes.len() as u64)).await);
        stream.events.send(Event { bytes, error, receipt, _permits: (slot, room) }).await.ok();
    }
}

fn answered(message: &ServerJsonRpcMessage) -> Option<RequestId> {
    match message {
        JsonRpcMessage::Response(response) => Some(response.id.clone()),
        JsonRpcMessage::Error(error) => error.id.clone(),
        _ => None,
    }
}
