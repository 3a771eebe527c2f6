//! Requests that await their reply.

use std::collections::BTreeMap;

use tokio::sync::oneshot;
use waypost_transport::{
    call::{CallId, Denial, OutboxRequest, Request, Response},
    frame::ClientFrame,
    queue::WorkRequest,
};

use crate::Error;

/// Each entry has a caller waiting on it, who removes it on giving up, or is a verdict, which
/// stays until it is answered.
#[derive(Default)]
pub(crate) struct Calls {
    open: BTreeMap<CallId, (Request, oneshot::Sender<Result<Response, Error>>)>,
    next: CallId,
    /// Calls below this were sent on the present connection.
    unsent: CallId,
}

impl Calls {
    pub(crate) fn open(&mut self, request: Request) -> (CallId, oneshot::Receiver<Result<Response, Error>>) {
        let (id, (reply, replied)) = (self.next, oneshot::channel());
        self.next += 1;
        self.open.insert(id, (request, reply));
        (id, replied)
    }

    pub(crate) fn abandon(&mut self, id: CallId) {
        self.open.remove(&id);
    }

    /// A request that the present connection has yet to carry.
    pub(crate) fn unsent(&mut self, id: CallId) -> Option<&mut Request> {
        self.open.get_mut(&id).filter(|_| id >= self.unsent).map(|(request, _)| request)
    }

    /// Whether a verdict on a job is unconfirmed.
    pub(crate) fn has_verdicts(&self) -> bool {
        let is_verdict = |request: &Request| {
            matches!(request, Request::Outbox(_, OutboxRequest::Work(WorkRequest::Settle { .. })))
        };
        self.open.values().any(|(request, _)| is_verdict(request))
    }

    pub(crate) fn next_frame(&mut self) -> Option<ClientFrame> {
        let (&id, (request, _)) = self.open.range(self.unsent..).next()?;
        self.unsent = id + 1;
        Some(ClientFrame::Call(id, request.clone()))
    }

    pub(crate) fn replied(&mut self, id: CallId, outcome: Result<Response, Denial>) {
        if let Some((_, reply)) = self.open.remove(&id) {
            reply.send(outcome.map_err(Error::from)).ok();
        }
    }

    /// Calls that are safe to repeat go again on the next connection; the others end here.
    pub(crate) fn disconnected(&mut self) {
        for (_, (_, reply)) in self.open.extract_if(..self.unsent, |_, (request, _)| !request.is_repeatable())
        {
            reply.send(Err(Error::Unconfirmed)).ok();
        }
        for (_, (request, _)) in self.open.range_mut(..self.unsent) {
            if let Request::Outbox(_, OutboxRequest::Work(WorkRequest::Settle { again, .. })) = request {
                *again = true;
            }
        }
        self.unsent = 0;
    }
}
