//! A socket that one node after another listens on.

use std::{
    io::{self, IoSliceMut},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use parking_lot::Mutex;
use quinn::{
    AsyncUdpSocket, UdpPoller,
    udp::{RecvMeta, Transmit},
};
use waypost_transport::quic::UdpSocket;

/// A socket wakes only its latest reader, and a stopped node's endpoint reads on while its
/// connections drain. So each node gets a loan, which ends before the next begins.
#[derive(Debug)]
pub(crate) struct LentSocket {
    socket: UdpSocket,
    recalled: Mutex<bool>,
}

impl LentSocket {
    pub(crate) fn new(socket: UdpSocket) -> Arc<Self> {
        Arc::new(Self { socket, recalled: Mutex::new(false) })
    }

    /// Leaves the present borrower deaf, and makes a new loan.
    pub(crate) fn pass_on(&self) -> Arc<Self> {
        *self.recalled.lock() = true;
        Self::new(self.socket.clone())
    }
}

impl AsyncUdpSocket for LentSocket {
    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let recalled = self.recalled.lock();
        if *recalled { Poll::Pending } else { self.socket.poll_recv(cx, buffers, meta) }
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.socket.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.socket.try_send(transmit)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.socket.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.socket.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.socket.may_fragment()
    }
}
