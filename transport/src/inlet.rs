//! Reads frames from a QUIC stream.

use std::{
    pin::pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use quinn::{ReadError, RecvStream};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{
    Load,
    budget::{Budget, Permit},
    codec,
    ending::Hangup,
    frame::{MAX_HEAD, PREFIX},
};

/// A frame that has arrived whole.
#[derive(Debug)]
pub struct Arrival<H> {
    /// Its decoded head.
    pub head: H,
    /// Its payload, which may be empty.
    pub payload: Bytes,
    /// Covers its memory.
    pub permit: Permit,
}

/// The reading half of a stream. It checks a frame's lengths and takes a permit before it
/// allocates; without one it stops reading, and QUIC's flow control slows the sender.
#[derive(Debug)]
pub struct Inlet {
    stream: RecvStream,
    budget: Budget,
    max_payload: usize,
    /// What QUIC has handed over beyond the current frame.
    unread: Bytes,
    /// The prefix or, once `frame` is set, the head and payload so far.
    buffer: Vec<u8>,
    frame: Option<(usize, usize, Permit)>,
    heard: Instant,
}

impl Inlet {
    /// Reads frames with payloads of up to `max_payload` bytes, each under a permit from `budget`.
    pub fn new(stream: RecvStream, budget: Budget, max_payload: usize) -> Self {
        let (unread, buffer) = Default::default();
        Self { stream, budget, max_payload, unread, buffer, frame: None, heard: Instant::now() }
    }

    /// Sets the terms for the frames to come.
    pub fn set_limits(&mut self, budget: Budget, max_payload: usize) {
        (self.budget, self.max_payload) = (budget, max_payload);
    }

    pub(crate) fn stop(&mut self, code: quinn::VarInt) {
        self.stream.stop(code).ok();
    }

    /// When bytes last arrived.
    pub fn heard(&self) -> Instant {
        self.heard
    }

    /// Whether memory is held for a frame that has not arrived whole.
    pub fn is_mid_frame(&self) -> bool {
        self.frame.is_some()
    }

    /// Whether reading waits for a permit, so that silence is not the peer's doing.
    pub fn is_held_back(&self) -> bool {
        self.frame.is_none() && self.buffer.len() == PREFIX
    }

    /// The next frame. Safe to cancel.
    pub async fn next<H: DeserializeOwned>(&mut self) -> Result<Arrival<H>, Hangup> {
        std::future::poll_fn(|cx| self.poll_next(cx, Instant::now())).await
    }

    /// The next frame, if it has arrived.
    pub fn poll_next<H: DeserializeOwned>(
        &mut self,
        cx: &mut Context,
        now: Instant,
    ) -> Poll<Result<Arrival<H>, Hangup>> {
        let (head, total) = match self.frame {
            Some((head, total, _)) => (head, total),
            None => ready!(self.poll_prefix(cx, now))?,
        };
        ready!(self.poll_fill(cx, now, total))?;
        let (.., permit) = self.frame.take().expect("the prefix was read");
        let bytes = std::mem::take(&mut self.buffer);
        let decoded = codec::decode(&bytes[..head]).map_err(Hangup::protocol)?;
        let payload = if head == total { Bytes::new() } else { Bytes::from(bytes).split_off(head) };
        Poll::Ready(Ok(Arrival { head: decoded, payload, permit }))
    }

    fn poll_prefix(&mut self, cx: &mut Context, now: Instant) -> Poll<Result<(usize, usize), Hangup>> {
        ready!(self.poll_fill(cx, now, PREFIX))?;
        let mut prefix = self.buffer.as_slice();
        let (head, payload) = (prefix.get_u32_le() as usize, prefix.get_u32_le() as usize);
        for (part, claimed, limit) in [("head", head, MAX_HEAD), ("payload", payload, self.max_payload)] {
            if claimed > limit {
                let excess = format!("a {part} of {claimed} bytes is past the limit of {limit}");
                return Poll::Ready(Err(Hangup::protocol(excess)));
            }
        }
        let total = head + payload;
        let permit = ready!(self.budget.poll_take(Load::one(total), cx.waker()));
        self.buffer = Vec::with_capacity(total);
        self.frame = Some((head, total, permit));
        self.heard = now;
        Poll::Ready(Ok((head, total)))
    }

    fn poll_fill(&mut self, cx: &mut Context, now: Instant, len: usize) -> Poll<Result<(), Hangup>> {
        while self.buffer.len() < len {
            if self.unread.is_empty() {
                self.unread = match ready!(pin!(self.stream.read_chunk(usize::MAX, true)).poll(cx)) {
                    Ok(Some(chunk)) => chunk.bytes,
                    Err(ReadError::ConnectionLost(error)) => return Poll::Ready(Err(error.into())),
                    Err(ReadError::Reset(code)) if code.into_inner() > 0 => {
                        return Poll::Ready(Err(Hangup::told(code)));
                    }
                    Ok(None) | Err(_) => {
                        return Poll::Ready(Err(Hangup::protocol("its stream was cut short")));
                    }
                };
                self.heard = now;
            }
            let wanted = (len - self.buffer.len()).min(self.unread.len());
            self.buffer.extend_from_slice(&self.unread[..wanted]);
            if wanted == self.unread.len() {
                // An emptied `Bytes` would pin its datagram.
                self.unread = Bytes::new();
            } else {
                self.unread.advance(wanted);
            }
        }
        Poll::Ready(Ok(()))
    }
}
