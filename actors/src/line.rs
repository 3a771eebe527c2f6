//! A session as other actors see it.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use waypost_transport::{
    Lane, Load, Name,
    bucket::Bucket,
    budget::{Budget, Permit},
    ending::{Ending, Hangup},
    frame::{Incarnation, RelayFrame},
};

use crate::{mailbox::Mailbox, rights::Rights, session::ToSession};

/// What a peer may have in the node that is not yet on disk: the largest default message, and room
/// beside it. Past that its sessions stop reading, and QUIC's flow control does the rest.
const CREDIT: Load = Load::new(4096, 9 << 20);
pub(crate) const RESTARTING: &str = "a part of the relay is restarting";

/// What all of a peer's sessions share, so that more connections gain it nothing. It outlasts each.
pub(crate) struct Allowance {
    pub(crate) credit: Budget,
    pub(crate) sends: Mutex<Bucket>,
    pub(crate) statuses: Mutex<Bucket>,
    pub(crate) key_changes: Mutex<Bucket>,
}

impl Allowance {
    pub(crate) fn new(inbound: &Budget) -> Self {
        Self {
            credit: inbound.share(CREDIT),
            sends: Mutex::default(),
            statuses: Mutex::default(),
            key_changes: Mutex::default(),
        }
    }
}

pub(crate) struct Line {
    /// The peer that the credential names or, for the administrator, acts as.
    pub(crate) name: Name,
    pub(crate) incarnation: Incarnation,
    /// Whether the client is connected to another node, for whose session this one stands in.
    pub(crate) is_guest: bool,
    pub(crate) mailbox: Mailbox<ToSession>,
    /// Kept up to date by the directory.
    pub(crate) rights: Mutex<Rights>,
    pub(crate) allowance: Arc<Allowance>,
    /// Deliveries that the peer has yet to get, by lane.
    pub(crate) outbound: [Budget; 2],
    /// The first reason given for the session to end.
    pub(crate) ending: OnceLock<Hangup>,
}

impl Line {
    pub(crate) fn rights(&self) -> Rights {
        self.rights.lock().clone()
    }

    /// Asks the session to end. However many do, it ends once and for the first reason.
    pub(crate) fn end(&self, ending: Ending, detail: &str) {
        if self.ending.set(Hangup::Local(ending, detail.into())).is_ok() {
            self.mailbox.wake();
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ending.get().is_some()
    }

    /// Whether the session's end says that its client has gone. If it is the relay that restarts, or
    /// loses a node, or the client that reconnects, the client is likely still at work.
    pub(crate) fn has_gone(&self) -> bool {
        self.ending.get().is_some_and(|hangup| {
            // A guest's client is on another node, which tells it how the real session ended.
            let is_about_the_client = self.is_guest == matches!(hangup, Hangup::Lost(_));
            let endings = [Ending::Silent, Ending::Stalled, Ending::Kicked, Ending::Protocol, Ending::Denied];
            hangup.is(Ending::Done)
                || (is_about_the_client && endings.into_iter().any(|ending| hangup.is(ending)))
        })
    }

    /// Has a frame written to the control stream.
    pub(crate) fn emit(&self, frame: RelayFrame, permit: Permit) {
        self.mailbox.post(ToSession::Emit(Lane::Control, frame), permit);
    }
}

/// A session that is owed an answer. If this is dropped instead, as when the actor that holds it
/// fails, the session ends; its client reconnects and asks again. So nobody waits in vain.
pub(crate) struct Caller {
    pub(crate) line: Arc<Line>,
    owed: bool,
}

impl Caller {
    pub(crate) fn new(line: &Arc<Line>) -> Self {
        Self { line: line.clone(), owed: true }
    }

    pub(crate) fn answer(mut self, frame: RelayFrame, permit: Permit) {
        self.owed = false;
        self.line.emit(frame, permit);
    }

    /// It no longer waits.
    pub(crate) fn dismiss(mut self) {
        self.owed = false;
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if self.owed {
            self.line.end(Ending::Restart, RESTARTING);
        }
    }
}
