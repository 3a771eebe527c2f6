//! The loop of `waypost work`: poll, run, report; drain on a signal, and abort on a second.

use std::{ffi::OsString, future::pending, time::Duration};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use tokio::{
    sync::{Semaphore, SemaphorePermit, SetOnce, mpsc},
    time::sleep,
};
use waypost_client::{Poll, Verdict};

use super::{
    process::Process,
    source::{Source, Task},
};
use crate::{signals::Signals, terminal::note};

/// How long after an abort the relay has to confirm that it has the jobs back.
const LAST_WORD: Duration = Duration::from_secs(10);
const HAND_BACK: Verdict = Verdict::HandBack { delay: Duration::ZERO };

/// What to run, and how.
pub(crate) struct Plan {
    /// Never empty.
    pub(super) command: Vec<OsString>,
    pub(super) concurrency: usize,
    pub(super) poll: Poll,
    pub(super) job_timeout: Option<Duration>,
    pub(super) throttle: Duration,
}

struct Supervisor<'a> {
    plan: &'a Plan,
    slots: Semaphore,
    draining: SetOnce<()>,
    aborting: SetOnce<()>,
    /// The first error, which drains the worker too.
    failure: SetOnce<anyhow::Error>,
}

/// Works until a signal or an error, and then until the jobs in hand have ended.
pub(crate) async fn supervise(source: impl Source, plan: &Plan, signals: &mut Signals) -> Result<()> {
    let (draining, aborting, failure) = Default::default();
    let supervisor =
        Supervisor { plan, slots: Semaphore::new(plan.concurrency), draining, aborting, failure };
    let (taken, mut jobs) = mpsc::channel(plan.concurrency);
    let feed = async {
        tokio::select! {
            biased;
            _ = supervisor.draining.wait() => {}
            Err(error) = supervisor.feed(source, taken) => supervisor.fail(error),
        }
    };
    let work =
        stream::poll_fn(move |cx| jobs.poll_recv(cx)).for_each_concurrent(None, async |(job, _slot)| {
            supervisor.attend(job).await;
        });
    tokio::select! {
        biased;
        () = supervisor.heed(signals) => anyhow::bail!("the relay did not confirm that it has the jobs back"),
        _ = async { tokio::join!(feed, work) } => {}
    }
    supervisor.failure.into_inner().map_or(Ok(()), Err)
}

impl Supervisor<'_> {
    fn fail(&self, error: anyhow::Error) {
        self.failure.set(error).ok();
        self.draining.set(()).ok();
    }

    /// Returns when an abort has taken too long.
    async fn heed(&self, signals: &mut Signals) {
        signals.unless_stopped(pending::<()>()).await;
        self.draining.set(()).ok();
        note("draining: the jobs in hand will finish; a second signal aborts them");
        signals.unless_stopped(pending::<()>()).await;
        self.aborting.set(()).ok();
        signals.unless_stopped(sleep(LAST_WORD)).await;
    }

    /// Asks only for as many jobs as can start at once.
    async fn feed<'a, S: Source>(
        &'a self,
        mut source: S,
        taken: mpsc::Sender<(S::Job, SemaphorePermit<'a>)>,
    ) -> Result<()> {
        loop {
            let mut slots = vec![self.slots.acquire().await?];
            slots.extend(std::iter::from_fn(|| self.slots.try_acquire().ok()));
            let jobs = source.take(slots.len(), self.plan.poll.wait()).await?;
            let rest = self.plan.poll.rest_after(jobs.len());
            for job in jobs.into_iter().zip(slots) {
                taken.send(job).await.ok();
            }
            if !rest.is_zero() {
                sleep(rest).await;
            }
        }
    }

    async fn attend(&self, job: impl Task) {
        let id = job.facts().id;
        let (verdict, stdout) = self.run(&job).await;
        match &verdict {
            Verdict::Complete => {}
            Verdict::Fail { why, .. } => note(format_args!("{id} failed: {why}")),
            Verdict::Reject { why } => note(format_args!("{id} was rejected: {why}")),
            Verdict::HandBack { .. } => note(format_args!("{id} is handed back")),
        }
        if let Err(error) = job.finish(verdict, stdout).await {
            note(format_args!("{id}: {error:#}"));
        }
    }

    async fn run(&self, job: &impl Task) -> (Verdict, Vec<u8>) {
        let started =
            (!self.draining.initialized()).then(|| Process::start(&self.plan.command, &job.facts()));
        // A command that cannot start is not the job's fault, and would fail every other too.
        let Some(mut process) = started.and_then(|started| started.map_err(|error| self.fail(error)).ok())
        else {
            return (HAND_BACK, Vec::new());
        };
        let verdict = tokio::select! {
            biased;
            ended = process.run(job.body(), self.plan.throttle) => return ended,
            _ = self.aborting.wait() => HAND_BACK,
            () = job.keep_alive() => {
                process.stop().await;
                return (Verdict::fail("its lease was lost"), Vec::new());
            }
            () = sleep(self.plan.job_timeout.unwrap_or(Duration::MAX)) => Verdict::fail("it ran past --job-timeout"),
        };
        // Nobody else may get the job while its command is still stopping.
        let keep_alive = async {
            job.keep_alive().await;
            pending().await
        };
        tokio::select! {
            () = process.stop() => {}
            () = keep_alive => {}
        }
        (verdict, Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::work::source::Facts;

    /// Brings so many jobs at each poll, and notes when it was asked.
    struct Script<'a>(std::slice::Iter<'a, usize>, &'a mut Vec<Instant>);

    impl Source for Script<'_> {
        type Job = ();

        async fn take(&mut self, _: usize, _: Duration) -> Result<Vec<()>> {
            self.1.push(Instant::now());
            Ok(vec![(); *self.0.next().ok_or(anyhow::anyhow!("the script has ended"))?])
        }
    }

    impl Task for () {
        fn facts(&self) -> Facts {
            unreachable!("no job is run")
        }

        fn body(&self) -> &[u8] {
            &[]
        }

        async fn keep_alive(&self) {}

        async fn finish(self, _: Verdict, _: Vec<u8>) -> Result<()> {
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn it_sleeps_after_an_empty_poll_and_polls_at_once_after_a_lease() {
        let poll = Poll::parse(Some("0s"), Some("7s")).unwrap();
        let plan =
            Plan { command: Vec::new(), concurrency: 9, poll, job_timeout: None, throttle: Duration::ZERO };
        let (draining, aborting, failure) = Default::default();
        let supervisor = Supervisor { plan: &plan, slots: Semaphore::new(9), draining, aborting, failure };
        let ((taken, _jobs), mut asked) = (mpsc::channel(9), Vec::new());
        supervisor.feed(Script([0, 1, 2, 0].iter(), &mut asked), taken).await.unwrap_err();
        assert_eq!(
            asked.iter().map(|time| (*time - asked[0]).as_secs()).collect::<Vec<_>>(),
            [0, 7, 7, 7, 14]
        );
    }
}
