//! A simulated UDP socket and the link behind it.

use std::{
    collections::VecDeque,
    io::{self, IoSliceMut},
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;
use quinn::{
    AsyncUdpSocket, UdpPoller,
    udp::{RecvMeta, Transmit},
};
use tokio::time::Instant;
use waypost_client::{Network, Options};

use super::{Counters, Internet, Packet, Shape, Stop, pipe::Pipe};

/// The socket's receive buffer, in packets.
const INBOX: usize = 4096;

/// One of a link's two directions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the host.
    Up,
    /// To the host.
    Down,
}

impl Direction {
    /// Up and down.
    pub const BOTH: [Self; 2] = [Self::Up, Self::Down];
}

#[derive(Debug)]
struct State {
    address: SocketAddr,
    pipes: [Pipe; 2],
    inbox: VecDeque<Packet>,
    reader: Waker,
}

/// A socket on an [`Internet`].
pub struct Host {
    internet: Internet,
    state: Mutex<State>,
}

impl Host {
    pub(super) fn new(internet: Internet, address: SocketAddr, shape: Shape, seeds: [u64; 2]) -> Self {
        let pipes = seeds.map(|seed| Pipe::new(shape, seed));
        let state = State { address, pipes, inbox: VecDeque::new(), reader: Waker::noop().clone() };
        Self { internet, state: Mutex::new(state) }
    }

    /// The default options for clients on this host. Call it once, and clone them.
    pub fn options(self: &Arc<Self>) -> Options {
        let network = Network::with_socket(self.clone()).expect("a simulated socket has an address");
        Options { network, ..Options::default() }
    }

    /// Where others reach it now.
    pub fn address(&self) -> SocketAddr {
        self.state.lock().address
    }

    /// Moves it to `address` without telling it, as a NAT does. The old address goes dead.
    pub fn move_to(self: &Arc<Self>, address: SocketAddr) {
        let old = std::mem::replace(&mut self.state.lock().address, address);
        self.internet.route(old, Weak::new());
        self.internet.route(address, Arc::downgrade(self));
    }

    /// Changes one direction of its link.
    pub fn reshape(&self, direction: Direction, shape: Shape) {
        self.state.lock().pipes[direction as usize].shape = shape;
    }

    /// Drops every packet that enters these directions from now on.
    pub fn cut(&self, directions: &[Direction]) {
        directions.iter().for_each(|&direction| self.state.lock().pipes[direction as usize].is_cut = true);
    }

    /// Ends any cut.
    pub fn mend(&self) {
        self.state.lock().pipes.iter_mut().for_each(|pipe| pipe.is_cut = false);
    }

    /// What one direction has been given so far.
    pub fn counters(&self, direction: Direction) -> Counters {
        self.state.lock().pipes[direction as usize].counters
    }

    pub(super) fn pass(&self, direction: Direction, now: Instant, packet: &Packet) -> Option<Instant> {
        self.state.lock().pipes[direction as usize].pass(now, packet.bytes.len())
    }

    pub(super) fn receive(&self, packet: Packet) {
        let mut state = self.state.lock();
        if state.inbox.len() < INBOX {
            state.inbox.push_back(packet);
        }
        state.reader.wake_by_ref();
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Host").field(&self.address()).finish()
    }
}

impl AsyncUdpSocket for Host {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let packet =
            Packet { from: self.address(), to: transmit.destination, bytes: transmit.contents.to_vec() };
        if let Some(due) = self.pass(Direction::Up, Instant::now(), &packet) {
            self.internet.dispatch(due, Stop::Core, packet);
        }
        Ok(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state.lock();
        state.reader.clone_from(cx.waker());
        let Some(Packet { from, bytes, .. }) = state.inbox.pop_front() else { return Poll::Pending };
        buffers[0][..bytes.len()].copy_from_slice(&bytes);
        meta[0] = RecvMeta { addr: from, len: bytes.len(), stride: bytes.len(), ..RecvMeta::default() };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address())
    }

    /// Lets QUIC probe for the MTU, as it does on a real socket.
    fn may_fragment(&self) -> bool {
        false
    }
}

/// The narrow part of a link is past the sender's own interface, so a send never waits.
#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
