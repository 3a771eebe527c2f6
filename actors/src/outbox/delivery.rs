//! Delivery to the receiver that has the hold: in order, and only with a slot in its ack window.

use std::task::{Context, Poll};

use bytes::Bytes;
use waypost_storage::{
    Error,
    state::{Slice, Waiting},
};
use waypost_transport::{
    Lane, Load, Seq, Seqs, Timestamp,
    attention::Pull,
    budget::{Budget, Permit},
    frame::{HoldEnd, Receive, RelayFrame, Run, Turn},
    message,
    peer::Flow,
};

use super::{
    attention::{Heed, focusing},
    desk::Desk,
    fetch::Fetch,
    reminder::Reminders,
    walk::Walk,
};
use crate::{line::Line, mailbox::Fault, session::ToSession};

/// How much is looked up, and read from disk, at a time.
pub(super) const STEP: Load = Load::new(256, 1 << 20);

/// Why a lane delivers no more for now.
enum Halt {
    /// It is empty, or the receiver has all that it may.
    Rest,
    /// It will go on without the receiver's doing.
    Soon,
    Damaged(HoldEnd),
}

struct Cursor {
    walk: Walk,
    /// All that was delivered is below this.
    next: Seq,
    redelivered_below: Seq,
    /// Each lane has its own, so that control messages never wait for data.
    fetch: Fetch,
}

pub(super) struct Delivery {
    turn: Turn,
    cursors: [Cursor; 2],
    pub(super) delivered: u64,
    limit: u64,
    /// What has left the outbox and may still hold slots in the session's window.
    freed: Seqs,
    notices: Budget,
    /// When the receiver before this one went.
    released_at: Timestamp,
    poll: Option<(u64, Permit)>,
    heed: Heed,
    reminders: Reminders,
}

impl Delivery {
    pub(super) fn new(desk: &Desk, request: Receive) -> Result<Self, Error> {
        let (below, released_at) =
            desk.read(|state, name| Ok((state.outbox(name)?.delivered_below, state.released_at(name)?)))?;
        let cursor = |lane, fetch| Cursor {
            walk: Walk::new(lane),
            next: 0,
            redelivered_below: below[lane as usize],
            fetch,
        };
        Ok(Self {
            turn: request.turn,
            // Control messages are small, and their reads draw on no pool.
            cursors: [
                cursor(Lane::Control, Fetch::new(Budget::new(Load::UNLIMITED))),
                cursor(Lane::Normal, Fetch::pooled(desk)),
            ],
            delivered: 0,
            limit: request.limit,
            freed: Seqs::default(),
            notices: Budget::new(Load::new(2, u64::MAX)),
            released_at,
            poll: None,
            heed: Heed::new(focusing(desk)?),
            reminders: Reminders::new(),
        })
    }

    pub(super) fn cursors(&self) -> [Seq; 2] {
        self.cursors.each_ref().map(|cursor| cursor.next)
    }

    pub(super) fn stored(&mut self, lane: Lane) {
        self.cursors[lane as usize].walk.has_more = true;
    }

    /// Only what was delivered can hold a slot. A place that is yet to be filled may be named too.
    pub(super) fn settled(&mut self, seqs: &Seqs) {
        let [control, normal] = self.cursors();
        self.freed.extend(seqs.within(0..control.max(normal)));
        self.cursors.iter_mut().for_each(|cursor| cursor.walk.settled(seqs));
        self.heed.settled(seqs);
        self.reminders.settled(seqs);
    }

    pub(super) fn refocus(&mut self, desk: &Desk) -> Result<(), Error> {
        self.heed.refocus(focusing(desk)?, &mut self.cursors[Lane::Normal as usize].walk);
        Ok(())
    }

    pub(super) fn pull(&mut self, pull: Pull, below: Seq, most: u64) {
        self.heed.pull(pull, below, most, &mut self.cursors[Lane::Normal as usize].walk);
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
                self.cursors[lane as usize].fetch.cancel();
                continue;
            }
            // A control message that is still being read keeps its place under a limit.
            if goes_on && self.limit != u64::MAX {
                continue;
            }
            match self.serve(desk, cx, line, lane, &window[lane as usize])? {
                Halt::Rest => {}
                Halt::Soon => goes_on = true,
                Halt::Damaged(end) => return Ok(Some((lane, end))),
            }
            self.cursors[lane as usize].walk.set_alarm(cx);
        }
        if let Some((reminder, permit)) = self.reminders.advance(desk, cx, &self.heed.focusing)? {
            line.emit(RelayFrame::Reminder(self.turn, reminder), permit);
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
        let now = Timestamp::now();
        self.cursors[lane as usize].walk.catch_up(now);
        let Poll::Ready(read) = self.cursors[lane as usize].fetch.poll(cx)? else { return Ok(Halt::Soon) };
        while self.cursors[lane as usize].walk.has_more && self.delivered < self.limit {
            let slots = Some(window.room().count)
                .filter(|slots| *slots > 0)
                .unwrap_or_else(|| window.watch(cx.waker()).count);
            if slots == 0 {
                break;
            }
            let walk = &mut self.cursors[lane as usize].walk;
            let mut found = walk.look_ahead(desk, now, slots, STEP)?;
            found.retain(|waiting| !self.heed.holds(&waiting.slice, walk));
            if found.is_empty() && walk.has_more {
                cx.waker().wake_by_ref();
                return Ok(Halt::Soon);
            }
            for (index, Waiting { slice, .. }) in found.iter().enumerate() {
                let location = slice.run.body;
                let body = match read.get(desk, location) {
                    Some(Ok(body)) => body,
                    Some(Err(unreadable)) => {
                        let (first, last) = (slice.seqs.start, slice.seqs.end - 1);
                        tracing::error!(outbox = %desk.name, first, last, "{unreadable}");
                        return Ok(Halt::Damaged(HoldEnd::Damaged { first, last }));
                    }
                    None => {
                        let cursor = &mut self.cursors[lane as usize];
                        cursor.fetch.start(
                            desk,
                            cx,
                            found[index..].iter().map(|next| next.slice.run.body).collect(),
                        );
                        cursor.walk.has_more = true;
                        return Ok(Halt::Soon);
                    }
                };
                if let Some(halt) = self.send(cx, line, lane, window, slice, body) {
                    self.cursors[lane as usize].walk.has_more = true;
                    return Ok(halt);
                }
                if slice.seqs.end == slice.run.seqs().end {
                    desk.site.store.log().forget(location);
                }
            }
        }
        Ok(Halt::Rest)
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
            let redelivered = first < cursor.redelivered_below && run.schedule.due <= Some(self.released_at);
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
                via: run.via.clone(),
                wakes: self.heed.focusing.holds(run.via.as_ref()).is_none(),
            };
            let payload = body.split_to(load.bytes as usize);
            line.mailbox.post(ToSession::Deliver { turn: self.turn, run, payload, slots }, memory);
            cursor.walk.pass(first..first + load.count);
            self.heed.delivered(first..first + load.count);
            self.reminders.delivered(first..first + load.count);
            first += load.count;
            cursor.next = cursor.next.max(first);
            self.delivered += load.count;
        }
        None
    }
}
