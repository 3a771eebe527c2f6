//! Workers that compete for the jobs of one queue. To the harness they are one recipient.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::{sync::mpsc, task::JoinSet, time::sleep};

use super::{Recipient, Tally};

/// How a queue is worked.
#[derive(Debug, Clone, Copy)]
pub struct Crew {
    /// How many workers there are, each with its own connection.
    pub workers: usize,
    /// The most jobs that one has in hand.
    pub batch: usize,
}

/// One worker of a system under test.
pub trait Worker: Send + 'static {
    /// Waits for jobs, appends their bodies to `bodies`, and completes them by the next call at the latest.
    fn work(&mut self, bodies: &mut Vec<u8>) -> impl Future<Output = Result<()>> + Send;

    /// Asks the system how many jobs it has handed out and not seen completed.
    fn outstanding(&mut self) -> impl Future<Output = Result<u64>> + Send;
}

/// A crew at work.
pub struct Shift<W> {
    workers: JoinSet<Result<()>>,
    done: mpsc::Receiver<Vec<u8>>,
    /// Takes no jobs.
    foreman: W,
    size: usize,
}

impl<W: Worker> Shift<W> {
    /// Starts the crew on jobs of `size` bytes.
    pub async fn start(crew: Crew, size: usize, mut hire: impl AsyncFnMut() -> Result<W>) -> Result<Self> {
        let (mut workers, (report, done)) = (JoinSet::new(), mpsc::channel(crew.workers));
        for _ in 0..crew.workers {
            let (mut worker, report) = (hire().await?, report.clone());
            workers.spawn(async move {
                loop {
                    let mut bodies = Vec::new();
                    worker.work(&mut bodies).await?;
                    report.send(bodies).await?;
                }
            });
        }
        Ok(Self { workers, done, foreman: hire().await?, size })
    }
}

impl<W: Worker> Recipient for Shift<W> {
    async fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        tokio::select! {
            biased;
            Some(ended) = self.workers.join_next() => ended?,
            Some(bodies) = self.done.recv() => Ok(bodies.chunks(self.size).try_for_each(|body| tally.record(body))?),
            else => bail!("no worker is left"),
        }
    }

    async fn confirm_acks(&mut self) -> Result<()> {
        while self.foreman.outstanding().await? > 0 {
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }
}
