//! The stall clock.

use tokio::time::Instant;

/// Tells since when output has been pending without progress. It does not run while nothing is
/// pending, and queueing more does not reset it.
#[derive(Debug, Default)]
pub struct Stall {
    pending: usize,
    since: Option<Instant>,
    progressed: Option<Instant>,
}

impl Stall {
    /// `bytes` more await the peer.
    pub fn queued(&mut self, now: Instant, bytes: usize) {
        self.pending += bytes;
        self.since.get_or_insert(now);
    }

    /// The peer reported `bytes` received.
    pub fn received(&mut self, now: Instant, bytes: usize) {
        self.pending -= bytes;
        self.since = (self.pending > 0).then_some(now);
        self.progressed = Some(now);
    }

    /// When the wait for the peer began, if there is one.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.since
    }

    /// When the peer last reported bytes received.
    pub fn progressed(&self) -> Option<Instant> {
        self.progressed
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_clock_runs_only_while_output_is_pending_and_only_progress_resets_it() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut stall = Stall::default();
        assert_eq!(stall.waiting_since(), None);
        stall.queued(at(100), 10);
        stall.queued(at(105), 10);
        assert_eq!(stall.waiting_since(), Some(at(100)));
        stall.received(at(110), 1);
        assert_eq!(stall.waiting_since(), Some(at(110)));
        stall.received(at(111), 19);
        assert_eq!(stall.waiting_since(), None);
    }
}
