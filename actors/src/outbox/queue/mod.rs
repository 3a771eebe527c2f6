//! A queue's delivery: each job to one worker, under a lease that is committed before the job goes out.
//!
//! Workers are served in the order they asked. A request takes all the jobs that it has room for
//! under one lease, and the shard puts all leases and verdicts of a moment in one entry.

pub(crate) mod admin;
mod stock;
mod tenure;

use std::{
    collections::VecDeque,
    task::{Context, Poll},
    time::Duration,
};

use stock::Stock;
use tenure::Tenures;
use tokio::time::Instant;
use waypost_storage::{
    Error,
    state::{Lease, OutboxCommand, Peer, Ruling, Standing},
};
use waypost_transport::{
    Lane, Load, Name, Seqs, Timestamp,
    budget::{Budget, Permit},
    call::{CallId, Denial, Receipt, Response},
    dead::Reason,
    frame::{Incarnation, MAX_BATCH},
    peer::Flow,
    queue::{Jobs, LeaseOptions, QueueInfo, Terms, WorkRequest},
    verdict::Verdict,
};

use super::{Sequel, call::Call, delivery::STEP, desk::Desk, fetch::Fetch, walk::Walk};
use crate::{line::Caller, rights::Rights};

/// A longer wait is cut to this, and its worker asks again.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// So many leases that the relay ended are remembered, for workers that come back with a verdict.
const MOST_FORFEITS: usize = 4096;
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

/// A lease that is proposed.
struct Offer {
    worker: Worker,
    lease: Lease,
    jobs: Jobs,
    is_withdrawn: bool,
}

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

pub(super) struct Queue {
    lanes: [(Walk, Fetch); 2],
    workers: VecDeque<Worker>,
    /// In the order that they will be applied.
    offers: VecDeque<Offer>,
    tenures: Tenures,
    /// The jobs that the relay took back, by token, oldest first.
    forfeits: VecDeque<(u64, Seqs)>,
    /// For the commands that nobody asked for. There is one for each lease at most.
    chores: Budget,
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
        Ok(Self {
            lanes,
            workers,
            offers,
            tenures,
            forfeits,
            chores: Budget::new(Load::UNLIMITED),
            handed_out: 0,
        })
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
                let completes = verdict == Verdict::Complete;
                let command =
                    end_lease(desk, token, &call.caller.line.name, seqs.clone(), verdict.abridged());
                call.submit(desk, command, |caller, id| {
                    Sequel::Settled(Settlement {
                        token,
                        asked: Some(Asked { caller, id, seqs, completes, again }),
                    })
                });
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
            self.end(desk, token, lease, HAND_BACK);
        }
    }

    fn chore(&self, desk: &mut Desk, command: OutboxCommand, sequel: Sequel) {
        desk.submit(command, None, sequel, self.chores.try_take(Load::one(0)).expect("it has no limit"));
    }

    fn end(&self, desk: &mut Desk, token: u64, lease: Lease, verdict: Verdict) {
        let command = end_lease(desk, token, &lease.worker, lease.seqs, verdict);
        self.chore(desk, command, Sequel::Settled(Settlement { token, asked: None }));
    }

    /// The oldest offer is applied. `memory` covers its jobs.
    pub(super) fn leased(&mut self, desk: &mut Desk, now: Instant, token: Option<u64>, memory: Permit) {
        let Offer { worker, lease, jobs, is_withdrawn } =
            self.offers.pop_front().expect("a lease was offered");
        let is_wanted = !is_withdrawn && !worker.call.caller.line.has_ended();
        match token {
            Some(token) if is_wanted => {
                self.handed_out += lease.seqs.count();
                for run in &jobs.runs {
                    let count = run.seqs.end - run.seqs.start;
                    desk.site.observer().meters.delivered(count, run.sent_at, run.failures.is_some());
                }
                self.tenures.begin(token, lease, now + jobs.terms.lease, Some(&worker.call.caller.line));
                return worker.call.reply_with_bodies(Response::Jobs(Some(Jobs { token, ..jobs })), memory);
            }
            Some(token) => self.end(desk, token, lease, HAND_BACK),
            // One of its jobs has ended meanwhile.
            None => self.put_back(&lease.seqs),
        }
        if is_wanted { self.workers.push_front(worker) } else { worker.call.caller.dismiss() }
    }

    /// A verdict is applied: it took `released` from their lease, and `ended` of those from the queue.
    pub(super) fn lease_ended(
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
            self.end(desk, token, lease, verdict);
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

    /// How many more jobs may be leased.
    fn room(&self, terms: Terms) -> u64 {
        let offered: u64 = self.offers.iter().map(|offer| offer.lease.seqs.count()).sum();
        u64::from(terms.max_leased).saturating_sub(self.tenures.jobs() + offered)
    }

    /// Hands out one lane's jobs. It is pending if it will find more without anyone's doing.
    fn serve(&mut self, desk: &mut Desk, cx: &mut Context, lane: Lane) -> Result<Poll<()>, Error> {
        let now = Timestamp::now();
        self.lanes[lane as usize].0.catch_up(now);
        let Poll::Ready(read) = self.lanes[lane as usize].1.poll(cx)? else { return Ok(Poll::Pending) };
        while self.lanes[lane as usize].0.has_more {
            let wanted: u64 =
                self.workers.iter().filter(|worker| !worker.is_owed).map(|worker| worker.most).sum();
            let room = wanted.min(self.room(terms(desk)));
            if room == 0 {
                break;
            }
            let (walk, fetch) = &mut self.lanes[lane as usize];
            let found = walk.look_ahead(desk, now, room, STEP)?;
            if found.is_empty() && walk.has_more {
                cx.waker().wake_by_ref();
                return Ok(Poll::Pending);
            }
            let Poll::Ready(records) = fetch.records(desk, cx, &read, found.iter().map(|next| &next.slice))
            else {
                walk.has_more = true;
                return Ok(Poll::Pending);
            };
            let mut stock = Stock::default();
            for (waiting, records) in found.into_iter().zip(records) {
                match records {
                    Ok(records) => stock.push(waiting, records),
                    Err(unreadable) => {
                        let seqs = waiting.slice.seqs;
                        tracing::error!(outbox = %desk.name, first = seqs.start, last = seqs.end - 1, "{unreadable}");
                        self.lanes[lane as usize].0.pass(seqs.clone());
                        self.chore(
                            desk,
                            OutboxCommand::Withdraw(seqs.into(), Reason::Damaged, now),
                            Sequel::Nothing,
                        );
                    }
                }
            }
            self.share_out(desk, cx, lane, &mut stock, room);
            self.lanes[lane as usize].0.has_more |= !stock.is_empty();
        }
        Ok(Poll::Ready(()))
    }

    /// Offers `room` jobs of the stock at most. Each worker that it reaches is served or marked as owed.
    fn share_out(&mut self, desk: &mut Desk, cx: &mut Context, lane: Lane, stock: &mut Stock, mut room: u64) {
        while room > 0
            && !stock.is_empty()
            && let Some(place) = self.workers.iter().position(|worker| !worker.is_owed)
        {
            let worker = &mut self.workers[place];
            let parts = stock.measure(worker.most.min(room));
            let load = parts.iter().fold(Load::ZERO, |load, part| load + *part);
            // Control jobs too: a reply with bodies takes the data stream.
            let outbound = &worker.call.caller.line.outbound[Lane::Normal as usize];
            let Poll::Ready(memory) = outbound.poll_take(Load::new(1, load.bytes), cx.waker()) else {
                worker.is_owed = true;
                continue;
            };
            let worker = self.workers.remove(place).expect("just found");
            let line = &worker.call.caller.line;
            if !line.rights().may_read(&desk.name) {
                worker.call.reply(Err(Denial::NotAWorker(desk.name.clone())));
                continue;
            }
            let (runs, payload) = stock.take(desk, &parts);
            runs.iter().for_each(|run| self.lanes[lane as usize].0.pass(run.seqs.clone()));
            let seqs = runs.iter().map(|run| run.seqs.clone()).collect();
            let lease = Lease {
                worker: line.name.clone(),
                request: worker.request(),
                detached: worker.detached,
                seqs,
            };
            desk.submit(OutboxCommand::Lease(lane, lease.clone()), None, Sequel::Leased, memory);
            let jobs = Jobs { token: 0, terms: terms(desk), lane, runs, payload };
            self.offers.push_back(Offer { worker, lease, jobs, is_withdrawn: false });
            room -= load.count;
        }
    }
}

fn end_lease(desk: &Desk, token: u64, worker: &Name, seqs: Seqs, verdict: Verdict) -> OutboxCommand {
    let ruling = Ruling { seqs, verdict, mark: token, retry: terms(desk).retry, at: Timestamp::now() };
    OutboxCommand::EndLease(worker.clone(), ruling)
}
