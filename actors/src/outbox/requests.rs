//! Hands each request to the part of the outbox that it concerns.

use tokio::time::Instant;
use waypost_storage::{Error, state::OutboxCommand};
use waypost_transport::{
    Kind, Timestamp,
    call::{Denial, OutboxRequest, PAGE, Response},
    peer::Role,
};

use super::{Outbox, call::Call, graveyard, replies, reports, served::Served};

impl Outbox {
    pub(super) fn call(&mut self, now: Instant, call: Call, request: OutboxRequest) -> Result<(), Error> {
        let (desk, line) = (&mut self.desk, &call.caller.line);
        let (rights, is_own) = (line.rights(), line.name == desk.name);
        let served = match request {
            OutboxRequest::Work(request) => match &mut self.queue {
                Some(queue) => return queue.call(desk, now, call, request),
                None => Served::Deny(Denial::NotAQueue(desk.name.clone())),
            },
            OutboxRequest::Channel(request) => match &mut self.forwarder {
                Some(forwarder) => forwarder.serve(desk, line, request)?,
                None => Served::Deny(Denial::NotAChannel(desk.name.clone())),
            },
            OutboxRequest::Attention(request) => self.attend(line, request)?,
            OutboxRequest::Live(live) => return self.offer_live(now, call, live),
            OutboxRequest::Dead(request) => return self.graveyard.call(desk, now, call, request),
            OutboxRequest::Cancel(seq) => graveyard::cancel(desk, line, seq)?,
            OutboxRequest::Judge { seq, mark, verdict } if is_own => {
                graveyard::judge(desk, call, seq, mark, verdict);
                return Ok(());
            }
            OutboxRequest::KeepReplies(span) => replies::keep(desk, line, Some(span))?,
            OutboxRequest::CloseReplies => replies::keep(desk, line, None)?,
            OutboxRequest::Reports(request) => reports::serve(desk, line, request)?,
            OutboxRequest::Receipt(asked)
                if desk.takes_from(&line.name, &rights)? || rights.may_control(&desk.name) =>
            {
                return self.watches.look(desk, call, asked);
            }
            OutboxRequest::Blocks(after) if is_own || rights.is_operator() => {
                let (blocks, next) = desk.read(|state, name| state.blocks(name, after.as_ref(), PAGE))?;
                Served::Answer(Response::Blocks(blocks, next))
            }
            OutboxRequest::Block(sender, _) if sender.kind() != Kind::Peer => {
                Served::Deny(Denial::NotAPeer(sender))
            }
            OutboxRequest::Block(sender, blocked) if is_own => match desk.site.peer(&sender)? {
                None => Served::Deny(Denial::UnknownPeer(sender)),
                Some((peer, _)) if blocked && peer.role == Role::Operator => {
                    Served::Deny(Denial::Unblockable(sender))
                }
                Some(_) => Served::Propose(OutboxCommand::Block(sender, blocked)),
            },
            OutboxRequest::Purge if rights.is_operator() => {
                Served::Propose(OutboxCommand::Purge(Timestamp::now()))
            }
            _ => Served::Deny(Denial::Forbidden),
        };
        served.conclude(&mut self.desk, call);
        Ok(())
    }
}
