//! The end of a lease: by its worker's verdict, or because the relay takes its jobs back.

use waypost_storage::{
    Error,
    state::{Lease, OutboxCommand, Ruling, Standing},
};
use waypost_transport::{
    Name, Seqs, Timestamp,
    budget::Permit,
    call::{CallId, Receipt, Response},
    verdict::Verdict,
};

use super::{Queue, terms};
use crate::{
    line::Caller,
    outbox::{Sequel, call::Call, desk::Desk},
};

/// So many leases that the relay ended are remembered, for workers that come back with a verdict.
const MOST_FORFEITS: usize = 4096;

/// A verdict that is proposed.
pub(crate) struct Settlement {
    token: u64,
    /// If a worker gave it.
    asked: Option<Asked>,
}

struct Asked {
    caller: Caller,
    id: CallId,
    seqs: Seqs,
    completes: bool,
    again: bool,
}

fn end_lease(desk: &Desk, token: u64, worker: &Name, seqs: Seqs, verdict: Verdict) -> OutboxCommand {
    let ruling = Ruling { seqs, verdict, mark: token, retry: terms(desk).retry, at: Timestamp::now() };
    OutboxCommand::EndLease(worker.clone(), ruling)
}

/// Proposes a worker's verdict. It may have been applied already if it comes `again`.
pub(super) fn settle(desk: &mut Desk, call: Call, token: u64, seqs: Seqs, verdict: Verdict, again: bool) {
    let completes = verdict == Verdict::Complete;
    let command = end_lease(desk, token, &call.caller.line.name, seqs.clone(), verdict.abridged());
    call.submit(desk, command, |caller, id| {
        Sequel::Settled(Settlement { token, asked: Some(Asked { caller, id, seqs, completes, again }) })
    });
}

pub(super) fn take_back(desk: &mut Desk, token: u64, lease: Lease, verdict: Verdict) {
    let command = end_lease(desk, token, &lease.worker, lease.seqs, verdict);
    desk.submit_own(command, Sequel::Settled(Settlement { token, asked: None }));
}

impl Queue {
    /// A verdict is applied: it took `released` from their lease, and `ended` of those from the queue.
    pub(in crate::outbox) fn lease_ended(
        &mut self,
        desk: &Desk,
        Settlement { token, asked }: Settlement,
        (mut released, ended): (Seqs, &Seqs),
        permit: Permit,
    ) -> Result<(), Error> {
        self.tenures.release(token, &released);
        if let Some(Asked { caller, id, seqs: mut lost, completes, again }) = asked {
            lost.subtract(&released);
            // A repeat may have been applied the first time. It has what it asked for, unless the
            // relay took the job back, or it completes a job that is not complete.
            let is_done = |lost| desk.read(|state, name| state.standing(name, &caller.line.name, lost));
            if again && (!completes || is_done(&lost)? == Standing::Ended(Receipt::Acknowledged)) {
                let mut forgiven = lost.clone();
                self.forfeits
                    .iter()
                    .filter(|(of, _)| *of == token)
                    .for_each(|(_, seqs)| forgiven.subtract(seqs));
                lost.subtract(&forgiven);
            }
            Call { caller, id, permit }.reply(Ok(Response::Lost(lost)));
        } else {
            self.forfeits.drain(..self.forfeits.len().saturating_sub(MOST_FORFEITS - 1));
            self.forfeits.push_back((token, released.clone()));
        }
        released.subtract(ended);
        self.put_back(&released);
        Ok(())
    }
}
