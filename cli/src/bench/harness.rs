//! Runs a workload against any system, within the workload's limits, and times it.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use tokio::{sync::Notify, task::JoinSet};

use super::{Burst, Tally, Workload};

/// A run fails when nothing is confirmed or received for this long. It is longer than a client's
/// own timeout, whose error says more.
const STALL: Duration = Duration::from_secs(60);

/// The sending end of a system under test.
pub trait Sender: Send + 'static {
    /// Sends every message of `burst`, without waiting for confirmations.
    fn send(&mut self, burst: &mut Burst) -> impl Future<Output = Result<()>> + Send;

    /// Waits until the oldest unconfirmed burst, which had `count` messages, is stored.
    fn confirm(&mut self, count: usize) -> impl Future<Output = Result<()>> + Send;
}

/// One receiving end of a system under test.
pub trait Recipient: Send + 'static {
    /// Waits for messages, shows those at hand to `tally`, and acknowledges them now or later.
    fn receive(&mut self, tally: &mut Tally) -> impl Future<Output = Result<()>> + Send;

    /// Waits until the system has confirmed the acknowledgement of everything received.
    fn confirm_acks(&mut self) -> impl Future<Output = Result<()>> + Send;
}

/// A run in which every message arrived once and in order.
#[derive(Debug, Clone, Copy)]
pub struct Measurement {
    /// How many were confirmed, received and acknowledged.
    pub messages: u64,
    /// From the first send until the last send was confirmed.
    pub storing: Duration,
    /// From the first send until the last acknowledgement was confirmed.
    pub elapsed: Duration,
    /// The median time from send to receipt.
    pub p50: Duration,
    /// Its 99th percentile.
    pub p99: Duration,
}

impl Measurement {
    /// Messages per second, over the whole run.
    pub fn rate(&self) -> f64 {
        self.messages as f64 / self.elapsed.as_secs_f64()
    }
}

#[derive(Default)]
struct Progress {
    confirmed: AtomicU64,
    received: AtomicU64,
    /// The value of `received` that the sender waits for.
    awaited: AtomicU64,
    caught_up: Notify,
}

impl Progress {
    fn add_received(&self, count: u64) {
        let before = self.received.fetch_add(count, SeqCst);
        if (before + 1..=before + count).contains(&self.awaited.load(SeqCst)) {
            self.caught_up.notify_one();
        }
    }

    async fn until_received(&self, count: u64) {
        self.awaited.store(count, SeqCst);
        while self.received.load(SeqCst) < count {
            self.caught_up.notified().await;
        }
    }

    /// Ends only with an error.
    async fn watch<T>(&self) -> Result<T> {
        let mut before = (0, 0);
        loop {
            tokio::time::sleep(STALL).await;
            let now @ (confirmed, received) = (self.confirmed.load(SeqCst), self.received.load(SeqCst));
            ensure!(
                now != before,
                "no progress for {STALL:?}, with {confirmed} messages confirmed and {received} received"
            );
            before = now;
        }
    }
}

/// Runs `workload` from `sender` to `recipients`, which are connected and have nothing waiting.
pub async fn measure(
    workload: Workload,
    sender: impl Sender,
    recipients: Vec<impl Recipient>,
) -> Result<Measurement> {
    workload.check()?;
    assert_eq!(recipients.len(), workload.recipients.get());
    let progress = Arc::new(Progress::default());
    tokio::select! {
        measured = conduct(workload, sender, recipients, &progress) => measured,
        stalled = progress.watch() => stalled,
    }
}

async fn conduct(
    workload: Workload,
    sender: impl Sender,
    recipients: Vec<impl Recipient>,
    progress: &Arc<Progress>,
) -> Result<Measurement> {
    let start = Instant::now();
    // A set, so that the task ends with the run.
    let mut sending = JoinSet::new();
    sending.spawn(send_all(workload, sender, start, progress.clone()));
    let stored = async { sending.join_next().await.expect("it was just spawned")? };
    let received = async {
        let mut receiving = JoinSet::new();
        for (index, recipient) in recipients.into_iter().enumerate() {
            receiving.spawn(receive_all(recipient, Tally::new(&workload, index, start), progress.clone()));
        }
        // Each recipient is kept, so that no disconnection takes time from the others.
        let mut finished = Vec::new();
        while let Some(joined) = receiving.join_next().await {
            finished.push(joined??);
        }
        anyhow::Ok(finished)
    };
    let (storing, finished) =
        if workload.backlog { (stored.await?, received.await?) } else { tokio::try_join!(stored, received)? };
    let elapsed = start.elapsed();

    let (messages, received) = (progress.confirmed.load(SeqCst), progress.received.load(SeqCst));
    ensure!(messages == received, "{messages} messages were confirmed, but {received} received");
    let latency: Histogram<u64> = finished.into_iter().map(|(_, tally)| tally.latency).sum();
    let quantile = |quantile| Duration::from_nanos(latency.value_at_quantile(quantile));
    Ok(Measurement { messages, storing, elapsed, p50: quantile(0.5), p99: quantile(0.99) })
}

/// Returns when, counted from `start`, the last message was confirmed.
async fn send_all(
    workload: Workload,
    mut sender: impl Sender,
    start: Instant,
    progress: Arc<Progress>,
) -> Result<Duration> {
    let mut burst = Burst::new(workload, start);
    let mut unconfirmed = VecDeque::new();
    let mut sent = 0;
    loop {
        burst.refill(start.elapsed());
        let count = burst.remaining();
        sent += count as u64;
        let room = if count == 0 { 0 } else { workload.in_flight.get() - count };
        while unconfirmed.iter().sum::<usize>() > room
            && let Some(oldest) = unconfirmed.pop_front()
        {
            sender.confirm(oldest).await.context("a message was not stored")?;
            progress.confirmed.fetch_add(oldest as u64 * workload.copies(), SeqCst);
        }
        if count == 0 {
            return Ok(start.elapsed());
        }
        progress
            .until_received(sent.saturating_sub(workload.max_unreceived() as u64) * workload.copies())
            .await;
        sender.send(&mut burst).await.context("cannot send")?;
        unconfirmed.push_back(count);
    }
}

async fn receive_all<R: Recipient>(
    mut recipient: R,
    mut tally: Tally,
    progress: Arc<Progress>,
) -> Result<(R, Tally)> {
    while !tally.complete {
        let before = tally.count;
        recipient.receive(&mut tally).await.context("a recipient failed")?;
        progress.add_received(tally.count - before);
    }
    recipient.confirm_acks().await.context("acknowledgements were not confirmed")?;
    Ok((recipient, tally))
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use tokio::sync::mpsc;

    use super::*;
    use crate::bench::{Fault, Length};

    /// A system in memory. It panics when the harness oversteps the workload's limits.
    struct Pipes {
        pipes: Vec<mpsc::Sender<Vec<u8>>>,
        workload: Workload,
        unconfirmed: usize,
        sent: usize,
        loses: Option<usize>,
    }

    impl Sender for Pipes {
        async fn send(&mut self, burst: &mut Burst) -> Result<()> {
            self.unconfirmed += burst.remaining();
            while let Some((to, body)) = burst.next_message() {
                if self.loses != Some(self.sent) {
                    self.pipes[to].try_send(body.to_vec())?;
                }
                self.sent += 1;
            }
            let unreceived: usize = self.pipes.iter().map(|pipe| pipe.max_capacity() - pipe.capacity()).sum();
            assert!(self.unconfirmed <= self.workload.in_flight.get());
            assert!(unreceived <= self.workload.max_unreceived());
            assert!(!self.workload.backlog || unreceived == self.sent);
            Ok(())
        }

        async fn confirm(&mut self, count: usize) -> Result<()> {
            self.unconfirmed -= count;
            tokio::task::coop::consume_budget().await;
            Ok(())
        }
    }

    impl Recipient for mpsc::Receiver<Vec<u8>> {
        async fn receive(&mut self, tally: &mut Tally) -> Result<()> {
            Ok(tally.record(&self.recv().await.context("the pipe ended")?)?)
        }

        async fn confirm_acks(&mut self) -> Result<()> {
            Ok(())
        }
    }

    fn workload(length: Length) -> Workload {
        let [recipients, in_flight] = [3, 50].map(|count| NonZeroUsize::new(count).unwrap());
        Workload { recipients, in_flight, ..Workload::new(16, length) }
    }

    async fn run(workload: Workload, loses: Option<usize>) -> Result<Measurement> {
        let (pipes, recipients) = (0..workload.recipients.get()).map(|_| mpsc::channel(5000)).unzip();
        measure(workload, Pipes { pipes, workload, unconfirmed: 0, sent: 0, loses }, recipients).await
    }

    #[tokio::test]
    async fn a_run_sends_its_count_within_its_limits() {
        for backlog in [false, true] {
            let workload = Workload { backlog, ..workload(Length::Count(5000)) };
            assert_eq!(run(workload, None).await.unwrap().messages, 5000);
        }
    }

    #[tokio::test]
    async fn a_timed_run_ends_with_a_message_to_each_recipient() {
        assert_eq!(run(workload(Length::Time(Duration::ZERO)), None).await.unwrap().messages, 3);
    }

    #[tokio::test]
    async fn a_lost_message_fails_the_run() {
        let error = run(workload(Length::Count(5000)), Some(77)).await.unwrap_err();
        assert_eq!(error.downcast_ref(), Some(&Fault::Missing(77)));
    }
}
