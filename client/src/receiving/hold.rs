//! One receiver's hold on its outbox, across connections, and the messages that await it.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use tokio::time::Instant;
use waypost_transport::{
    alarm::Alarm,
    budget::Permit,
    frame::{ClientFrame, Receive, Run, Turn},
    message::{Record, prefix},
};

use super::{
    Delivery, ReceiveOptions,
    delivery::Arrived,
    twins::{self, Showing},
};
use crate::{Claim, Error, HoldEnd, Lane, Load, Seq, Seqs, client::Shared};

/// Past this many gaps the lowest places are forgotten, at the risk of one more redelivery.
const MAX_GAPS: usize = 1 << 16;

fn remember(places: &mut Seqs, more: std::ops::Range<Seq>) {
    places.insert(more);
    if places.len() > MAX_GAPS {
        places.take_ranges(1);
    }
}

/// With this many live messages unread, further ones are dropped.
const MAX_LIVE: usize = 1024;

struct Unread {
    arrived: Arc<Arrived>,
    seq: Seq,
    offset: usize,
    /// A live message has none, so that it cannot hold up stored ones.
    _permit: Option<Permit>,
}

/// The question "is there more?".
#[derive(Clone, Copy, PartialEq)]
enum Probe {
    None,
    Wanted,
    /// Asked when `had` messages had been received.
    Asked {
        had: u64,
    },
    /// If the relay had `delivered` no more than that, it had nothing to deliver.
    Answered {
        had: u64,
        delivered: u64,
    },
}

pub(crate) struct Hold {
    request: Receive,
    /// Whether the present connection has been asked for it.
    asked: bool,
    /// Whether the present connection has it. The relay ignores a poll that comes sooner.
    holding: bool,
    unread: [VecDeque<Unread>; 2],
    /// By lane: what has failed and when to yield it again. Nothing of its lane goes before.
    retries: [VecDeque<(Instant, Delivery)>; 2],
    alarm: Alarm,
    /// These have arrived before, and are dropped when a reconnect brings them again. Delays leave gaps.
    seen: Seqs,
    /// These have left the outbox since they were sent here, and are not yielded.
    withdrawn: Seqs,
    /// Messages that the present connection has brought.
    received: u64,
    /// What is left of the limit. The relay counts afresh on each connection.
    allowance: u64,
    probe: Probe,
    ended: Option<Error>,
    waker: Option<Waker>,
    /// How many of the unread are live.
    live: usize,
    /// Stored twins that were hidden, and are yet to be acknowledged.
    pub(super) superfluous: Vec<Seq>,
}

impl Hold {
    pub(super) fn new(turn: Turn, options: &ReceiveOptions) -> Self {
        let limit = options.limit.unwrap_or(u64::MAX);
        Self {
            request: Receive { turn, claim: options.claim, limit },
            asked: false,
            holding: false,
            unread: Default::default(),
            retries: Default::default(),
            alarm: Alarm::default(),
            seen: Seqs::default(),
            withdrawn: Seqs::default(),
            received: 0,
            allowance: limit,
            probe: Probe::None,
            ended: None,
            waker: None,
            live: 0,
            superfluous: Vec::new(),
        }
    }

    pub(super) fn turn(&self) -> Turn {
        self.request.turn
    }

    pub(super) fn is_asked(&self) -> bool {
        self.asked
    }

    pub(super) fn has_frame(&self) -> bool {
        self.ended.is_none() && (!self.asked || (self.holding && self.probe == Probe::Wanted))
    }

    pub(super) fn next_frame(&mut self) -> Option<ClientFrame> {
        if !self.has_frame() {
            return None;
        }
        if !std::mem::replace(&mut self.asked, true) {
            return Some(ClientFrame::Receive(self.request));
        }
        self.probe = Probe::Asked { had: self.received };
        Some(ClientFrame::Poll(self.turn(), self.received))
    }

    pub(crate) fn granted(&mut self) {
        (self.request.claim, self.holding) = (Claim::Resume, true);
        self.wake();
    }

    pub(crate) fn arrived(&mut self, shared: &Arc<Shared>, run: Run, payload: Bytes, permit: Permit) {
        // A delivery can overtake the word that the hold was granted.
        self.granted();
        self.received += u64::from(run.count);
        let (lane, end) = (run.lane as usize, run.first.saturating_add(run.count.into()));
        let seq = self.seen.get(&run.first).map_or(run.first, |seen| seen.end);
        if seq < end && self.ended.is_none() {
            remember(&mut self.seen, seq..end);
            let offset = prefix(&payload, Load::new(seq - run.first, u64::MAX)).bytes as usize;
            let arrived = Arc::new(Arrived { shared: shared.clone(), run, payload });
            self.unread[lane].push_back(Unread { arrived, seq, offset, _permit: Some(permit) });
        }
    }

    pub(crate) fn flashed(&mut self, shared: &Arc<Shared>, run: Run, payload: Bytes) {
        self.granted();
        if self.live < MAX_LIVE && self.ended.is_none() {
            self.live += 1;
            let arrived = Arc::new(Arrived { shared: shared.clone(), run, payload });
            self.unread[Lane::Normal as usize].push_back(Unread {
                arrived,
                seq: 0,
                offset: 0,
                _permit: None,
            });
        }
    }

    /// Under a limit they are yielded all the same, since the relay has counted them against it.
    pub(crate) fn withdrawn(&mut self, seqs: &Seqs) {
        if self.request.limit != u64::MAX {
            return;
        }
        seqs.iter().for_each(|seqs| remember(&mut self.withdrawn, seqs.clone()));
        let is_wanted = |Unread { arrived, seq, .. }: &Unread| {
            self.withdrawn.get(seq).is_none_or(|gone| gone.end - arrived.run.first < arrived.run.count.into())
        };
        self.unread.iter_mut().for_each(|lane| lane.retain(is_wanted));
        self.retries.iter_mut().for_each(|lane| lane.retain(|(_, delivery)| !seqs.contains(&delivery.seq)));
        self.wake();
    }

    pub(crate) fn drained(&mut self, delivered: u64) {
        if let Probe::Asked { had } = self.probe {
            self.probe = Probe::Answered { had, delivered };
            self.wake();
        }
    }

    /// What has not been read is left for the next receiver, unless that one would meet the same end.
    pub(crate) fn end(&mut self, error: Error) {
        if !matches!(error, Error::HoldEnded(HoldEnd::Damaged { .. })) {
            (self.unread, self.retries) = Default::default();
        }
        self.ended.get_or_insert(error);
        self.wake();
    }

    /// Whether it has ended, and left what was not read to the next receiver.
    pub(super) fn is_lost(&self) -> bool {
        self.ended.as_ref().is_some_and(|error| !matches!(error, Error::HoldEnded(HoldEnd::Damaged { .. })))
    }

    pub(super) fn is_withdrawn(&self, seq: Seq) -> bool {
        self.withdrawn.contains(&seq)
    }

    /// Whether it lasts as far as is known, and the present connection does not have it.
    pub(super) fn is_in_doubt(&mut self, waker: &Waker) -> bool {
        let is_in_doubt = !self.holding && self.ended.is_none();
        if is_in_doubt {
            self.waker = Some(waker.clone());
        }
        is_in_doubt
    }

    pub(super) fn disconnected(&mut self) {
        (self.asked, self.holding, self.received) = (false, false, 0);
        if self.probe != Probe::None {
            self.probe = Probe::Wanted;
        }
    }

    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn wait<T>(&mut self, waker: &Waker) -> Poll<Result<T, Error>> {
        self.waker = Some(waker.clone());
        self.alarm.set(&mut Context::from_waker(waker), self.next_retry());
        self.ended.clone().map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
    }

    pub(super) fn poll_granted(&mut self, waker: &Waker) -> Poll<Result<(), Error>> {
        if self.request.claim == Claim::Resume { Poll::Ready(Ok(())) } else { self.wait(waker) }
    }

    /// Ready while the present connection has the hold.
    pub(super) fn poll_holding(&mut self, waker: &Waker) -> Poll<Result<Turn, Error>> {
        if self.holding && self.ended.is_none() { Poll::Ready(Ok(self.turn())) } else { self.wait(waker) }
    }

    pub(super) fn put_back(&mut self, delivery: Delivery, due: Instant) {
        if self.ended.is_none() {
            self.retries[delivery.lane() as usize].push_back((due, delivery));
        }
    }

    fn next_retry(&self) -> Option<Instant> {
        self.retries.iter().filter_map(|lane| lane.front()).map(|(due, _)| *due).min()
    }

    /// The next message that has arrived, control messages first.
    pub(super) fn take(&mut self) -> Option<Delivery> {
        loop {
            let delivery = Lane::BOTH.into_iter().find_map(|lane| self.take_from(lane as usize))?;
            if self.withdrawn.is_empty() || !self.withdrawn.contains(&delivery.seq) {
                return Some(delivery);
            }
        }
    }

    fn take_from(&mut self, lane: usize) -> Option<Delivery> {
        if !self.retries[lane].is_empty() {
            return self.retries[lane]
                .pop_front_if(|(due, _)| *due <= Instant::now())
                .map(|(_, delivery)| delivery);
        }
        loop {
            let delivery = self.take_unread(lane)?;
            self.live -= usize::from(delivery.is_live());
            match twins::meet(&delivery, self.turn()) {
                Showing::Show => return Some(delivery),
                Showing::Hide => {}
                Showing::HideAndAcknowledge => self.superfluous.push(delivery.seq),
            }
            self.allowance += 1;
        }
    }

    fn take_unread(&mut self, lane: usize) -> Option<Delivery> {
        let lane = &mut self.unread[lane];
        let unread = lane.front_mut()?;
        self.allowance = self.allowance.checked_sub(1)?;
        let record = Record::at(&unread.arrived.payload, unread.offset).expect("checked on arrival");
        (unread.offset, unread.seq) = (record.body.end, unread.seq + 1);
        let delivery =
            Delivery { arrived: unread.arrived.clone(), seq: unread.seq - 1, record, opened: None };
        if unread.offset == unread.arrived.payload.len() {
            lane.pop_front();
        }
        Some(delivery)
    }

    pub(super) fn poll_next(&mut self, waker: &Waker) -> Poll<Result<Delivery, Error>> {
        self.take().map_or_else(|| self.wait(waker), |delivery| Poll::Ready(Ok(delivery)))
    }

    /// As [`Hold::poll_next`], but `None` once the relay has said that it has nothing more.
    /// `asked` tells whether this caller has put the question; an answer to an earlier caller is
    /// out of date, and only clears the way.
    pub(super) fn poll_ready(
        &mut self,
        waker: &Waker,
        asked: &mut bool,
    ) -> Poll<Result<Option<Delivery>, Error>> {
        if let Some(delivery) = self.take() {
            return Poll::Ready(Ok(Some(delivery)));
        }
        match self.probe {
            Probe::Answered { delivered, .. } if self.received < delivered => {}
            Probe::Answered { delivered, had } if *asked && delivered == had => {
                self.probe = Probe::None;
                return Poll::Ready(Ok(None));
            }
            Probe::None | Probe::Wanted | Probe::Answered { .. } => {
                (self.probe, *asked) = (Probe::Wanted, true)
            }
            Probe::Asked { .. } => {}
        }
        self.wait(waker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_reconnect_a_probe_waits_for_the_grant() {
        let mut hold = Hold::new(Turn(1), &ReceiveOptions::default());
        hold.next_frame();
        hold.granted();
        assert!(hold.poll_ready(Waker::noop(), &mut false).is_pending());
        hold.disconnected();
        assert!(matches!(hold.next_frame(), Some(ClientFrame::Receive(_))));
        assert_eq!(hold.next_frame(), None);
        hold.granted();
        assert_eq!(hold.next_frame(), Some(ClientFrame::Poll(Turn(1), 0)));
    }
}
