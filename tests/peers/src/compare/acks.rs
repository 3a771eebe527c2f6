//! Gathers a peer's acknowledgements, as Waypost's client does by itself.

use std::time::{Duration, Instant};

/// How long Waypost's client holds an acknowledgement back.
const DELAY: Duration = Duration::from_millis(10);

/// What has been received and not yet acknowledged.
pub(crate) struct Acks<T> {
    waiting: Vec<T>,
    last_taken: Instant,
}

impl<T> Acks<T> {
    pub(crate) fn new() -> Self {
        Self { waiting: Vec::new(), last_taken: Instant::now() }
    }

    pub(crate) fn push(&mut self, id: T) {
        self.waiting.push(id);
    }

    /// Everything waiting if it is time to acknowledge, and else nothing.
    pub(crate) fn take_due(&mut self) -> Vec<T> {
        if self.last_taken.elapsed() < DELAY { Vec::new() } else { self.take() }
    }

    pub(crate) fn take(&mut self) -> Vec<T> {
        self.last_taken = Instant::now();
        std::mem::take(&mut self.waiting)
    }
}
