//! From jobs that are due to leases: shared out among the workers, committed, and only then sent.

use std::task::{Context, Poll};

use tokio::time::Instant;
use waypost_storage::{
    Error,
    state::{Lease, OutboxCommand},
};
use waypost_transport::{
    Lane, Load, Timestamp,
    budget::Permit,
    call::{Denial, Response},
    dead::Reason,
    queue::{Jobs, Terms},
};

use super::{HAND_BACK, Queue, Worker, settlement::take_back, stock::Stock, terms};
use crate::outbox::{Sequel, delivery::STEP, desk::Desk};

/// A lease that is proposed.
pub(super) struct Offer {
    worker: Worker,
    pub(super) lease: Lease,
    jobs: Jobs,
    pub(super) is_withdrawn: bool,
}

impl Queue {
    /// How many more jobs may be leased.
    fn room(&self, terms: Terms) -> u64 {
        let offered: u64 = self.offers.iter().map(|offer| offer.lease.seqs.count()).sum();
        u64::from(terms.max_leased).saturating_sub(self.tenures.jobs() + offered)
    }

    /// Hands out one lane's jobs. It is pending if it will find more without anyone's doing.
    pub(super) fn serve(&mut self, desk: &mut Desk, cx: &mut Context, lane: Lane) -> Result<Poll<()>, Error> {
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
                        desk.submit_own(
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

    /// The oldest offer is applied. `memory` covers its jobs.
    pub(in crate::outbox) fn leased(
        &mut self,
        desk: &mut Desk,
        now: Instant,
        token: Option<u64>,
        memory: Permit,
    ) {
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
            Some(token) => take_back(desk, token, lease, HAND_BACK),
            // One of its jobs has ended meanwhile.
            None => self.put_back(&lease.seqs),
        }
        if is_wanted { self.workers.push_front(worker) } else { worker.call.caller.dismiss() }
    }
}
