//! Congestion control that keeps a slow link responsive.
//!
//! CUBIC sends until a queue overflows. On a slow link that queue is seconds long, and stream
//! priorities do not reach into it. So here a late packet slows the sender as a lost one does.
//!
//! While data waits for the congestion window, quinn holds its acknowledgements back too, and two
//! busy sides then wait for each other. So on a slow link data waits outside quinn, in a [`Valve`],
//! and the window that quinn sees has room to spare.

use std::{
    any::Any,
    collections::VecDeque,
    sync::Arc,
    task::Waker,
    time::{Duration, Instant},
};

use bytes::Bytes;
use quinn::{
    PathStats,
    congestion::{Controller, ControllerFactory, CubicConfig},
};
use quinn_proto::RttEstimator;

use crate::{
    Load,
    budget::{Budget, Permit},
};

/// How much longer than its best a round trip may take. Well above the jitter of a fast path.
const PATIENCE: Duration = Duration::from_millis(400);
/// Under a second at 48 kbit/s. QUIC's usual first window is two seconds.
const FIRST_WINDOW: u64 = 4800;
/// What quinn may have in flight beyond CUBIC's window: data leaves it to control frames.
const SPARE: u64 = 6000;
/// From this window on, acknowledgements come often enough without the valve.
const WIDE: u64 = 32 << 10;
/// Leaves room in a packet for QUIC's header and an acknowledgement.
const PACKET_OVERHEAD: usize = 64;

/// Makes the controller for each path.
#[derive(Debug)]
pub(crate) struct ShortQueue;

impl ControllerFactory for ShortQueue {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let mut config = CubicConfig::default();
        config.initial_window(FIRST_WINDOW);
        let cubic = Arc::new(config).build(now, mtu);
        Box::new(Path { cubic, mtu, base: Duration::MAX, acked: None, is_busy: false, slowed: now })
    }
}

struct Path {
    cubic: Box<dyn Controller>,
    mtu: u16,
    /// The round trip without a queue of our own making.
    base: Duration,
    /// The bytes in the acknowledgement at hand, and when its newest packet was sent. Older ones
    /// may only seem late, because an earlier acknowledgement was lost.
    acked: Option<(u64, Instant)>,
    /// Whether the window is in use. quinn cannot tell, since it does not see behind the valve.
    is_busy: bool,
    /// When lateness last shrank the window.
    slowed: Instant,
}

impl Path {
    fn is_late(&self, round_trip: Duration) -> bool {
        round_trip.saturating_sub(self.base) > PATIENCE
    }
}

impl Controller for Path {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, _: bool, rtt: &RttEstimator) {
        let (earlier, newest) = self.acked.unwrap_or((0, sent));
        self.acked = Some((earlier + bytes, newest.max(sent)));
        if !self.is_late(now - sent) {
            self.cubic.on_ack(now, sent, bytes, !self.is_busy, rtt);
        }
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, _: bool, _: Option<u64>) {
        let Some((bytes, sent)) = self.acked.take() else { return };
        self.is_busy = 2 * (in_flight + bytes) >= self.cubic.window();
        self.base = self.base.min(now - sent);
        if !self.is_late(now - sent) || sent <= self.slowed {
            return;
        }
        if self.cubic.window() > 2 * u64::from(self.mtu) {
            self.cubic.on_congestion_event(now, sent, false, 0);
            self.slowed = now;
        } else {
            // A delay that outlasts the smallest window is the path's own, or other traffic's.
            self.base = now - sent;
        }
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_persistent: bool, lost_bytes: u64) {
        self.cubic.on_congestion_event(now, sent, is_persistent, lost_bytes);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.mtu = mtu;
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        self.cubic.window() + SPARE
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), ..*self })
    }

    fn initial_window(&self) -> u64 {
        FIRST_WINDOW + SPARE
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

/// Lets data into QUIC a packet at a time, as CUBIC's window has room for it.
#[derive(Debug)]
pub(crate) struct Valve {
    pub(crate) waiting: VecDeque<Bytes>,
    unacknowledged: Budget,
}

/// QUIC drops it when the peer has acknowledged it.
struct Piece {
    bytes: Bytes,
    _permit: Option<Permit>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Valve {
    pub(crate) fn new() -> Self {
        Self { waiting: VecDeque::new(), unacknowledged: Budget::new(Load::UNLIMITED) }
    }

    /// CUBIC's window on `path`.
    pub(crate) fn window(path: &PathStats) -> u64 {
        path.cwnd.saturating_sub(SPARE).max(path.current_mtu.into())
    }

    /// Moves what may go now to `out`, and has `waker` woken when more may.
    pub(crate) fn release(&mut self, path: &PathStats, waker: &Waker, out: &mut VecDeque<Bytes>) {
        let window = Self::window(path);
        if window >= WIDE {
            return out.append(&mut self.waiting);
        }
        self.unacknowledged.watch(waker);
        while self.unacknowledged.used().bytes < window
            && let Some(front) = self.waiting.front_mut()
        {
            let bytes = front.split_to(front.len().min(usize::from(path.current_mtu) - PACKET_OVERHEAD));
            if front.is_empty() {
                self.waiting.pop_front();
            }
            let _permit = self.unacknowledged.try_take(Load::one(bytes.len()));
            out.push_back(Bytes::from_owner(Piece { bytes, _permit }));
        }
    }
}
