//! Jobs from a queue.

use std::time::Duration;

use anyhow::Result;
use waypost_client::{Client, Error, Job, LeaseOptions, Name, Verdict};

use super::{
    reply,
    source::{Facts, Source, Task},
};

pub(super) struct Queue<'a> {
    pub(super) client: &'a Client,
    pub(super) name: Name,
}

pub(super) struct Leased<'a>(&'a Client, Job);

impl<'a> Source for Queue<'a> {
    type Job = Leased<'a>;

    async fn take(&mut self, max: usize, wait: Duration) -> Result<Vec<Leased<'a>>> {
        match self.client.lease(&self.name, LeaseOptions { max: max as u32, wait, detached: false }).await {
            // The client keeps dialling.
            Err(Error::Unconfirmed) => Ok(Vec::new()),
            jobs => Ok(jobs?.into_iter().map(|job| Leased(self.client, job)).collect()),
        }
    }
}

impl Task for Leased<'_> {
    fn facts(&self) -> Facts {
        let Self(client, job) = self;
        let reply_limit = reply::limit(client, &job.headers());
        Facts { id: job.id().to_string(), from: job.from().to_string(), attempt: job.attempt(), reply_limit }
    }

    fn body(&self) -> &[u8] {
        self.1.body()
    }

    async fn keep_alive(&self) {
        self.1.keep_alive().await;
    }

    async fn finish(self, verdict: Verdict, stdout: Vec<u8>) -> Result<()> {
        let Self(client, job) = self;
        let (headers, is_last) = (job.headers(), job.is_last_attempt());
        let verdict = reply::answer(client, &headers, verdict, &stdout).await;
        job.settle(verdict.clone()).await?;
        match verdict {
            Verdict::Reject { why } => reply::give_up(client, &headers, &why).await,
            Verdict::Fail { why, .. } if is_last => reply::give_up(client, &headers, &why).await,
            _ => {}
        }
        Ok(())
    }
}
