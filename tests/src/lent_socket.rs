//! A socket that one node after another listens on, and whose packets a test can drop or keep back.

use std::{
    collections::HashSet,
    io::{self, IoSliceMut},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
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
    faults: Arc<Mutex<Faults>>,
}

type Packet = (SocketAddr, Vec<u8>);

#[derive(Debug, Default)]
struct Faults {
    blocked: HashSet<SocketAddr>,
    /// During a pause: the packets that were sent, and who waits to read.
    paused: Option<(Vec<Packet>, Option<Waker>)>,
}

impl LentSocket {
    pub(crate) fn new(socket: UdpSocket) -> Arc<Self> {
        Arc::new(Self { socket, recalled: Mutex::new(false), faults: Arc::default() })
    }

    /// Leaves the present borrower deaf and dumb, and makes a new loan.
    pub(crate) fn pass_on(&self) -> Arc<Self> {
        *self.recalled.lock() = true;
        Arc::new(Self {
            socket: self.socket.clone(),
            recalled: Mutex::new(false),
            faults: self.faults.clone(),
        })
    }

    pub(crate) fn block(&self, to: SocketAddr) {
        self.faults.lock().blocked.insert(to);
    }

    pub(crate) fn pause(&self) {
        self.faults.lock().paused.get_or_insert_default();
    }

    pub(crate) fn heal(&self) {
        let (packets, reader) = std::mem::take(&mut *self.faults.lock()).paused.unwrap_or_default();
        for (destination, contents) in &packets {
            let packet =
                Transmit { destination: *destination, ecn: None, contents, segment_size: None, src_ip: None };
            self.socket.try_send(&packet).ok();
        }
        reader.into_iter().for_each(Waker::wake);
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
        match &mut self.faults.lock().paused {
            _ if *recalled => return Poll::Pending,
            Some((_, reader)) => *reader = Some(cx.waker().clone()),
            None => return self.socket.poll_recv(cx, buffers, meta),
        }
        Poll::Pending
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.socket.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let (is_recalled, Faults { blocked, paused }) = (*self.recalled.lock(), &mut *self.faults.lock());
        match paused {
            _ if is_recalled || blocked.contains(&transmit.destination) => {}
            Some((packets, _)) => {
                let sent = transmit.contents.chunks(transmit.segment_size.unwrap_or(usize::MAX));
                packets.extend(sent.map(|packet| (transmit.destination, packet.into())));
            }
            None => return self.socket.try_send(transmit),
        }
        Ok(())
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
