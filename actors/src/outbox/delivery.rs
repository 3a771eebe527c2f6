//! Delivery to the receiver that has the hold: in order, and only with a slot in its ack window.

use std::{
    collections::HashMap,
    ops::ControlFlow,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use waypost_storage::{
    Error,
    log::{Location, Unreadable},
    state::Slice,
};
use waypost_transport::{
    Lane, Load, Seq, Seqs,
    budget::{Budget, Permit},
    frame::{HoldEnd, Receive, RelayFrame, Run, Turn},
    message,
    peer::Flow,
};

use super::desk::Desk;
use crate::{line::Line, mailbox::Fault, session::ToSession};

/// How much is looked up, and read from disk, at a time.
const STEP: Load = Load::new(256, 1 << 20);

type Bodies = HashMap<Location, Result<Bytes, Unreadable>>;

/// Why a lane delivers no more for now.
enum Halt {
    /// It is empty, or the receiver has all that it may.
    Rest,
    /// It will go on without the receiver's doing.
    Soon,
    Damaged(HoldEnd),
}

#[derive(Default)]
struct Cursor {
    next: Seq,
    /// Whether the lane may hold something at or after `next`.
    has_more: bool,
    redelivered_below: Seq,
    /// Each lane has its own, so that control messages never wait for data.
    reading: Option<BoxFuture<'static, Result<Bodies, Error>>>,
}

pub(super) struct Delivery {
    turn: Turn,
    cursors: [Cursor; 2],
    delivered: u64,
    limit: u64,
    /// What has left the outbox and may still hold slots in the session's window.
    freed: Seqs,
    notices: Budget,
    /// By lane. Control messages are small, and their reads draw on no pool.
    reads: [Budget; 2],
    poll: Option<(u64, Permit)>,
}

impl Delivery {
    pub(super) fn new(desk: &Desk, request: Receive) -> Result<Self, Error> {
        let below = desk.read(|state, name| state.outbox(name))?.delivered_below;
        Ok(Self {
            turn: request.turn,
            cursors: below.map(|redelivered_below| Cursor {
                has_more: true,
                redelivered_below,
                ..Cursor::default()
            }),
            delivered: 0,
            limit: request.limit,
            freed: Seqs::default(),
            notices: Budget::new(Load::new(2, u64::MAX)),
            reads: [Budget::new(Load::UNLIMITED), desk.site.grounds.pools.outbound.share(Load::UNLIMITED)],
            poll: None,
        })
    }

    pub(super) fn cursors(&self) -> [Seq; 2] {
        self.cursors.each_ref().map(|cursor| cursor.next)
    }

    pub(super) fn stored(&mut self, lane: Lane) {
        self.cursors[lane as usize].has_more = true;
    }

    /// Only what was delivered can hold a slot. A place that is yet to be filled may be named too.
    pub(super) fn settled(&mut self, seqs: &Seqs) {
        let [control, normal] = self.cursors();
        self.freed.extend(seqs.within(0..control.max(normal)));
    }

    pub(super) fn poll(&mut self, had: u64, permit: Permit) {
        self.poll = Some((had, permit));
    }

    /// Delivers all that it can. Returns the damage that ends the hold, if it meets any.
    pub(super) fn advance(
        &mut self,
        desk: &Desk,
        cx: &mut Context,
        line: &Line,
        window: &[Budget; 2],
    ) -> Result<Option<(Lane, HoldEnd)>, Fault> {
        if !self.freed.is_empty()
            && let Poll::Ready(permit) = self.notices.poll_take(Load::one(0), cx.waker())
        {
            line.mailbox.post(ToSession::Freed(self.turn, std::mem::take(&mut self.freed)), permit);
        }
        let mut goes_on = false;
        for lane in Lane::BOTH {
            if lane == Lane::Normal && desk.flow() != Flow::Open {
                // A read under way would keep its memory for as long as the pause lasts.
                self.cursors[lane as usize].reading = None;
                continue;
            }
            match self.serve(desk, cx, line, lane, &window[lane as usize])? {
                Halt::Rest => {}
                Halt::Soon => goes_on = true,
                Halt::Damaged(end) => return Ok(Some((lane, end))),
            }
        }
        if let Some((_, permit)) = self.poll.take_if(|(had, _)| *had != self.delivered || !goes_on) {
            line.emit(RelayFrame::Drained(self.turn, self.delivered), permit);
        }
        Ok(None)
    }

    fn serve(
        &mut self,
        desk: &Desk,
        cx: &mut Context,
        line: &Line,
        lane: Lane,
        window: &Budget,
    ) -> Result<Halt, Fault> {
        let log = desk.site.store.log();
        let mut read = Bodies::new();
        if let Some(reading) = &mut self.cursors[lane as usize].reading {
            let Poll::Ready(bodies) = reading.poll_unpin(cx)? else { return Ok(Halt::Soon) };
            (read, self.cursors[lane as usize].reading) = (bodies, None);
        }
        while self.cursors[lane as usize].has_more && self.delivered < self.limit {
            let slots = Some(window.room().count)
                .filter(|slots| *slots > 0)
                .unwrap_or_else(|| window.watch(cx.waker()).count);
            if slots == 0 {
                break;
            }
            let slices = self.look_ahead(desk, lane, slots)?;
            for (index, slice) in slices.iter().enumerate() {
                let location = slice.run.body;
                let body = match read.get(&location).cloned().or_else(|| log.recall(location).map(Ok)) {
                    Some(Ok(body)) => body,
                    Some(Err(unreadable)) => {
                        let (first, last) = (slice.seqs.start, slice.seqs.end - 1);
                        tracing::error!(outbox = %desk.name, first, last, "{unreadable}");
                        return Ok(Halt::Damaged(HoldEnd::Damaged { first, last }));
                    }
                    None => {
                        self.start_read(desk, cx, lane, &slices[index..]);
                        return Ok(Halt::Soon);
                    }
                };
                if let Some(halt) = self.send(cx, line, lane, window, slice, body) {
                    self.cursors[lane as usize].has_more = true;
                    return Ok(halt);
                }
                if slice.seqs.end == slice.run.seqs().end {
                    log.forget(location);
                }
            }
        }
        Ok(Halt::Rest)
    }

    /// The next live messages: a step's worth, or enough to fill `slots`.
    fn look_ahead(&mut self, desk: &Desk, lane: Lane, slots: u64) -> Result<Vec<Slice>, Error> {
        let cursor = &mut self.cursors[lane as usize];
        let (mut slices, mut load, mut messages) = (Vec::new(), Load::ZERO, 0);
        cursor.has_more = false;
        desk.read(|state, name| {
            state.visit_live(name, lane, cursor.next, |slice| {
                load += Load::new(1, slice.run.body.len.into());
                cursor.has_more = messages >= slots || !(slices.is_empty() || load.fits(STEP));
                if cursor.has_more {
                    return ControlFlow::Break(());
                }
                messages += slice.seqs.end - slice.seqs.start;
                slices.push(slice);
                ControlFlow::Continue(())
            })
        })?;
        Ok(slices)
    }

    /// The bodies go to the cache and to the pass that follows; none is held beyond it, so no
    /// receiver can hold memory while it waits for more.
    fn start_read(&mut self, desk: &Desk, cx: &mut Context, lane: Lane, slices: &[Slice]) {
        let (log, reads) = (desk.site.store.log().clone(), self.reads[lane as usize].clone());
        let mut locations: Vec<_> = slices.iter().map(|slice| slice.run.body).collect();
        locations.dedup();
        let read = async move {
            let bytes = locations.iter().map(|location| u64::from(location.len)).sum();
            let _permit = reads.take(Load::new(1, bytes)).await;
            let bodies: Bodies = locations.iter().copied().zip(log.read(locations.clone()).await?).collect();
            for (location, body) in &bodies {
                body.iter().for_each(|body| log.remember(*location, body.clone()));
            }
            Ok(bodies)
        };
        let cursor = &mut self.cursors[lane as usize];
        (cursor.reading, cursor.has_more) = (Some(read.boxed()), true);
        cx.waker().wake_by_ref();
    }

    /// Sends a slice, or as much of it as fits and then says why no more did.
    fn send(
        &mut self,
        cx: &mut Context,
        line: &Line,
        lane: Lane,
        window: &Budget,
        slice: &Slice,
        mut body: Bytes,
    ) -> Option<Halt> {
        let Slice { run, seqs } = slice;
        let cursor = &mut self.cursors[lane as usize];
        let _ =
            body.split_to(message::prefix(&body, Load::new(seqs.start - run.first, u64::MAX)).bytes as usize);
        let mut first = seqs.start;
        while first < seqs.end {
            let redelivered = first < cursor.redelivered_below;
            let end = if redelivered { seqs.end.min(cursor.redelivered_below) } else { seqs.end };
            let wanted = Load::new((end - first).min(self.limit - self.delivered), u64::MAX);
            let rest = Load::new(run.seqs().end - first, body.len() as u64);
            let cut = |room: Load| match room.min(wanted) {
                room if rest.fits(room) => rest,
                room if window.used() == Load::ZERO => message::prefix_or_first(&body, room),
                room => message::prefix(&body, room),
            };
            let load = Some(cut(window.room()))
                .filter(|load| load.count > 0)
                .unwrap_or_else(|| cut(window.watch(cx.waker())));
            if load.count == 0 {
                return Some(Halt::Rest);
            }
            let Poll::Ready(memory) =
                line.outbound[lane as usize].poll_take(Load::new(1, load.bytes), cx.waker())
            else {
                return Some(Halt::Soon);
            };
            let Poll::Ready(slots) = window.poll_take(load, cx.waker()) else { return Some(Halt::Soon) };
            let run = Run {
                from: run.from.clone(),
                lane,
                first,
                count: load.count as u32,
                sent_at: run.sent_at,
                redelivered,
            };
            let payload = body.split_to(load.bytes as usize);
            line.mailbox.post(ToSession::Deliver { turn: self.turn, run, payload, slots }, memory);
            first += load.count;
            cursor.next = first;
            self.delivered += load.count;
        }
        None
    }
}
