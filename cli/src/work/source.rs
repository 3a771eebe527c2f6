//! What the loop of `waypost work` needs of wherever its jobs come from.

use std::time::Duration;

use anyhow::Result;
use waypost_client::Verdict;

/// Where jobs come from.
pub(crate) trait Source {
    type Job: Task;

    /// Up to `max` jobs; none if `wait` passes first. An error ends the worker, after a drain. A
    /// drain drops this future, so a job that is on its way should then be handed back.
    async fn take(&mut self, max: usize, wait: Duration) -> Result<Vec<Self::Job>>;
}

/// One job.
pub(crate) trait Task {
    fn facts(&self) -> Facts;

    fn body(&self) -> &[u8];

    /// Sends heartbeats, and returns only when the job is no longer this worker's.
    async fn keep_alive(&self);

    /// Reports how it ended. `stdout` is empty unless the job asks for a reply. An error is noted,
    /// and the worker goes on.
    async fn finish(self, verdict: Verdict, stdout: Vec<u8>) -> Result<()>;
}

/// What is known of a job besides its body.
pub(crate) struct Facts {
    pub(crate) id: String,
    pub(crate) from: String,
    /// The first is 1.
    pub(crate) attempt: u32,
    /// If it is a request, the largest reply.
    pub(crate) reply_limit: Option<usize>,
}
