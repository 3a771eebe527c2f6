//! Count-and-byte permits: what bounds every mailbox, window and buffer.

use std::{
    sync::Arc,
    task::{Poll, Waker},
};

use parking_lot::Mutex;

use crate::Load;

/// In a crowded pool a holder grows only to this part of what is free. Each holder that is stuck then
/// takes a sliver of the rest; by halves, twenty of them would leave nothing.
const CROWDED_PARTS: u64 = 64;

/// A limit that [`Permit`]s are taken from. Clones share it.
///
/// The count is never exceeded. The last permit may overshoot the bytes, so that an item of any
/// size gets through; a taker who can cut its items to size asks [`Budget::room`] first.
///
/// A budget may draw on a pool. It then never holds more than the pool has left, and far less once
/// half the pool is lent, so that hundreds of stuck holders leave room for one that is not.
#[derive(Debug, Clone)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limit: Load,
    pool: Option<Budget>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    used: Load,
    /// Woken by the next release. Each task stands here once at most.
    waiting: Vec<Waker>,
}

impl State {
    fn wait(&mut self, waker: &Waker) {
        if !self.waiting.iter().any(|waiting| waiting.will_wake(waker)) {
            self.waiting.push(waker.clone());
        }
    }
}

impl Budget {
    /// A budget that stands alone, or is a pool.
    pub fn new(limit: Load) -> Self {
        Self(Arc::new(Account { limit, pool: None, state: Mutex::default() }))
    }

    /// A budget that also draws on this one.
    pub fn share(&self, limit: Load) -> Self {
        Self(Arc::new(Account { limit, pool: Some(self.clone()), state: Mutex::default() }))
    }

    /// The sum of all permits that exist.
    pub fn used(&self) -> Load {
        self.0.state.lock().used
    }

    /// What is used, and the limit.
    pub fn usage(&self) -> (Load, Load) {
        (self.used(), self.0.limit)
    }

    /// What can be taken without exceeding the limit or this budget's share of its pool.
    pub fn room(&self) -> Load {
        let used = self.used();
        let own = self.0.limit.left_after(used);
        self.0.pool.as_ref().map_or(own, |pool| own.min(pool.share_for(used, pool.used())))
    }

    /// What a holder of `held` may add while this pool has lent `lent` in all.
    fn share_for(&self, held: Load, lent: Load) -> Load {
        let (limit, free) = (self.0.limit, self.0.limit.left_after(lent));
        // One that holds nothing may take one item, which can be large.
        let share = |limit: u64, free: u64, held: u64, one_item: u64| {
            let half = free.saturating_sub(held) / 2;
            let sliver = (free / CROWDED_PARTS).saturating_sub(held);
            match held {
                _ if free > limit / 2 => half,
                0 => half.min(sliver.max(one_item)),
                _ => sliver,
            }
        };
        Load::new(
            share(limit.count, free.count, held.count, 1),
            share(limit.bytes, free.bytes, held.bytes, u64::MAX),
        )
    }

    /// Takes `load`, or has `waker` woken when that is worth trying again.
    pub fn poll_take(&self, load: Load, waker: &Waker) -> Poll<Permit> {
        let mut state = self.0.state.lock();
        let left = self.0.limit.left_after(state.used);
        if load.count > left.count || (load.bytes > 0 && left.bytes == 0) {
            state.wait(waker);
            return Poll::Pending;
        }
        if let Some(pool) = &self.0.pool {
            let mut lender = pool.0.state.lock();
            let share = pool.share_for(state.used, lender.used);
            if !load.fits(share) {
                // Whoever holds memory waits for its own to come back, or each release by a healthy
                // holder would wake all that are stuck.
                let is_overdrawn = state.used.bytes > 0 && load.bytes > share.bytes;
                if is_overdrawn {
                    state.wait(waker)
                } else {
                    lender.wait(waker)
                }
                return Poll::Pending;
            }
            lender.used += load;
        }
        state.used += load;
        Poll::Ready(Permit { budget: self.clone(), load })
    }

    /// Takes `load` if there is room now.
    pub fn try_take(&self, load: Load) -> Option<Permit> {
        match self.poll_take(load, Waker::noop()) {
            Poll::Ready(permit) => Some(permit),
            Poll::Pending => None,
        }
    }

    /// Waits for room and takes `load`.
    pub async fn take(&self, load: Load) -> Permit {
        std::future::poll_fn(|cx| self.poll_take(load, cx.waker())).await
    }

    /// The [`Budget::room`] now; `waker` is woken by the next release that adds to it.
    pub fn watch(&self, waker: &Waker) -> Load {
        let used = {
            let mut state = self.0.state.lock();
            state.wait(waker);
            state.used
        };
        if let Some(pool) = &self.0.pool
            && self.room() != self.0.limit.left_after(used)
        {
            pool.watch(waker);
        }
        self.room()
    }

    fn release(&self, load: Load) {
        // The pool first: whoever is woken below must find room in both.
        if let Some(pool) = &self.0.pool {
            pool.release(load);
        }
        let waiting = {
            let mut state = self.0.state.lock();
            state.used -= load;
            std::mem::take(&mut state.waiting)
        };
        waiting.into_iter().for_each(Waker::wake);
    }
}

/// A part of a [`Budget`], given back on drop.
#[derive(Debug)]
#[must_use]
pub struct Permit {
    budget: Budget,
    load: Load,
}

impl Permit {
    /// For a letter that is bounded by other means, such as one for each lease or session.
    pub fn unmetered() -> Self {
        Self { budget: Budget::new(Load::ZERO), load: Load::ZERO }
    }

    /// What it covers.
    pub fn load(&self) -> Load {
        self.load
    }

    /// Moves `load` into a permit of its own.
    pub fn split(&mut self, load: Load) -> Self {
        assert!(load.fits(self.load), "split {load:?} from a permit for {:?}", self.load);
        self.load -= load;
        Self { budget: self.budget.clone(), load }
    }

    /// Takes over a permit of the same budget.
    pub fn merge(&mut self, mut other: Self) {
        assert!(Arc::ptr_eq(&self.budget.0, &other.budget.0), "merged permits of two budgets");
        self.load += std::mem::take(&mut other.load);
    }

    /// Gives the bytes back and keeps the slots.
    pub fn release_bytes(&mut self) {
        drop(self.split(Load::new(0, self.load.bytes)));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.load != Load::ZERO {
            self.budget.release(self.load);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicUsize, Ordering},
        task::Wake,
    };

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    #[test]
    fn a_full_budget_wakes_its_taker_once_when_a_permit_drops() {
        let wakes = Arc::new(Wakes::default());
        let waker = Waker::from(wakes.clone());
        let budget = Budget::new(Load::new(2, 100));
        let mut both = budget.try_take(Load::new(2, 10)).unwrap();
        assert!(budget.poll_take(Load::one(1), &waker).is_pending());
        assert!(budget.poll_take(Load::one(1), &waker).is_pending());

        drop(both.split(Load::one(4)));
        assert_eq!(wakes.0.load(Ordering::Relaxed), 1);
        assert_eq!(budget.room(), Load::one(94));
        drop(both);
        assert_eq!(budget.used(), Load::ZERO);
    }

    #[test]
    fn an_item_larger_than_the_budget_passes_alone() {
        let budget = Budget::new(Load::new(10, 100));
        let _large = budget.try_take(Load::one(5000)).unwrap();
        assert!(budget.try_take(Load::one(1)).is_none());
    }

    #[test]
    fn stuck_holders_cannot_empty_their_pool() {
        let pool = Budget::new(Load::new(u64::MAX, 1 << 20));
        let stuck: Vec<_> = (0..100).map(|_| pool.share(Load::UNLIMITED)).collect();
        let round = || stuck.iter().filter_map(|share| share.try_take(Load::one(512))).collect::<Vec<_>>();
        let held: Vec<_> = std::iter::repeat_with(round).take_while(|taken| !taken.is_empty()).collect();

        assert!(pool.used().bytes < 1 << 20);
        assert!(pool.share(Load::UNLIMITED).try_take(Load::one(4096)).is_some());
        drop(held);
        assert_eq!(pool.used(), Load::ZERO);
    }

    #[test]
    fn holders_that_get_stuck_one_after_another_leave_room_for_a_large_item_and_sleep_through_it() {
        let wakes = Arc::new(Wakes::default());
        let (waker, pool) = (Waker::from(wakes.clone()), Budget::new(Load::new(u64::MAX, 192 << 20)));
        let mut held = Vec::new();
        for _ in 0..100 {
            let stuck = pool.share(Load::new(u64::MAX, 2 << 20));
            while let Poll::Ready(permit) = stuck.poll_take(Load::one(250_000), &waker) {
                held.push(permit);
            }
        }
        assert!(pool.share(Load::UNLIMITED).try_take(Load::one(8 << 20)).is_some());
        assert_eq!(wakes.0.load(Ordering::Relaxed), 0);
    }
}
