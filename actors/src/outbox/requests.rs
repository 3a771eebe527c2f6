//! Requests to an outbox, and the senders who wait for receipts.

use waypost_storage::state::{OutboxCommand, Standing};
use waypost_transport::{
    Kind, Seqs, Timestamp,
    budget::Permit,
    call::{CallId, Denial, OutboxRequest, PAGE, Response},
    frame::RelayFrame,
    peer::Role,
};

use super::{Sequel, call::Call, desk::Desk, graveyard};
use crate::{line::Caller, mailbox::Fault};

struct Watch {
    caller: Caller,
    id: CallId,
    asked: Seqs,
    unread: Seqs,
    permit: Permit,
}

/// A receipt is a question about the applied state, which a client asks again after a reconnect.
/// So receipts need no storage, and none can be lost.
#[derive(Default)]
pub(super) struct Watches(Vec<Watch>);

impl Watches {
    pub(super) fn call(
        &mut self,
        desk: &mut Desk,
        caller: Caller,
        id: CallId,
        request: OutboxRequest,
        permit: Permit,
    ) -> Result<(), Fault> {
        let rights = caller.line.rights();
        let is_operator = rights.is_operator();
        let is_own = caller.line.name == desk.name;
        let command = match request {
            OutboxRequest::Receipt(asked)
                if desk.takes_from(&caller.line.name, &rights)? || rights.may_control(&desk.name) =>
            {
                return self.look(desk, Watch { caller, id, asked, unread: Seqs::default(), permit });
            }
            OutboxRequest::Reports(request) => {
                return super::reports::call(desk, caller, id, request, permit);
            }
            OutboxRequest::Blocks(after) if is_own || is_operator => {
                let (blocks, next) = desk.read(|state, name| state.blocks(name, after.as_ref(), PAGE))?;
                caller.answer(RelayFrame::Reply(id, Ok(Response::Blocks(blocks, next))), permit);
                return Ok(());
            }
            OutboxRequest::Block(sender, _) if sender.kind() != Kind::Peer => Err(Denial::NotAPeer(sender)),
            OutboxRequest::Block(sender, blocked) if is_own => match desk.site.peer(&sender)? {
                None => Err(Denial::UnknownPeer(sender)),
                Some((peer, _)) if blocked && peer.role == Role::Operator => Err(Denial::Unblockable(sender)),
                Some(_) => Ok(OutboxCommand::Block(sender, blocked)),
            },
            OutboxRequest::Judge { seq, mark, verdict } if is_own => {
                graveyard::judge(desk, Call { caller, id, permit }, seq, mark, verdict);
                return Ok(());
            }
            OutboxRequest::Cancel(seq) => {
                return Ok(graveyard::cancel(desk, Call { caller, id, permit }, seq)?);
            }
            OutboxRequest::Purge if is_operator => Ok(OutboxCommand::Purge(Timestamp::now())),
            _ => Err(Denial::Forbidden),
        };
        match command {
            Ok(command) => desk.submit(command, None, Sequel::Call(caller, id), permit),
            Err(denial) => caller.answer(RelayFrame::Reply(id, Err(denial)), permit),
        }
        Ok(())
    }

    fn look(&mut self, desk: &Desk, watch: Watch) -> Result<(), Fault> {
        match desk.read(|state, name| state.standing(name, &watch.caller.line.name, &watch.asked))? {
            Standing::Unread(unread) => self.0.push(Watch { unread, ..watch }),
            Standing::Ended(receipt) => {
                watch.caller.answer(RelayFrame::Reply(watch.id, Ok(Response::Receipt(receipt))), watch.permit)
            }
        }
        Ok(())
    }

    pub(super) fn settled(&mut self, desk: &Desk, seqs: &Seqs) -> Result<(), Fault> {
        let is_done = |watch: &mut Watch| {
            watch.unread.subtract(seqs);
            watch.unread.is_empty()
        };
        let done: Vec<_> = self.0.extract_if(.., is_done).collect();
        done.into_iter().try_for_each(|watch| self.look(desk, watch))
    }

    /// Forgets those whose sessions have ended.
    pub(super) fn has_waiters(&mut self) -> bool {
        self.0.retain(|watch| !watch.caller.line.has_ended());
        !self.0.is_empty()
    }
}
