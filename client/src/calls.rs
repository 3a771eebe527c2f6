//! Requests that await their reply.

use std::collections::BTreeMap;

use tokio::sync::oneshot;
use waypost_transport::{
    call::{CallId, Denial, Request, Response},
    frame::ClientFrame,
};

use crate::Error;

/// Each entry has a caller waiting on it, who removes it on giving up.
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
        self.unsent = 0;
    }
}
