//! Work queues: managing them, and leasing their jobs.

mod job;
mod poll;

use std::time::Duration;

use futures_util::future::try_join_all;
pub use job::{Job, Settling};
pub use poll::{InvalidPoll, Poll};
use waypost_transport::{
    call::{CallId, DirectoryRequest, OutboxRequest, PAGE, Request, Response},
    queue::{QueueChange, WorkRequest},
};

use crate::{
    Client, Denial, Error, LeaseId, LeaseOptions, Name, QueueEdit, QueueInfo, Verdict,
    client::Shared,
    requests::{all_pages, expect},
};

fn work(queue: &Name, request: WorkRequest) -> Request {
    Request::Outbox(queue.clone(), OutboxRequest::Work(request))
}

/// Takes back a request for a lease whose caller has stopped waiting, with any jobs on their way.
struct Unanswered<'a> {
    shared: &'a Shared,
    queue: &'a Name,
    id: Option<CallId>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let mut calls = self.shared.calls.lock();
            calls.abandon(id);
            drop(calls.open(work(self.queue, WorkRequest::Withdraw(id))));
            self.shared.wake_driver();
        }
    }
}

impl Shared {
    async fn heartbeat(&self, lease: &LeaseId, lingers: bool) -> Result<Duration, Error> {
        let request = WorkRequest::Heartbeat { token: lease.token, seq: lease.job.seq, lingers };
        expect!(self.await_reply(work(&lease.job.to, request)).await?, Response::Term(term) => term)
    }
}

impl Client {
    /// Takes jobs from a queue; none if the wait passes first. Safe to cancel.
    ///
    /// The jobs of one call share a lease, so a heartbeat for one renews all. Ask only for as many
    /// as will be started soon: the others wait for this worker meanwhile.
    pub async fn lease(&self, queue: &Name, options: LeaseOptions) -> Result<Vec<Job>, Error> {
        let shared = self.shared();
        let (id, replied) = shared.calls.lock().open(work(queue, WorkRequest::Lease(options)));
        let mut unanswered = Unanswered { shared, queue, id: Some(id) };
        shared.wake_driver();
        let limit = shared.timeout.map_or(Duration::MAX, |timeout| timeout.saturating_add(options.wait));
        let reply = tokio::time::timeout(limit, shared.while_running(replied))
            .await
            .map_err(|_| Error::Unconfirmed)??;
        unanswered.id = None;
        match expect!(reply.unwrap_or(Err(Error::Closed))?, Response::Jobs(jobs) => jobs)? {
            Some(jobs) => Job::all(shared, queue, jobs, options.detached),
            None => Ok(Vec::new()),
        }
    }

    /// As [`Job::heartbeat`], for a lease that this peer took on any connection.
    pub async fn heartbeat(&self, lease: &LeaseId) -> Result<Duration, Error> {
        self.shared().in_time(self.shared().heartbeat(lease, false)).await
    }

    /// As [`Job::settle`], for a lease that this peer took on any connection.
    pub async fn settle(&self, lease: &LeaseId, verdict: Verdict) -> Result<(), Error> {
        Settling::open(self.shared(), &lease.job.to, lease.token, lease.job.seq, verdict).await
    }

    /// How a queue stands.
    pub async fn queue(&self, name: &Name) -> Result<QueueInfo, Error> {
        expect!(self.outbox(name, OutboxRequest::Work(WorkRequest::Info)).await?, Response::Queue(info) => info)
    }

    /// The queues that this peer may send to, work or inspect, by name.
    pub async fn queues(&self) -> Result<Vec<QueueInfo>, Error> {
        let names = all_pages(|after| async move {
            expect!(self.directory(DirectoryRequest::Queues(after)).await?, Response::Outboxes(page, next) => (page, next))
        });
        let unless_removed = |name| async move {
            match self.queue(&name).await {
                Err(Error::Denied(Denial::UnknownPeer(_))) => Ok(None),
                info => info.map(Some),
            }
        };
        let mut queues = Vec::new();
        for page in names.await?.chunks(PAGE) {
            queues
                .extend(try_join_all(page.iter().cloned().map(unless_removed)).await?.into_iter().flatten());
        }
        Ok(queues)
    }

    /// For operators: adds a queue. [`Client::edit_peer`] sets its cap, and pauses it.
    pub async fn add_queue(&self, name: &Name, terms: QueueEdit) -> Result<(), Error> {
        self.change_queue(name, QueueChange::Add(terms)).await
    }

    /// For operators: changes a queue's terms.
    pub async fn edit_queue(&self, name: &Name, edit: QueueEdit) -> Result<(), Error> {
        self.change_queue(name, QueueChange::Edit(edit)).await
    }

    /// For operators: removes a queue, with its jobs and dead letters.
    pub async fn remove_queue(&self, name: &Name) -> Result<(), Error> {
        self.change_queue(name, QueueChange::Remove).await
    }

    async fn change_queue(&self, name: &Name, change: QueueChange) -> Result<(), Error> {
        self.directory(DirectoryRequest::Queue(name.clone(), change)).await.map(drop)
    }
}
