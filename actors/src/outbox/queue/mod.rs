//! A queue's delivery: each job to one worker, under a lease that is committed before the job goes out.
//!
//! Workers are served in the order they asked. A request takes all the jobs that it has room for
//! under one lease, and the shard puts all leases and verdicts of a moment in one entry.

pub(crate) mod admin;
mod offer;
mod settlement;
mod stock;
mod tenure;

use std::{collections::VecDeque, task::Context, time::Duration};

use offer::Offer;
pub(super) use settlement::Settlement;
use settlement::{settle, take_back};
use tenure::Tenures;
use tokio::time::Instant;
use waypost_storage::{
    Error,
    state::{Lease, Peer},
};
use waypost_transport::{
    Lane, Name, Seqs,
    call::{CallId, Denial, Response},
    frame::{Incarnation, MAX_BATCH},
    peer::Flow,
    queue::{LeaseOptions, QueueInfo, Terms, WorkRequest},
    verdict::Verdict,
};

use super::{call::Call, desk::Desk, fetch::Fetch, walk::Walk};
use crate::rights::Rights;

/// A longer wait is cut to this, and its worker asks again.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
const HAND_BACK: Verdict = Verdict::HandBack { delay: Duration::ZERO };

fn may_see(rights: &Rights, name: &Name, record: &Peer) -> bool {
    rights.may_inspect() || rights.may_read(name) || rights.may_send_to(name, record)
}

fn terms(desk: &Desk) -> Terms {
    desk.peer.terms.over(desk.site.settings().terms())
}

/// A request for a lease.
struct Worker {
    call: Call,
    most: u64,
    until: Instant,
    detached: bool,
    /// There are jobs for it, which wait for the disk or for its link.
    is_owed: bool,
}

impl Worker {
    fn request(&self) -> (Incarnation, CallId) {
        (self.call.caller.line.incarnation, self.call.id)
    }
}

pub(super) struct Queue {
    lanes: [(Walk, Fetch); 2],
    workers: VecDeque<Worker>,
    /// In the order that they will be applied.
    offers: VecDeque<Offer>,
    tenures: Tenures,
    /// The jobs that the relay took back, by token, oldest first.
    forfeits: VecDeque<(u64, Seqs)>,

    handed_out: u64,
}

impl Queue {
    /// Takes up the leases that are out.
    pub(super) fn resume(desk: &Desk, now: Instant) -> Result<Self, Error> {
        let (mut tenures, deadline) = (Tenures::default(), now + terms(desk).lease);
        desk.read(|state, name| {
            state
                .leases(name)?
                .iter()
                .for_each(|(token, lease)| tenures.begin(token, lease.clone(), deadline, None));
            Ok(())
        })?;
        let lanes = Lane::BOTH.map(|lane| (Walk::new(lane), Fetch::pooled(desk)));
        let (workers, offers, forfeits) = Default::default();
        Ok(Self { lanes, workers, offers, tenures, forfeits, handed_out: 0 })
    }

    pub(super) fn is_busy(&self) -> bool {
        !(self.workers.is_empty() && self.tenures.is_empty())
    }

    pub(super) fn work(&self, desk: &Desk) -> crate::inspect::Work {
        let (waiting, leased) = (self.workers.len() as u64, self.tenures.jobs());
        crate::inspect::Work {
            waiting,
            leased,
            most_leased: terms(desk).max_leased.into(),
            handed_out: self.handed_out,
        }
    }

    pub(super) fn stored(&mut self, lane: Lane) {
        self.lanes[lane as usize].0.has_more = true;
    }

    /// These jobs have left the queue, if they were in it.
    pub(super) fn settled(&mut self, seqs: &Seqs) {
        self.tenures.revoke(seqs);
        self.lanes.iter_mut().for_each(|(walk, _)| walk.settled(seqs));
    }

    fn put_back(&mut self, seqs: &Seqs) {
        for (walk, _) in &mut self.lanes {
            seqs.iter().for_each(|seqs| walk.put_back(seqs.clone()));
        }
    }

    pub(super) fn call(
        &mut self,
        desk: &mut Desk,
        now: Instant,
        call: Call,
        request: WorkRequest,
    ) -> Result<(), Error> {
        let rights = call.caller.line.rights();
        match request {
            WorkRequest::Info if may_see(&rights, &desk.name, &desk.peer) => {
                call.reply(Ok(Response::Queue(self.describe(desk)?)))
            }
            WorkRequest::Info => call.reply(Err(Denial::NotAWorker(desk.name.clone()))),
            _ if !rights.may_read(&desk.name) => call.reply(Err(Denial::NotAWorker(desk.name.clone()))),
            WorkRequest::Lease(LeaseOptions { max, wait, detached }) => {
                self.withdraw(desk, &call, call.id);
                let window = desk.site.settings().profile(rights.profile).window_messages;
                let most = u64::from(max).clamp(1, window.min(MAX_BATCH.count));
                let until = now + wait.min(LONGEST_WAIT);
                self.workers.push_back(Worker { call, most, until, detached, is_owed: false });
            }
            WorkRequest::Withdraw(id) => {
                self.withdraw(desk, &call, id);
                call.reply(Ok(Response::Done));
            }
            WorkRequest::Heartbeat { token, seq, lingers } => {
                self.tenures.heartbeat(now, terms(desk).lease, (token, seq), lingers, call)
            }
            WorkRequest::Settle { token, seqs, verdict, again } => {
                settle(desk, call, token, seqs, verdict, again)
            }
        }
        Ok(())
    }

    fn describe(&self, desk: &Desk) -> Result<QueueInfo, Error> {
        let outbox = desk.read(|state, name| state.outbox(name))?;
        Ok(QueueInfo {
            name: desk.name.clone(),
            terms: terms(desk),
            flow: desk.flow(),
            max_backlog: desk.peer.max_backlog(desk.site.settings().outbox_cap()),
            backlog: outbox.load[0] + outbox.load[1],
            leased: self.tenures.jobs(),
            dead: outbox.dead[0].count + outbox.dead[1].count,
            waiting_workers: self.workers.len() as u64,
        })
    }

    /// Undoes a request of `by`'s client, however far it has got.
    fn withdraw(&mut self, desk: &mut Desk, by: &Call, id: CallId) {
        let (name, request) = (&by.caller.line.name, (by.caller.line.incarnation, id));
        let is_meant = |lease: &Lease| lease.request == request && lease.worker == *name;
        let waits = |worker: &Worker| worker.request() == request && worker.call.caller.line.name == *name;
        if let Some(worker) = self.workers.iter().position(waits).and_then(|place| self.workers.remove(place))
        {
            worker.call.caller.dismiss();
        }
        self.offers.iter_mut().for_each(|offer| offer.is_withdrawn |= is_meant(&offer.lease));
        if let Some((token, lease)) = self.tenures.take(is_meant) {
            take_back(desk, token, lease, HAND_BACK);
        }
    }

    /// Ends the leases that are over, hands out what it can, and returns when to look again.
    pub(super) fn advance(
        &mut self,
        desk: &mut Desk,
        cx: &mut Context,
        now: Instant,
    ) -> Result<Option<Instant>, Error> {
        let (over, next) = self.tenures.advance(now);
        for (token, lease, verdict) in over {
            tracing::debug!(queue = %desk.name, worker = %lease.worker, token, ?verdict, "a lease has ended");
            take_back(desk, token, lease, verdict);
        }
        self.workers.retain_mut(|worker| {
            worker.is_owed = false;
            !worker.call.caller.line.has_ended()
        });
        for lane in Lane::BOTH {
            if self.workers.is_empty() || (lane == Lane::Normal && desk.flow() != Flow::Open) {
                // A read under way would keep its memory until the next worker comes.
                self.lanes[lane as usize].1.cancel();
                continue;
            }
            if self.serve(desk, cx, lane)?.is_pending() {
                self.workers.iter_mut().for_each(|worker| worker.is_owed = true);
            }
            self.lanes[lane as usize].0.set_alarm(cx);
        }
        let is_over = |worker: &Worker| !worker.is_owed && now >= worker.until;
        while let Some(worker) =
            self.workers.iter().position(is_over).and_then(|place| self.workers.remove(place))
        {
            worker.call.reply(Ok(Response::Jobs(None)));
        }
        Ok(self.workers.iter().filter(|worker| !worker.is_owed).map(|worker| worker.until).chain(next).min())
    }
}
