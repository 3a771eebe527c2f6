//! A network in memory, for real QUIC on tokio's paused clock. No packet leaves the process.
//!
//! Each [`Host`] has a link of its own to a core that takes no time, so a packet passes its
//! sender's uplink and then its recipient's downlink.

mod host;
mod pipe;

use std::{
    collections::{BTreeMap, HashMap},
    future::poll_fn,
    net::SocketAddr,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

pub use host::{Direction, Host};
use parking_lot::Mutex;
pub use pipe::{Counters, Shape};
use rand::{Rng, SeedableRng, rngs::StdRng};
use tokio::time::Instant;
use waypost_transport::alarm::Alarm;

#[derive(Debug)]
struct Packet {
    from: SocketAddr,
    to: SocketAddr,
    bytes: Vec<u8>,
}

/// Where a packet gets to next.
#[derive(Debug)]
enum Stop {
    Core,
    Host(Arc<Host>),
}

#[derive(Debug)]
struct State {
    random: StdRng,
    routes: HashMap<SocketAddr, Weak<Host>>,
    addresses: u16,
    /// By time, and then by the order in which they set out.
    travelling: BTreeMap<(Instant, u64), (Stop, Packet)>,
    departures: u64,
    carrier: Waker,
}

/// The network. Clones share it.
#[derive(Debug, Clone)]
pub struct Internet(Arc<Mutex<State>>);

impl Internet {
    /// Starts one on the current runtime. `seed` decides which packets are lost or late.
    pub fn start(seed: u64) -> Self {
        let internet = Self(Arc::new(Mutex::new(State {
            random: StdRng::seed_from_u64(seed),
            routes: HashMap::new(),
            addresses: 0,
            travelling: BTreeMap::new(),
            departures: 0,
            carrier: Waker::noop().clone(),
        })));
        let (carried, mut alarm) = (internet.clone(), Alarm::default());
        tokio::spawn(poll_fn(move |cx| {
            let next = carried.carry(cx);
            alarm.set(cx, next);
            Poll::<()>::Pending
        }));
        internet
    }

    /// Adds a host whose link has `shape` in both directions.
    pub fn host(&self, shape: Shape) -> Arc<Host> {
        let seeds = self.0.lock().random.random();
        let host = Arc::new(Host::new(self.clone(), self.unused_address(), shape, seeds));
        self.route(host.address(), Arc::downgrade(&host));
        host
    }

    /// An address at which nothing answers, from a range that RFC 5737 keeps for documentation.
    pub fn unused_address(&self) -> SocketAddr {
        let mut state = self.0.lock();
        state.addresses += 1;
        ([192, 0, 2, (state.addresses % 254) as u8 + 1], 10_000 + state.addresses).into()
    }

    fn route(&self, address: SocketAddr, host: Weak<Host>) {
        self.0.lock().routes.insert(address, host);
    }

    fn dispatch(&self, due: Instant, stop: Stop, packet: Packet) {
        let mut state = self.0.lock();
        state.departures += 1;
        let key = (due, state.departures);
        state.travelling.insert(key, (stop, packet));
        state.carrier.wake_by_ref();
    }

    /// Moves every packet that is due, and returns when the next one is.
    fn carry(&self, cx: &Context) -> Option<Instant> {
        let now = Instant::now();
        loop {
            let mut state = self.0.lock();
            state.carrier.clone_from(cx.waker());
            let next = state.travelling.first_entry()?;
            let (due, _) = *next.key();
            if due > now {
                return Some(due);
            }
            let (stop, packet) = next.remove();
            let routed = state.routes.get(&packet.to).and_then(Weak::upgrade);
            drop(state);
            match (stop, routed) {
                (Stop::Host(host), _) => host.receive(packet),
                (Stop::Core, Some(host)) => {
                    if let Some(arrival) = host.pass(Direction::Down, due, &packet) {
                        self.dispatch(arrival, Stop::Host(host), packet);
                    }
                }
                (Stop::Core, None) => {}
            }
        }
    }
}
