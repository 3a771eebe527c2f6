//! When each lease ends: by its clock, or with its worker's connection.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;
use waypost_storage::state::Lease;
use waypost_transport::{
    Seq, Seqs,
    call::{Denial, Response},
    ending::Ending,
    verdict::Verdict,
};

use crate::{line::Line, outbox::call::Call};

/// A heartbeat whose reply waits, so that the worker hears at once if its job is lost.
struct Lingering {
    seq: Seq,
    until: Instant,
    term: Duration,
    call: Call,
}

struct Tenure {
    lease: Lease,
    deadline: Instant,
    /// The session that it ends with.
    line: Option<Arc<Line>>,
    heartbeats: Vec<Lingering>,
}

impl Tenure {
    /// What becomes of its jobs, if it is over.
    fn verdict(&mut self, now: Instant) -> Option<Verdict> {
        if let Some((line, hangup)) = self.line.as_ref().and_then(|line| Some((line, line.ending.get()?))) {
            if hangup.is(Ending::Done) {
                return Some(Verdict::HandBack { delay: Duration::ZERO });
            }
            if line.has_gone() {
                return Some(Verdict::fail("the worker's connection was lost"));
            }
            self.line = None;
        }
        (now >= self.deadline).then(|| Verdict::fail("the lease ran out"))
    }

    /// Returns whether it has jobs left.
    fn release(&mut self, seqs: &Seqs) -> bool {
        self.lease.seqs.subtract(seqs);
        let lost = self.heartbeats.extract_if(.., |heartbeat| seqs.contains(&heartbeat.seq));
        lost.for_each(|heartbeat| heartbeat.call.reply(Err(Denial::LeaseLost)));
        !self.lease.seqs.is_empty()
    }
}

/// The leases that are out. Heartbeats are not stored: after a restart each has a whole term again.
#[derive(Default)]
pub(super) struct Tenures {
    by_token: BTreeMap<u64, Tenure>,
    /// The jobs of them all.
    leased: Seqs,
}

impl Tenures {
    pub(super) fn begin(&mut self, token: u64, lease: Lease, deadline: Instant, line: Option<&Arc<Line>>) {
        self.leased.add(&lease.seqs);
        let line = line.filter(|_| !lease.detached).cloned();
        self.by_token.insert(token, Tenure { lease, deadline, line, heartbeats: Vec::new() });
    }

    pub(super) fn jobs(&self) -> u64 {
        self.leased.count()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_token.is_empty()
    }

    pub(super) fn heartbeat(
        &mut self,
        now: Instant,
        term: Duration,
        (token, seq): (u64, Seq),
        lingers: bool,
        call: Call,
    ) {
        let line = &call.caller.line;
        let is_own =
            |tenure: &&mut Tenure| tenure.lease.worker == line.name && tenure.lease.seqs.contains(&seq);
        let Some(tenure) = self.by_token.get_mut(&token).filter(is_own) else {
            return call.reply(Err(Denial::LeaseLost));
        };
        tenure.deadline = now + term;
        if !tenure.lease.detached && tenure.lease.request.0 == line.incarnation && !line.has_ended() {
            tenure.line = Some(line.clone());
        }
        if lingers {
            tenure.heartbeats.push(Lingering { seq, until: now + term / 4, term, call });
        } else {
            call.reply(Ok(Response::Term(term)));
        }
    }

    /// One lease no longer covers these jobs.
    pub(super) fn release(&mut self, token: u64, seqs: &Seqs) {
        if let Some(tenure) = self.by_token.get_mut(&token) {
            self.leased.subtract(seqs);
            if !tenure.release(seqs) {
                self.by_token.remove(&token);
            }
        }
    }

    /// These jobs have left the queue, whoever had them.
    pub(super) fn revoke(&mut self, seqs: &Seqs) {
        if seqs.iter().any(|seqs| self.leased.overlaps(seqs)) {
            self.leased.subtract(seqs);
            self.by_token.retain(|_, tenure| tenure.release(seqs));
        }
    }

    /// Ends a lease that `picks` picks.
    pub(super) fn take(&mut self, picks: impl Fn(&Lease) -> bool) -> Option<(u64, Lease)> {
        let (&token, tenure) = self.by_token.iter().find(|(_, tenure)| picks(&tenure.lease))?;
        let lease = tenure.lease.clone();
        self.release(token, &lease.seqs);
        Some((token, lease))
    }

    /// Ends the leases that are over and returns them, with when to look again.
    pub(super) fn advance(&mut self, now: Instant) -> (Vec<(u64, Lease, Verdict)>, Option<Instant>) {
        let (mut over, mut next) = (Vec::new(), None);
        for (token, tenure) in &mut self.by_token {
            if let Some(verdict) = tenure.verdict(now) {
                over.push((*token, tenure.lease.clone(), verdict));
                continue;
            }
            for Lingering { call, term, .. } in
                tenure.heartbeats.extract_if(.., |heartbeat| now >= heartbeat.until)
            {
                call.reply(Ok(Response::Term(term)));
            }
            next = tenure
                .heartbeats
                .iter()
                .map(|heartbeat| heartbeat.until)
                .chain([tenure.deadline])
                .chain(next)
                .min();
        }
        over.iter().for_each(|(token, lease, _)| self.release(*token, &lease.seqs));
        (over, next)
    }
}
