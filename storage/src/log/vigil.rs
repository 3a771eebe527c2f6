//! Keeps the writer awake between commits that follow each other closely. Waking a thread, on a core
//! that has gone to sleep, takes a third as long as a sync on a fast disk.

use std::{
    thread,
    time::{Duration, Instant},
};

const LONGEST: Duration = Duration::from_micros(200);

/// It is timed by the real clock, since it is about threads.
#[derive(Default)]
pub(super) struct Vigil {
    idle_since: Option<Instant>,
    /// Whether the last pause was short enough to have been waited out.
    pays: bool,
}

impl Vigil {
    /// Work has come.
    pub(super) fn end(&mut self) {
        self.pays = self.idle_since.take().is_some_and(|since| since.elapsed() < LONGEST);
    }

    /// Work has run out. Returns when there is more, or none is likely soon.
    pub(super) fn keep(&mut self, has_work: impl Fn() -> bool) {
        let since = *self.idle_since.insert(Instant::now());
        while self.pays && !has_work() && since.elapsed() < LONGEST {
            thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_not_kept_at_first_or_after_a_long_pause_and_always_ends() {
        let mut vigil = Vigil::default();
        for _ in 0..2 {
            vigil.end();
            vigil.keep(|| panic!("it looked for work"));
            thread::sleep(LONGEST);
        }
        vigil.pays = true;
        let start = Instant::now();
        vigil.keep(|| false);
        assert!(start.elapsed() >= LONGEST);
    }
}
