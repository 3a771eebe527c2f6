//! A request that an outbox has yet to answer.

use waypost_storage::state::OutboxCommand;
use waypost_transport::{
    Lane,
    budget::Permit,
    call::{CallId, Denial, Response},
    frame::RelayFrame,
};

use super::{Sequel, desk::Desk};
use crate::{line::Caller, session::ToSession};

/// A request, with all that answering it takes.
pub(crate) struct Call {
    pub(super) caller: Caller,
    pub(super) id: CallId,
    pub(super) permit: Permit,
}

impl Call {
    pub(super) fn reply(self, outcome: Result<Response, Denial>) {
        self.caller.answer(RelayFrame::Reply(self.id, outcome), self.permit);
    }

    /// A reply with bodies takes the data stream, under a permit for its memory.
    pub(super) fn reply_with_bodies(self, response: Response, memory: Permit) {
        let frame = RelayFrame::Reply(self.id, Ok(response));
        self.caller.line.mailbox.post(ToSession::Emit(Lane::Normal, frame), memory);
        self.caller.dismiss();
    }

    /// Proposes a command, and has `sequel` answer.
    pub(super) fn submit(
        self,
        desk: &mut Desk,
        command: OutboxCommand,
        sequel: impl FnOnce(Caller, CallId) -> Sequel,
    ) {
        desk.submit(command, None, sequel(self.caller, self.id), self.permit);
    }
}
