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

use super::{Burst, Latency, Tally, Workload, latency, pace::Metronome};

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
#[derive(Debug, Clone, Copy, Default)]
pub struct Measurement {
    /// How many were confirmed, received and acknowledged.
    pub messages: u64,
    /// From the first send until the last send was confirmed.
    pub storing: Duration,
    /// From the first send until the last acknowledgement was confirmed.
    pub elapsed: Duration,
    /// From send to receipt. At a fixed load, from when the send was due.
    pub latency: Latency,
    /// At a fixed load, the part of that before the system was handed the message.
    pub lag: Latency,
    /// Whether the cutoff ended the run. Then `messages` counts what was received, acknowledged or
    /// not, and only `elapsed` is known besides.
    pub is_cut: bool,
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
    let start = Instant::now();
    tokio::select! {
        measured = conduct(workload, sender, recipients, start, &progress) => measured,
        () = tokio::time::sleep(workload.cutoff.unwrap_or(Duration::MAX)) => {
            let messages = progress.received.load(SeqCst);
            Ok(Measurement { messages, elapsed: start.elapsed(), is_cut: true, ..Measurement::default() })
        }
        stalled = progress.watch() => stalled,
    }
}

async fn conduct(
    workload: Workload,
    sender: impl Sender,
    recipients: Vec<impl Recipient>,
    start: Instant,
    progress: &Arc<Progress>,
) -> Result<Measurement> {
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
    let ((storing, lag), finished) =
        if workload.backlog { (stored.await?, received.await?) } else { tokio::try_join!(stored, received)? };
    let elapsed = start.elapsed();

    let (messages, received) = (progress.confirmed.load(SeqCst), progress.received.load(SeqCst));
    ensure!(messages == received, "{messages} messages were confirmed, but {received} received");
    let latency: Histogram<u64> = finished.into_iter().map(|(_, tally)| tally.latency).sum();
    Ok(Measurement { messages, storing, elapsed, latency: latency.into(), lag, is_cut: false })
}

/// Returns when, counted from `start`, the last message was confirmed, and how late bursts were.
async fn send_all(
    workload: Workload,
    mut sender: impl Sender,
    start: Instant,
    progress: Arc<Progress>,
) -> Result<(Duration, Latency)> {
    let (mut burst, mut lag) = (Burst::new(workload, start), latency::histogram());
    let mut metronome = workload.pace.map(|pace| Metronome::start(pace, start));
    let (mut unconfirmed, mut sent) = (Unconfirmed::default(), 0);
    let confirmed = |count: usize| progress.confirmed.fetch_add(count as u64 * workload.copies(), SeqCst);
    loop {
        if let Some(metronome) = &mut metronome {
            lag += metronome.until_due(sent).await.as_nanos() as u64;
        }
        burst.refill(start.elapsed());
        let count = burst.remaining();
        sent += count as u64;
        let room = if count == 0 { 0 } else { workload.in_flight.get() - count };
        confirmed(unconfirmed.reduce_to(room, &mut sender).await?);
        if count == 0 {
            return Ok((start.elapsed(), lag.into()));
        }
        progress
            .until_received(sent.saturating_sub(workload.max_unreceived() as u64) * workload.copies())
            .await;
        sender.send(&mut burst).await.context("cannot send")?;
        unconfirmed.push(count);
        if workload.pace.is_some_and(|pace| pace.gathers) {
            confirmed(unconfirmed.reduce_to(0, &mut sender).await?);
        }
    }
}

/// The sizes of the bursts that await confirmation.
#[derive(Default)]
struct Unconfirmed {
    bursts: VecDeque<usize>,
    messages: usize,
}

impl Unconfirmed {
    fn push(&mut self, count: usize) {
        self.bursts.push_back(count);
        self.messages += count;
    }

    /// Waits until at most `limit` messages are left, and returns how many were confirmed.
    async fn reduce_to(&mut self, limit: usize, sender: &mut impl Sender) -> Result<usize> {
        let before = self.messages;
        while self.messages > limit
            && let Some(oldest) = self.bursts.pop_front()
        {
            sender.confirm(oldest).await.context("a message was not stored")?;
            self.messages -= oldest;
        }
        Ok(before - self.messages)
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
    use crate::bench::{Fault, Length, Pace};

    /// A system in memory. It panics when the harness oversteps the workload's limits.
    struct Pipes {
        pipes: Vec<mpsc::Sender<Vec<u8>>>,
        workload: Workload,
        unconfirmed: usize,
        sent: usize,
        loses: Option<usize>,
        /// How long it takes to accept the first burst.
        hesitation: Duration,
    }

    impl Sender for Pipes {
        async fn send(&mut self, burst: &mut Burst) -> Result<()> {
            if self.sent == 0 {
                tokio::time::sleep(self.hesitation).await;
            }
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
            // A relay outlives its sender.
            let Some(body) = self.recv().await else { return std::future::pending().await };
            Ok(tally.record(&body)?)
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
        run_after(Duration::ZERO, workload, loses).await
    }

    async fn run_after(
        hesitation: Duration,
        workload: Workload,
        loses: Option<usize>,
    ) -> Result<Measurement> {
        let (pipes, recipients) = (0..workload.recipients.get()).map(|_| mpsc::channel(5000)).unzip();
        measure(workload, Pipes { pipes, workload, unconfirmed: 0, sent: 0, loses, hesitation }, recipients)
            .await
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
    async fn at_a_fixed_load_a_stall_counts_against_every_message_that_it_held_up() {
        let pace = Some(Pace { interval: Duration::from_millis(1), gathers: false });
        let workload = Workload { pace, ..workload(Length::Time(Duration::from_millis(100))) };
        let measured = run_after(Duration::from_millis(200), workload, None).await.unwrap();
        assert_eq!(measured.messages, 101);
        assert!(measured.latency.p50 >= Duration::from_millis(140), "{measured:?}");
    }

    #[tokio::test]
    async fn a_fixed_load_is_never_sent_early() {
        let pace = Some(Pace { interval: Duration::from_millis(1), gathers: true });
        let measured = run(Workload { pace, ..workload(Length::Count(51)) }, None).await.unwrap();
        assert!(measured.storing >= Duration::from_millis(50), "{measured:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_that_outlasts_its_cutoff_counts_what_was_received() {
        let workload = Workload { cutoff: Some(Duration::from_secs(1)), ..workload(Length::Count(30)) };
        let measured = run(workload, Some(29)).await.unwrap();
        assert_eq!((measured.is_cut, measured.messages), (true, 29));
    }

    #[tokio::test]
    async fn a_lost_message_fails_the_run() {
        let error = run(workload(Length::Count(5000)), Some(77)).await.unwrap_err();
        assert_eq!(error.downcast_ref(), Some(&Fault::Missing(77)));
    }
}
