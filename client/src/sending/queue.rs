//! All of a client's unconfirmed messages: their windows, deadlines and turns on the link.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use tokio::{sync::broadcast, time::Instant};
use waypost_transport::{
    codec::Malformed,
    frame::{Answer, ClientFrame},
    message::record_size,
};

use super::{Breaker, Message, NotStored, Pending, destination::Destination, flight::Flight};
use crate::{Deferral, Error, Event, Lane, Load, Name, Options, Refusal, SizeLimit};

#[derive(Default)]
struct LaneQueue {
    /// Only destinations that have unconfirmed messages.
    destinations: HashMap<Name, Destination>,
    /// Those with something to transmit, served in turn.
    rota: VecDeque<Name>,
    /// The sum of the destinations' loads. Each lane has the capacity to itself.
    load: Load,
    flight: Flight,
}

pub(crate) struct Sending {
    lanes: [LaneQueue; 2],
    /// Messages ever queued. A new destination numbers on from here, past whatever the relay
    /// remembers of an earlier one for the same recipient.
    numbered: u64,
    peer_window: Load,
    capacity: Load,
    timeout: Option<Duration>,
    wait_for_room: bool,
    size_limit: SizeLimit,
    online: bool,
    /// Set once the driver has stopped.
    stopped: Option<Refusal>,
    /// No destination's deadline is before this.
    next_check: Option<Instant>,
    link_progressed: Option<Instant>,
    events: broadcast::Sender<Event>,
}

impl Sending {
    pub(crate) fn new(options: &Options, events: broadcast::Sender<Event>) -> Self {
        Self {
            lanes: Default::default(),
            numbered: 0,
            peer_window: options.peer_window,
            capacity: options.ack_capacity,
            timeout: options.timeout,
            wait_for_room: options.wait_for_room,
            size_limit: SizeLimit::DEFAULT,
            online: false,
            stopped: None,
            next_check: None,
            link_progressed: None,
            events,
        }
    }

    pub(crate) fn size_limit(&self) -> SizeLimit {
        self.size_limit
    }

    pub(crate) fn is_online(&self) -> bool {
        self.online
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lanes.iter().all(|lane| lane.destinations.is_empty())
    }

    pub(crate) fn has_work(&self, lane: Lane) -> bool {
        let LaneQueue { rota, flight, .. } = &self.lanes[lane as usize];
        !rota.is_empty() && flight.has_room()
    }

    /// Lets batches go past those that are stuck.
    pub(crate) fn pass_stuck(&mut self, now: Instant) {
        self.lanes.iter_mut().for_each(|lane| lane.flight.expire(now));
    }

    /// When that next has something to do.
    pub(crate) fn stuck_due(&self) -> Option<Instant> {
        self.lanes.iter().filter_map(|lane| lane.flight.due()).min()
    }

    /// Queues `message` unless a window is full. The flag tells whether the driver must look.
    pub(super) fn offer(
        &mut self,
        to: &Name,
        message: &mut Message,
        chain: Option<&Breaker>,
    ) -> Option<(Pending, bool)> {
        let oversized = !self.size_limit.on(message.lane).allows(message.headers.len(), message.body.len());
        let refusal = self.stopped.or(oversized.then_some(Refusal::TooLarge)).map(NotStored::Refused);
        if let Some(failure) = chain.and_then(|chain| chain.get().copied()).or(refusal) {
            chain.inspect(|chain| _ = chain.set(failure));
            return Some((Pending::failed(to, failure), false));
        }
        let size = Load::one(record_size(message.headers.len(), message.body.len()));
        let lane = &mut self.lanes[message.lane as usize];
        let free = self.capacity.left_after(lane.load);
        let destination = match lane.destinations.get_mut(to) {
            Some(destination) => {
                // A recipient holds no more than is free, so one that is stuck leaves room for others.
                let grown = destination.load() + size;
                if !grown.fits(self.peer_window.min(free)) {
                    let reason = if grown.fits(self.peer_window) {
                        Deferral::AckCapacity
                    } else {
                        Deferral::PeerWindow
                    };
                    if destination.refusal().is_none() && self.online {
                        report(&self.events, to, destination, reason);
                    }
                    return None;
                }
                destination
            }
            None if size.fits(free) || lane.load == Load::ZERO => {
                let fresh = Destination::new(Instant::now(), to, message.lane, self.numbered);
                lane.destinations.entry(to.clone()).or_insert(fresh)
            }
            None => {
                self.events.send(Event::Deferred { to: to.clone(), reason: Deferral::AckCapacity }).ok();
                return None;
            }
        };
        if !self.online {
            report(&self.events, to, destination, Deferral::Offline);
        }
        self.numbered += 1;
        lane.load += size;
        let pending = destination.push(message, chain);
        Some((pending, schedule(&mut lane.rota, to, destination)))
    }

    /// The next frame for `lane`'s stream.
    pub(crate) fn next_frame(
        &mut self,
        now: Instant,
        lane: Lane,
        bytes: u64,
    ) -> Option<(ClientFrame, Bytes)> {
        let limit = self.size_limit;
        while self.has_work(lane) {
            let to = self.lanes[lane as usize].rota.pop_front()?;
            let frame = self.update(&to, lane, |destination, flight| {
                destination.scheduled = false;
                let frame = destination.next_frame(limit, bytes)?;
                if destination.unanswered() == 1 {
                    destination.departure = Some(flight.depart(now));
                }
                Some(frame)
            });
            if let Some(frame) = frame.flatten() {
                return Some(frame);
            }
        }
        None
    }

    pub(crate) fn answered(&mut self, now: Instant, answer: Answer) -> Result<(), Malformed> {
        let (to, lane, mut departure) = (answer.to.clone(), answer.lane, None);
        let outcome = self.update(&to, lane, |destination, _| {
            departure = destination.departure.take();
            destination.answered(now, answer)
        });
        self.lanes[lane as usize].flight.answered(now, departure);
        outcome.unwrap_or(Ok(()))
    }

    pub(crate) fn room(&mut self, to: &Name, lane: Lane, allowance: Load) {
        self.update(to, lane, |destination, _| destination.room(allowance));
    }

    pub(crate) fn connected(&mut self, size_limit: SizeLimit) {
        (self.online, self.size_limit) = (true, size_limit);
    }

    pub(crate) fn disconnected(&mut self) {
        let link = self.link_progressed.take();
        self.online = false;
        self.lanes.iter_mut().for_each(|lane| lane.flight = Flight::default());
        self.update_all(|destination| {
            destination.credit(link);
            destination.disconnected();
        });
    }

    pub(crate) fn stop(&mut self, error: &Error) {
        let refusal =
            if matches!(error, Error::AccessDenied(_)) { Refusal::Forbidden } else { Refusal::Unavailable };
        (self.online, self.stopped) = (false, Some(refusal));
        self.update_all(|destination| destination.give_up(refusal));
    }

    /// Gives up on destinations that have gone without progress. Returns whether it looked.
    pub(crate) fn expire(&mut self, now: Instant, link_progressed: Option<Instant>) -> bool {
        self.link_progressed = link_progressed;
        let Some(timeout) = self.timeout else { return false };
        if self.is_empty() || self.next_check.is_some_and(|check| now < check) {
            return false;
        }
        let (online, mut next_check) = (self.online, None);
        self.update_all(|destination| match destination.progressed(link_progressed).checked_add(timeout) {
            Some(deadline) if now >= deadline => {
                destination.give_up(destination.refusal().filter(|_| online).unwrap_or(Refusal::Unavailable));
            }
            deadline => next_check = next_check.into_iter().chain(deadline).min(),
        });
        self.next_check = next_check;
        true
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.next_check.filter(|_| !self.is_empty())
    }

    fn update_all(&mut self, mut change: impl FnMut(&mut Destination)) {
        for lane in Lane::BOTH {
            for to in self.lanes[lane as usize].destinations.keys().cloned().collect::<Vec<_>>() {
                self.update(&to, lane, |destination, _| change(destination));
            }
        }
    }

    /// Every change to a destination but a push passes here, which keeps the totals and the rota true.
    fn update<T>(
        &mut self,
        to: &Name,
        lane: Lane,
        change: impl FnOnce(&mut Destination, &mut Flight) -> T,
    ) -> Option<T> {
        let lane = &mut self.lanes[lane as usize];
        let company = lane.destinations.len();
        let destination = lane.destinations.get_mut(to)?;
        destination.set_company(company);
        let before = destination.load();
        let outcome = change(destination, &mut lane.flight);
        if !self.wait_for_room {
            destination.give_up_if_refused();
        }
        lane.load -= before - destination.load();
        if destination.load() == Load::ZERO {
            if lane.destinations.remove(to).is_some_and(|gone| gone.scheduled) {
                lane.rota.retain(|other| other != to);
            }
            return Some(outcome);
        }
        let refused = destination.refusal().filter(|refusal| !refusal.is_permanent()).map(Deferral::Refused);
        if let Some(reason) = if self.online { refused } else { Some(Deferral::Offline) } {
            report(&self.events, to, destination, reason);
        }
        schedule(&mut lane.rota, to, destination);
        Some(outcome)
    }
}

fn schedule(rota: &mut VecDeque<Name>, to: &Name, destination: &mut Destination) -> bool {
    let due = !destination.scheduled && destination.is_ready();
    if due {
        destination.scheduled = true;
        rota.push_back(to.clone());
    }
    due
}

fn report(events: &broadcast::Sender<Event>, to: &Name, destination: &mut Destination, reason: Deferral) {
    if destination.reported.replace(reason) != Some(reason) {
        events.send(Event::Deferred { to: to.clone(), reason }).ok();
    }
}
