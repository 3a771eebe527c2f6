//! Writes frames to a QUIC stream, and learns when the peer has them.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use quinn::{Connection, SendStream, VarInt, WriteError};
use serde::Serialize;
use tokio::time::Instant;

use crate::{budget::Permit, codec, congestion::Valve, ending::Hangup, frame::PREFIX, stall::Stall};

/// Payloads up to this size are copied in beside their heads, and no chunk is cut smaller.
const SMALL: usize = 2 << 10;
const LARGEST_CHUNK: usize = 64 << 10;

/// The writing half of a stream. It never waits: what is pushed is bounded by the permits that
/// come with it, and they are held until the peer has the bytes.
///
/// A write that QUIC accepts is no measure of progress. But QUIC drops a buffer exactly when the
/// peer has acknowledged all of it, so each chunk reports its own drop.
#[derive(Debug)]
pub struct Outlet {
    connection: Connection,
    stream: SendStream,
    staged: Vec<u8>,
    staged_permits: Vec<Permit>,
    /// What chunks pass first, if anything.
    valve: Option<Valve>,
    chunks: VecDeque<Bytes>,
    stall: Arc<Mutex<Stall>>,
}

struct Chunk {
    bytes: Bytes,
    stall: Arc<Mutex<Stall>>,
    _permits: Vec<Permit>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.stall.lock().received(Instant::now(), self.bytes.len());
    }
}

impl Outlet {
    /// Writes to `stream`, which belongs to `connection`.
    pub fn new(connection: Connection, stream: SendStream) -> Self {
        let (staged, staged_permits, chunks, stall) = Default::default();
        Self { connection, stream, staged, staged_permits, valve: None, chunks, stall }
    }

    /// For a data stream under the controller that goes with a [`Valve`].
    pub(crate) fn fit_valve(&mut self) {
        self.valve = Some(Valve::new());
    }

    /// Gives the stream priority. That fails only on a closed stream, which the first write reports.
    pub(crate) fn put_first(&self) {
        self.stream.set_priority(1).ok();
    }

    pub(crate) fn reset(&mut self, code: VarInt) {
        self.stream.reset(code).ok();
    }

    /// Whether the peer has said that it reads no more.
    pub fn is_stopped(&self) -> bool {
        pin!(self.stream.stopped()).poll(&mut Context::from_waker(std::task::Waker::noop())).is_ready()
    }

    /// The stall clock of what has been flushed.
    pub fn stall(&self) -> MutexGuard<'_, Stall> {
        self.stall.lock()
    }

    /// The same clock, for others to read.
    pub fn shared_stall(&self) -> Arc<Mutex<Stall>> {
        self.stall.clone()
    }

    /// About what the link carries in one round trip. Frames cut to this size keep a slow link
    /// responsive and cost a fast one nothing.
    pub fn round_trip_bytes(&self) -> u64 {
        let path = self.connection.stats().path;
        if self.valve.is_some() { Valve::window(&path) } else { path.cwnd }
    }

    /// Queues a frame.
    pub fn push(&mut self, head: &impl Serialize, payload: Bytes, permit: Option<Permit>) {
        self.push_head(head, payload.len());
        self.push_payload(payload, permit);
    }

    /// Queues a frame whose payload is `parts`, one after another.
    pub fn push_parts(&mut self, head: &impl Serialize, parts: Vec<Bytes>) {
        self.push_head(head, parts.iter().map(Bytes::len).sum());
        parts.into_iter().for_each(|part| self.push_payload(part, None));
    }

    fn push_head(&mut self, head: &impl Serialize, payload_len: usize) {
        let start = self.staged.len();
        self.staged.reserve(128 + payload_len.min(SMALL));
        self.staged.extend_from_slice(&[0; PREFIX]);
        codec::encode_into(head, &mut self.staged);
        let head_len = (self.staged.len() - start - PREFIX) as u32;
        self.staged[start..start + 4].copy_from_slice(&head_len.to_le_bytes());
        self.staged[start + 4..start + PREFIX].copy_from_slice(&(payload_len as u32).to_le_bytes());
    }

    fn push_payload(&mut self, payload: Bytes, permit: Option<Permit>) {
        if payload.len() <= SMALL {
            self.staged.extend_from_slice(&payload);
            self.staged_permits.extend(permit);
        } else {
            self.seal();
            self.queue(payload, permit.into_iter().collect());
        }
    }

    /// Hands QUIC all that it will take, and has `cx` woken when it would take more.
    pub fn flush(&mut self, cx: &mut Context) -> Result<(), Hangup> {
        self.seal();
        if let Some(valve) = self.valve.as_mut().filter(|valve| !valve.waiting.is_empty()) {
            valve.release(&self.connection.stats().path, cx.waker(), &mut self.chunks);
        }
        while !self.chunks.is_empty() {
            let written = pin!(self.stream.write_chunks(self.chunks.as_mut_slices().0)).poll(cx);
            match written {
                Poll::Ready(Ok(written)) => drop(self.chunks.drain(..written.chunks)),
                Poll::Ready(Err(WriteError::ConnectionLost(error))) => return Err(error.into()),
                Poll::Ready(Err(WriteError::Stopped(code))) if code.into_inner() > 0 => {
                    return Err(Hangup::told(code));
                }
                Poll::Ready(Err(_)) => return Err(Hangup::protocol("the peer stopped reading its stream")),
                Poll::Pending => break,
            }
        }
        Ok(())
    }

    /// Writes one frame without a payload, for the exchange that opens a connection.
    pub async fn say(&mut self, head: &impl Serialize) -> Result<(), Hangup> {
        self.push(head, Bytes::new(), None);
        self.flushed().await
    }

    /// Waits until QUIC has taken all that was pushed, which it does as the peer reads.
    pub async fn flushed(&mut self) -> Result<(), Hangup> {
        std::future::poll_fn(|cx| match self.flush(cx) {
            Ok(()) if !self.is_flushed() => Poll::Pending,
            done => Poll::Ready(done),
        })
        .await
    }

    /// Whether anything was pushed that QUIC has not taken.
    pub fn has_output(&self) -> bool {
        !(self.staged.is_empty() && self.is_flushed())
    }

    fn is_flushed(&self) -> bool {
        self.chunks.is_empty() && self.valve.as_ref().is_none_or(|valve| valve.waiting.is_empty())
    }

    fn seal(&mut self) {
        if !self.staged.is_empty() {
            let (bytes, permits) =
                (std::mem::take(&mut self.staged), std::mem::take(&mut self.staged_permits));
            self.queue(bytes.into(), permits);
        }
    }

    fn queue(&mut self, mut bytes: Bytes, mut permits: Vec<Permit>) {
        self.stall.lock().queued(Instant::now(), bytes.len());
        // About one chunk a round trip, so that a slow link still shows progress.
        let size = match bytes.len() {
            ..=SMALL => SMALL,
            _ => (self.round_trip_bytes() as usize / 2).clamp(SMALL, LARGEST_CHUNK),
        };
        let chunks = self.valve.as_mut().map_or(&mut self.chunks, |valve| &mut valve.waiting);
        while !bytes.is_empty() {
            let part = bytes.split_to(size.min(bytes.len()));
            let _permits = if bytes.is_empty() { std::mem::take(&mut permits) } else { Vec::new() };
            chunks.push_back(Bytes::from_owner(Chunk { bytes: part, stall: self.stall.clone(), _permits }));
        }
    }
}
