//! What a request to an outbox comes to.

use waypost_storage::{
    Error,
    state::{Applied, OutboxCommand},
};
use waypost_transport::call::{Denial, Response};

use super::{Outbox, Sequel, call::Call, desk::Desk};

pub(super) enum Served {
    Answer(Response),
    Deny(Denial),
    /// It is answered once this is applied.
    Propose(OutboxCommand),
    /// Likewise, and it changes what may be delivered: a channel, or a peer's attention.
    Change(OutboxCommand),
}

impl Served {
    pub(super) fn conclude(self, desk: &mut Desk, call: Call) {
        match self {
            Self::Answer(response) => call.reply(Ok(response)),
            Self::Deny(denial) => call.reply(Err(denial)),
            Self::Propose(command) => call.submit(desk, command, Sequel::Call),
            Self::Change(command) => call.submit(desk, command, Sequel::Changed),
        }
    }
}

impl Outbox {
    /// What [`Served::Change`] proposed is applied.
    pub(super) fn changed(&mut self, call: Call, applied: Applied) -> Result<(), Error> {
        call.reply(applied.granted().map(|()| Response::Done));
        // A sender who waits for room may have just left the channel.
        self.intakes.look_again();
        self.holds.refocus(&self.desk)
    }
}
