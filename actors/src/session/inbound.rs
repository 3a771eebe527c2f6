//! Checks each frame from a client, and passes it to the actor that it concerns.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;
use waypost_transport::{
    Lane, Load, Name, Refusal,
    budget::Permit,
    call::{CallId, Denial, OutboxRequest, Request},
    codec::Malformed,
    ending::Hangup,
    frame::{Answer, Batch, ClientFrame, MAX_BATCH, Receive, RelayFrame, Rest},
    inlet::Arrival,
    message,
};

use super::Session;
use crate::{
    directory::ToDirectory,
    line::Caller,
    mailbox::Fault,
    outbox::{Claimant, PERMITS_PER_CLAIM, ToOutbox},
};

/// The outer error is ours and fails the actor; the inner is the peer's and ends its connection.
pub(super) type Accepted = Result<Result<(), Hangup>, Fault>;

fn check(stream: Lane, frame: &ClientFrame, payload: &[u8]) -> Result<(), Malformed> {
    let complain = |problem: &str| Err(Malformed(problem.into()));
    let lane = match frame {
        ClientFrame::Send(Batch { lane, .. }) => *lane,
        _ => Lane::Control,
    };
    match frame {
        _ if lane != stream => complain("it came on the wrong stream"),
        ClientFrame::Send(Batch { first, count, oldest, keys, .. }) => {
            if u64::from(*count) > MAX_BATCH.count || oldest > first || *first > u64::MAX / 2 {
                complain("a batch's numbers are out of range")
            } else if !keys.is_empty() && keys.len() != *count as usize {
                complain("a batch has keys for only some of its messages")
            } else {
                message::check(payload, *count)
            }
        }
        ClientFrame::AwaitRoom(.., bytes) if *bytes > u32::MAX.into() => {
            complain("it asks for room that no message needs")
        }
        ClientFrame::Call(_, Request::Outbox(_, OutboxRequest::Live(live))) if payload.is_empty() => {
            message::check(&live.record, 1)
        }
        _ if !payload.is_empty() => complain("only a batch has a payload"),
        _ => Ok(()),
    }
}

impl Session {
    pub(super) fn receive_frame(
        &mut self,
        now: Instant,
        stream: Lane,
        arrival: Arrival<ClientFrame>,
    ) -> Accepted {
        if let ClientFrame::Ack(_) | ClientFrame::Ping = arrival.head {
            self.confirmations.are_wanted = matches!(arrival.head, ClientFrame::Ping);
        }
        // A guest's frames were checked where they came in.
        match if self.line.is_guest { Ok(()) } else { check(stream, &arrival.head, &arrival.payload) } {
            Ok(()) => self.route(now, stream, arrival),
            Err(malformed) => Ok(Err(Hangup::protocol(malformed))),
        }
    }

    /// Takes a frame whose outbox, if it has one, is led by this node.
    pub(super) fn accept(&mut self, Arrival { head, payload, permit }: Arrival<ClientFrame>) -> Accepted {
        let line = self.line.clone();
        match head {
            ClientFrame::Send(batch) => {
                let (to, lane, first) = (batch.to.clone(), batch.lane, batch.first);
                let rest = Some(Rest::Refused(Refusal::UnknownRecipient));
                let unknown = |to| RelayFrame::Answer(Answer { to, lane, first, kept: Vec::new(), rest });
                if !self.pass(
                    to.clone(),
                    permit,
                    || ToOutbox::Send(Caller::new(&line), batch, payload),
                    unknown,
                )? {
                    self.site.observer().refused(&line.name, &to, Refusal::UnknownRecipient);
                }
            }
            ClientFrame::AwaitRoom(to, lane, bytes) => {
                let Some(permit) = self.waits.try_take(permit.load()) else {
                    return Ok(Err(too_many_waits()));
                };
                let unknown = |to| RelayFrame::Room(to, lane, Load::UNLIMITED);
                self.pass(to, permit, || ToOutbox::AwaitRoom(Caller::new(&line), lane, bytes), unknown)?;
            }
            ClientFrame::Receive(request) => return self.receive(request),
            ClientFrame::Release(turn) => self.close_window(turn),
            ClientFrame::Poll(turn, had) => {
                self.tell_own_outbox(permit, || ToOutbox::Poll(line.clone(), turn, had))?
            }
            ClientFrame::Ack(seqs) => {
                // The slots are free at once; only the confirmation waits for the disk.
                self.window.iter_mut().for_each(|window| window.free(&seqs));
                self.tell_own_outbox(permit, || ToOutbox::Ack(Caller::new(&line), seqs))?;
            }
            ClientFrame::Call(id, Request::Directory(request)) => {
                self.site.router.tell_directory(ToDirectory::Call(Caller::new(&line), id, request), permit);
            }
            ClientFrame::Call(id, Request::Outbox(name, request)) => {
                self.call_outbox(name, id, request, permit)?
            }
            ClientFrame::Call(id, Request::Inspect(inquiry)) => {
                self.inquiries.open(&self.site, Caller::new(&line), id, inquiry, permit)
            }
            ClientFrame::Call(id, Request::Cluster(request)) => {
                self.site
                    .router
                    .tell_directory(ToDirectory::Cluster(Caller::new(&line), id, request), permit);
            }
            ClientFrame::Call(id, Request::Backup(request)) => {
                crate::backup::answer(&self.site, Caller::new(&line), id, request, permit)
            }
            ClientFrame::Ping => {}
            ClientFrame::Collect(outbox) => return self.collect(outbox),
            ClientFrame::Collected(outbox, seqs) => return self.collected(outbox, seqs, permit),
        }
        Ok(Ok(()))
    }

    /// Posts to an outbox, or answers for it if there is no such peer. Returns whether there is.
    fn pass(
        &mut self,
        to: Name,
        permit: Permit,
        message: impl FnOnce() -> ToOutbox,
        unknown: impl FnOnce(Name) -> RelayFrame,
    ) -> Result<bool, Fault> {
        let Some(mut permit) = self.site.tell_outbox(&to, permit, message)? else { return Ok(true) };
        permit.release_bytes();
        self.link.control.outlet.push(&unknown(to), Bytes::new(), Some(permit));
        Ok(false)
    }

    fn tell_own_outbox(&self, permit: Permit, message: impl FnOnce() -> ToOutbox) -> Result<(), Fault> {
        match self.site.tell_outbox(&self.line.name, permit, message)? {
            None => Ok(()),
            Some(_) => Err(format!("{} has a session and is not in the directory", self.line.name).into()),
        }
    }

    fn receive(&mut self, request: Receive) -> Accepted {
        let Some(permit) = self.waits.try_take(Load::new(PERMITS_PER_CLAIM, 0)) else {
            return Ok(Err(too_many_waits()));
        };
        // Deliveries for an earlier turn may still be in the mailbox, and are known by it.
        if self.last_turn.replace(request.turn) >= Some(request.turn) {
            return Ok(Err(Hangup::protocol("a receiver asked for its hold twice")));
        }
        let window = self.new_window(request.turn);
        let claimant =
            Claimant { caller: Caller::new(&self.line), request, window: Arc::downgrade(&window.budgets) };
        self.window = Some(window);
        self.tell_own_outbox(permit, || ToOutbox::Receive(claimant)).map(Ok)
    }

    fn call_outbox(
        &mut self,
        name: Name,
        id: CallId,
        request: OutboxRequest,
        mut permit: Permit,
    ) -> Result<(), Fault> {
        let waits = request.may_wait();
        if waits {
            let Some(waiting) = self.receipts.try_take(permit.load()) else {
                self.link.control.outlet.push(
                    &RelayFrame::Reply(id, Err(Denial::TooManyWaits)),
                    Bytes::new(),
                    Some(permit),
                );
                return Ok(());
            };
            permit = waiting;
        }
        let (line, unknown) =
            (self.line.clone(), |name| RelayFrame::Reply(id, Err(Denial::UnknownPeer(name))));
        if self.pass(name.clone(), permit, || ToOutbox::Call(Caller::new(&line), id, request), unknown)?
            && waits
        {
            self.waiting_at.insert(name);
        }
        Ok(())
    }
}

fn too_many_waits() -> Hangup {
    Hangup::protocol("too many requests are waiting")
}
