//! One direction of a link: a queue, a transmitter of fixed rate, and a lossy wire.

use std::time::Duration;

use rand::{Rng, SeedableRng, rngs::StdRng};
use tokio::time::Instant;

/// The IPv4 and UDP headers, which count against the rate and the MTU.
const HEADERS: u64 = 28;
const MTU: u64 = 1500;
/// A packet that would wait longer than this for the transmitter is dropped.
const QUEUE: Duration = Duration::from_secs(1);

/// What one direction of a link does to packets.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// Its rate, headers included.
    pub bits_per_second: u64,
    /// How long a packet travels once it is transmitted.
    pub delay: Duration,
    /// The share of packets that are lost at random.
    pub loss: f64,
    /// The share of packets that travel up to four times as long, so that others overtake them.
    pub reordering: f64,
}

impl Shape {
    /// Takes no time and loses nothing.
    pub const PERFECT: Self =
        Self { bits_per_second: u64::MAX, delay: Duration::ZERO, loss: 0.0, reordering: 0.0 };
    /// 48 kbit/s with 100 ms of delay, 2% loss and 1% reordering.
    pub const BAD: Self =
        Self { bits_per_second: 48_000, delay: Duration::from_millis(100), loss: 0.02, reordering: 0.01 };
}

/// What one direction of a link has been given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    /// Packets, whether or not they got through.
    pub packets: u64,
    /// Their bytes, with IP and UDP headers.
    pub bytes: u64,
    /// Packets that found the queue full.
    pub overflowed: u64,
}

#[derive(Debug)]
pub(super) struct Pipe {
    pub(super) shape: Shape,
    pub(super) is_cut: bool,
    pub(super) counters: Counters,
    random: StdRng,
    busy_until: Instant,
}

impl Pipe {
    pub(super) fn new(shape: Shape, seed: u64) -> Self {
        let (counters, random) = (Counters::default(), StdRng::seed_from_u64(seed));
        Self { shape, is_cut: false, counters, random, busy_until: Instant::now() }
    }

    /// When a datagram that enters `now` comes out, if it does.
    pub(super) fn pass(&mut self, now: Instant, datagram: usize) -> Option<Instant> {
        let (Shape { bits_per_second, delay, loss, reordering }, bytes) =
            (self.shape, datagram as u64 + HEADERS);
        self.counters.packets += 1;
        self.counters.bytes += bytes;
        if self.is_cut || bytes > MTU {
            return None;
        }
        if self.busy_until > now + QUEUE {
            self.counters.overflowed += 1;
            return None;
        }
        self.busy_until =
            self.busy_until.max(now) + Duration::from_nanos(bytes * 8_000_000_000 / bits_per_second);
        let stretch =
            if self.random.random_bool(reordering) { self.random.random_range(1.0..4.0) } else { 1.0 };
        (!self.random.random_bool(loss)).then(|| self.busy_until + delay.mul_f64(stretch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_leaves_at_the_rate_and_what_would_wait_over_a_second_is_dropped() {
        let mut pipe = Pipe::new(Shape { loss: 0.0, reordering: 0.0, ..Shape::BAD }, 0);
        let now = Instant::now();
        assert_eq!(pipe.pass(now, 1473), None);
        let delays = [1472; 6].map(|len| pipe.pass(now, len).map(|out| (out - now).as_millis()));
        assert_eq!(delays, [Some(350), Some(600), Some(850), Some(1100), Some(1350), None]);
        assert_eq!(pipe.counters, Counters { packets: 7, bytes: 10_501, overflowed: 1 });
    }

    #[test]
    fn the_seed_decides_which_packets_are_lost_or_overtaken() {
        let now = Instant::now() + QUEUE;
        let run = |seed| -> Vec<_> {
            let mut pipe = Pipe::new(Shape::BAD, seed);
            (0..10_000).filter_map(|tick| pipe.pass(now + Duration::from_millis(20) * tick, 50)).collect()
        };
        let arrivals = run(1);
        assert!((9750..9850).contains(&arrivals.len()), "{} arrived", arrivals.len());
        assert!(!arrivals.is_sorted());
        assert!(arrivals == run(1) && arrivals != run(2));
    }
}
