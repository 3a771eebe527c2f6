//! A job as its worker sees it.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{self, BoxFuture},
};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};
use waypost_transport::{
    call::{CallId, OutboxRequest, Request, Response},
    message::{self, Record},
    queue::{JobRun, Jobs, WorkRequest},
};

use super::work;
use crate::{
    Denial, Error, Headers, Lane, LeaseId, MessageId, Name, Seq, Timestamp, Verdict, client::Shared,
    requests::expect,
};

/// What the jobs of one lease share.
struct Leased {
    shared: Arc<Shared>,
    queue: Name,
    jobs: Jobs,
    /// The latest request to complete some. More join it until it is sent.
    completing: Mutex<Option<Settling>>,
}

/// A leased job. It stays in its queue until it is settled; dropping it is a failed attempt,
/// unless its lease is detached.
pub struct Job {
    leased: Arc<Leased>,
    run: usize,
    seq: Seq,
    record: Record,
    fails_on_drop: bool,
}

/// A verdict on its way. Await it to learn that the relay has it on disk, or that the lease was
/// lost ([`Denial::LeaseLost`]). Dropping it does not take the verdict back.
#[derive(Clone)]
pub struct Settling {
    shared: Arc<Shared>,
    call: CallId,
    reply: future::Shared<oneshot::Receiver<Result<Response, Error>>>,
    seq: Seq,
}

impl Settling {
    pub(super) fn open(shared: &Arc<Shared>, queue: &Name, token: u64, seq: Seq, verdict: Verdict) -> Self {
        let (seqs, verdict) = ((seq..seq.saturating_add(1)).into(), verdict.abridged());
        let request = work(queue, WorkRequest::Settle { token, seqs, verdict, again: false });
        let (call, reply) = shared.calls.lock().open(request);
        shared.wake_driver();
        Self { shared: shared.clone(), call, reply: reply.shared(), seq }
    }

    /// Has the same verdict cover another job, unless it has been sent.
    fn join(&self, seq: Seq) -> Option<Self> {
        let mut calls = self.shared.calls.lock();
        let Request::Outbox(_, OutboxRequest::Work(WorkRequest::Settle { seqs, again: false, .. })) =
            calls.unsent(self.call)?
        else {
            return None;
        };
        seqs.insert(seq..seq + 1);
        Some(Self { seq, ..self.clone() })
    }
}

impl IntoFuture for Settling {
    type Output = Result<(), Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { shared, reply, seq, .. } = self;
        Box::pin(async move {
            let reply = shared.in_time(shared.while_running(reply)).await?.unwrap_or(Err(Error::Closed))?;
            let lost = expect!(reply, Response::Lost(lost) => lost)?;
            if lost.contains(&seq) { Err(Denial::LeaseLost.into()) } else { Ok(()) }
        })
    }
}

impl Job {
    pub(super) fn all(
        shared: &Arc<Shared>,
        queue: &Name,
        jobs: Jobs,
        detached: bool,
    ) -> Result<Vec<Self>, Error> {
        let count = jobs.runs.iter().map(|run| run.seqs.end.saturating_sub(run.seqs.start) as u32).sum();
        message::check(&jobs.payload, count).map_err(|malformed| Error::Link(malformed.to_string()))?;
        let leased = Arc::new(Leased {
            shared: shared.clone(),
            queue: queue.clone(),
            jobs,
            completing: Mutex::default(),
        });
        let places = leased
            .jobs
            .runs
            .iter()
            .enumerate()
            .flat_map(|(run, jobs)| jobs.seqs.clone().map(move |seq| (run, seq)));
        let job = |((run, seq), record)| Self {
            leased: leased.clone(),
            run,
            seq,
            record,
            fails_on_drop: !detached,
        };
        Ok(places.zip(message::records(&leased.jobs.payload)).map(job).collect())
    }

    fn run(&self) -> &JobRun {
        &self.leased.jobs.runs[self.run]
    }

    /// Its id, the same on every attempt.
    pub fn id(&self) -> MessageId {
        MessageId { to: self.leased.queue.clone(), seq: self.seq }
    }

    /// This worker's lease on it.
    pub fn lease(&self) -> LeaseId {
        LeaseId { job: self.id(), token: self.leased.jobs.token }
    }

    /// How long the lease lasts without a heartbeat.
    pub fn term(&self) -> Duration {
        self.leased.jobs.terms.lease
    }

    /// The sender, as its certificate named it.
    pub fn from(&self) -> &Name {
        &self.run().from
    }

    /// The lane it came on.
    pub fn lane(&self) -> Lane {
        self.leased.jobs.lane
    }

    /// When the relay took it, by the relay's clock.
    pub fn sent_at(&self) -> Timestamp {
        self.run().sent_at
    }

    /// Which attempt this is. The first is 1.
    pub fn attempt(&self) -> u32 {
        self.run().failures.unwrap_or(0).saturating_add(1)
    }

    /// Whether one more failure makes it a dead letter.
    pub fn is_last_attempt(&self) -> bool {
        self.attempt() >= self.leased.jobs.terms.retry.attempts
    }

    /// Whether a worker may have had it before.
    pub fn redelivered(&self) -> bool {
        self.run().failures.is_some()
    }

    /// Decodes its headers.
    pub fn headers(&self) -> Headers {
        self.record.decode_headers(&self.leased.jobs.payload).expect("checked on arrival")
    }

    /// Its body.
    pub fn body(&self) -> &[u8] {
        &self.leased.jobs.payload[self.record.body.clone()]
    }

    /// Renews the lease once, and tells for how long. Fails with [`Denial::LeaseLost`] if it has run
    /// out, or the job has expired or been cancelled.
    pub async fn heartbeat(&self) -> Result<Duration, Error> {
        let shared = &self.leased.shared;
        shared.in_time(shared.heartbeat(&self.lease(), false)).await
    }

    /// Renews the lease for as long as it is awaited. It returns as soon as the lease is lost, or
    /// could not be renewed for a whole term: the work should then stop. Safe to cancel.
    pub async fn keep_alive(&self) -> Error {
        let (lease, mut deadline) = (self.lease(), Instant::now() + self.term());
        loop {
            let sent = Instant::now();
            match timeout_at(deadline, self.leased.shared.heartbeat(&lease, true)).await {
                Ok(Ok(term)) => deadline = sent + term,
                Ok(Err(error)) => return error,
                Err(_) => return Denial::LeaseLost.into(),
            }
        }
    }

    /// Takes it out of its queue. Jobs of one lease that are completed together travel together.
    pub fn complete(self) -> Settling {
        self.settle(Verdict::Complete)
    }

    /// Ends the lease on it with a verdict.
    pub fn settle(mut self, verdict: Verdict) -> Settling {
        self.fails_on_drop = false;
        if verdict != Verdict::Complete {
            return self.report(verdict);
        }
        let mut completing = self.leased.completing.lock();
        let joined = completing.as_ref().and_then(|earlier| earlier.join(self.seq));
        joined.unwrap_or_else(|| completing.insert(self.report(verdict)).clone())
    }

    fn report(&self, verdict: Verdict) -> Settling {
        let Leased { shared, queue, jobs, .. } = &*self.leased;
        Settling::open(shared, queue, jobs.token, self.seq, verdict)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.fails_on_drop {
            self.report(Verdict::fail("its worker dropped it"));
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job({} from {}, {} bytes)", self.lease(), self.from(), self.body().len())
    }
}
