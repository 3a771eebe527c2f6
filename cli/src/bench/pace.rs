//! A fixed offered load: each message has its time, whatever became of those before it.

use std::{
    num::NonZeroU64,
    thread,
    time::{Duration, Instant},
};

use rustix::thread::set_current_timer_slack;
use tokio::sync::watch;

/// When messages are sent.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    /// From one message to the next. Not zero.
    pub interval: Duration,
    /// Whether what falls due waits for the last burst's confirmation, and then goes as one. That
    /// suits a system that syncs once for each burst.
    pub gathers: bool,
}

impl Pace {
    /// When message `number` is due, counted from the start.
    pub(super) fn time_of(self, number: u64) -> Duration {
        Duration::from_nanos(self.interval.as_nanos() as u64 * number)
    }

    /// How many messages are due when `elapsed` has passed.
    pub(super) fn due_by(self, elapsed: Duration) -> u64 {
        (elapsed.as_nanos() / self.interval.as_nanos()) as u64 + 1
    }
}

/// Keeps time on a thread, since tokio's timers round up to a millisecond. A spinning wait would be
/// finer still, but take a core from the system under test.
pub(super) struct Metronome {
    pace: Pace,
    start: Instant,
    ticks: watch::Receiver<()>,
}

impl Metronome {
    pub(super) fn start(pace: Pace, start: Instant) -> Self {
        let (tick, ticks) = watch::channel(());
        thread::spawn(move || {
            // By default the kernel may end a sleep 50 µs late.
            set_current_timer_slack(Some(NonZeroU64::MIN)).expect("any thread may set its own");
            while tick.send(()).is_ok() {
                let now = start.elapsed();
                thread::sleep(pace.time_of(pace.due_by(now)) - now);
            }
        });
        Self { pace, start, ticks }
    }

    /// Waits until message `number` is due, and returns how long ago that was.
    pub(super) async fn until_due(&mut self, number: u64) -> Duration {
        loop {
            match self.start.elapsed().checked_sub(self.pace.time_of(number)) {
                Some(lag) => return lag,
                None => self.ticks.changed().await.expect("the thread runs while this is here"),
            }
        }
    }
}
