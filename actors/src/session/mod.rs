//! The session actor: one peer's connection. It owns both streams and the ack window.

mod confirmations;
mod inbound;
mod passage;
mod published;
mod replies;
mod window;

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use confirmations::Confirmations;
use parking_lot::Mutex;
use passage::Passages;
use ractor::ActorCell;
use tokio::time::Instant;
use waypost_storage::state::{Peer, Policy};
use waypost_transport::{
    Lane, Load, Name, Seqs, Timestamp,
    budget::{Budget, Permit},
    ending::{Ending, Hangup},
    frame::{Incarnation, MAX_RANGES, RelayFrame, Run, Turn, Welcome, max_payload},
    message,
    quic::{DATA_IN_FLIGHT, Link},
};
use window::Window;

use crate::{
    directory::ToDirectory,
    line::Line,
    mailbox::{self, Behavior, Fault, Next},
    renewal::Renewal,
    rights::Rights,
    site::Site,
};

/// Control traffic has its own budgets, which draw on no pool.
const CONTROL: Load = Load::new(256, 128 << 10);
/// Requests that wait for an event, and so must not hold a control permit.
const WAITS: Load = Load::new(1 << 17, 4 << 20);
/// Receipts may wait for days, and must not use up the room for other waits.
const RECEIPTS: Load = Load::new(1 << 14, 1 << 20);
/// After this many frames the session looks at its mailbox again.
const FRAMES_PER_TURN: usize = 256;

pub(crate) enum ToSession {
    /// A frame for this lane's stream.
    Emit(Lane, RelayFrame),
    /// `slots` are its part of the ack window. The letter's own permit covers its memory.
    Deliver { turn: Turn, run: Run, payload: Bytes, slots: Permit },
    /// These messages have left the outbox, by whomever.
    Freed(Turn, Seqs),
}

/// A connection whose peer is known.
pub(crate) struct Greeted {
    pub(crate) link: Link,
    pub(crate) name: Name,
    pub(crate) incarnation: Incarnation,
    pub(crate) record: (Peer, Policy),
    /// The directory's revision before the record was read.
    pub(crate) revision: u64,
    /// Its certificate, unless that never expires or is another node's concern.
    pub(crate) renewal: Option<Renewal>,
}

pub(crate) struct Session {
    site: Arc<Site>,
    line: Arc<Line>,
    link: Link,
    welcome: Welcome,
    silence: Duration,
    window: Option<Window>,
    /// The window of the client's reply outbox.
    replies: Option<Window>,
    last_turn: Option<Turn>,
    confirmations: Confirmations,
    waits: Budget,
    receipts: Budget,
    /// Outboxes that may hold a wait of this session's.
    waiting_at: HashSet<Name>,
    inquiries: crate::inspect::Inquiries,
    passages: Passages,
    renewal: Option<Renewal>,
}

impl Session {
    pub(crate) fn spawn(site: &Arc<Site>, parent: ActorCell, greeted: Greeted) {
        let Greeted { mut link, name, incarnation, record: (peer, policy), revision, renewal } = greeted;
        let (grounds, welcome) = (&site.grounds, site.settings().welcome(peer.profile));
        let allowance = grounds.roster.allowance(&name, &grounds.pools.inbound);
        let largest = |lane| max_payload(welcome.size_limit, lane);
        link.data.inlet.set_limits(allowance.credit.clone(), largest(Lane::Normal));
        link.control.inlet.set_limits(Budget::new(CONTROL), largest(Lane::Control));
        let is_guest = link.is_shared();
        if !is_guest {
            link.control.outlet.push(&welcome, Bytes::new(), None);
            let relays = site.cluster.relays().map(RelayFrame::Relays);
            relays.iter().for_each(|relays| link.control.outlet.push(relays, Bytes::new(), None));
        }
        let path = format!("{}/{name}", if is_guest { "guest" } else { "session" });
        mailbox::spawn(grounds.under(parent, path), |own| {
            let line = Arc::new(Line {
                is_guest,
                incarnation,
                mailbox: own.clone(),
                rights: Mutex::new(Rights::of(&name, &peer, &policy)),
                allowance,
                outbound: [Budget::new(CONTROL), grounds.pools.outbound.share(DATA_IN_FLIGHT)],
                ending: OnceLock::new(),
                name,
            });
            grounds.roster.join(&line);
            published::introduce(site, &line, &link);
            // The directory tells only those on the roster of a change.
            if site.revision() != revision && crate::directory::inform(site, &line).is_err() {
                line.end(Ending::Restart, "the directory cannot be read");
            }
            let (silence, waits) = (site.settings().profile(peer.profile).silence, Budget::new(WAITS));
            Self {
                site: site.clone(),
                line,
                link,
                welcome,
                silence,
                window: None,
                replies: None,
                last_turn: None,
                confirmations: Confirmations::default(),
                waits,
                receipts: Budget::new(RECEIPTS),
                waiting_at: HashSet::new(),
                inquiries: Default::default(),
                passages: Passages::default(),
                renewal,
            }
        });
    }

    /// On a slow link a run goes in several frames, so that its first message need not wait for its last.
    fn deliver(&mut self, turn: Turn, mut run: Run, mut payload: Bytes, memory: Permit) {
        let outlet = &mut self.link.lane(run.lane).outlet;
        let frame_bytes =
            if run.count > 1 && !self.line.is_guest { outlet.round_trip_bytes() } else { u64::MAX };
        while run.count > 1 && payload.len() as u64 > frame_bytes {
            let part = message::prefix_or_first(&payload, Load::new(u64::from(run.count) - 1, frame_bytes));
            let head = RelayFrame::Deliver(turn, Run { count: part.count as u32, ..run.clone() });
            outlet.push(&head, payload.split_to(part.bytes as usize), None);
            (run.first, run.count) = (run.first + part.count, run.count - part.count as u32);
        }
        outlet.push(&RelayFrame::Deliver(turn, run), payload, Some(memory));
    }

    fn new_window(&self, turn: Turn) -> Window {
        let control = Budget::new(Load::new(self.site.settings().control_messages, u64::MAX));
        Window::new(turn, [control, self.site.grounds.pools.windows.share(self.welcome.window)])
    }

    fn window_of(&mut self, turn: Turn) -> Option<&mut Window> {
        self.window.iter_mut().chain(&mut self.replies).find(|window| window.turn == turn)
    }

    /// What still holds a slot was not acknowledged here, so its receiver is told not to bother with it.
    fn free(&mut self, turn: Turn, seqs: &Seqs, permit: Permit) {
        let Some(window) = self.window_of(turn) else { return };
        let (mut withdrawn, mut permit) = (window.held_among(seqs), Some(permit));
        window.free(seqs);
        while !withdrawn.is_empty() {
            let frame = RelayFrame::Withdrawn(turn, withdrawn.take_ranges(MAX_RANGES));
            self.link.control.outlet.push(&frame, Bytes::new(), permit.take_if(|_| withdrawn.is_empty()));
        }
    }

    fn close_window(&mut self, turn: Turn) {
        self.replies.take_if(|window| window.turn == turn);
        if self.window.take_if(|window| window.turn == turn).is_some() {
            self.site.router.wake_outbox(&self.line.name);
        }
    }

    /// Reads and writes all that can be, and returns when the session times out.
    fn exchange(&mut self, cx: &mut Context, now: Instant) -> Result<Result<Option<Instant>, Hangup>, Fault> {
        if let Some(hangup) = self.line.ending.get() {
            return Ok(Err(hangup.clone()));
        }
        if let Some(renewal) = &mut self.renewal
            && let Some(certificate) = renewal.poll(&self.site, &self.line, now)?
        {
            self.link.control.outlet.push(&RelayFrame::Certificate(certificate), Bytes::new(), None);
        }
        if let Err(hangup) = self.unpark(cx)? {
            return Ok(Err(hangup));
        }
        for lane in Lane::BOTH {
            for frames in 1..=FRAMES_PER_TURN {
                let Poll::Ready(arrival) = self.link.lane(lane).inlet.poll_next(cx, now) else { break };
                let accepted = match arrival {
                    Ok(arrival) => self.receive_frame(now, lane, arrival)?,
                    Err(hangup) => Err(hangup),
                };
                if let Err(hangup) = accepted {
                    return Ok(Err(hangup));
                }
                if frames == FRAMES_PER_TURN {
                    cx.waker().wake_by_ref();
                }
            }
        }
        let relayed = self.unpark(cx)?.and_then(|()| self.relay(cx, now));
        Ok(relayed.and_then(|()| self.flush(cx, now)))
    }

    fn flush(&mut self, cx: &mut Context, now: Instant) -> Result<Option<Instant>, Hangup> {
        let Link { control, data, .. } = &mut self.link;
        for permit in self.confirmations.take(now, control.outlet.has_output() || data.outlet.has_output()) {
            control.outlet.push(&RelayFrame::Acked, Bytes::new(), Some(permit));
        }
        self.link.control.outlet.flush(cx)?;
        self.link.data.outlet.flush(cx)?;
        // The client's own session keeps the time, and a node that falls silent loses its connection.
        if self.line.is_guest {
            return Ok(None);
        }
        Ok(self
            .stranding(now)?
            .into_iter()
            .chain(self.confirmations.due())
            .chain([self.deadline(now)?])
            .min())
    }

    fn deadline(&self, now: Instant) -> Result<Instant, Hangup> {
        let channels = [&self.link.control, &self.link.data];
        let stalled = channels.iter().filter_map(|channel| channel.outlet.stall().waiting_since()).min();
        let stalls = stalled.map(|since| since + self.welcome.stall);
        if stalls.is_some_and(|due| now >= due) {
            return Err(Hangup::Local(
                Ending::Stalled,
                format!("the peer has received nothing for {:?}", self.welcome.stall),
            ));
        }
        // A frame that stops halfway holds memory, however lively the other stream is.
        let halfway = channels
            .iter()
            .filter(|channel| channel.inlet.is_mid_frame())
            .map(|channel| channel.inlet.heard());
        let heard = if self.link.control.inlet.is_held_back() {
            now
        } else {
            channels[0].inlet.heard().max(channels[1].inlet.heard())
        };
        let silent = halfway.fold(heard, Instant::min) + self.silence;
        if now >= silent {
            return Err(Hangup::Local(
                Ending::Silent,
                format!("the peer has sent nothing for {:?}", self.silence),
            ));
        }
        Ok(stalls.map_or(silent, |stalls| stalls.min(silent)))
    }
}

impl Behavior for Session {
    type Message = ToSession;

    fn handle(&mut self, now: Instant, message: ToSession, permit: Permit) -> Result<(), Fault> {
        match message {
            // A guest does not hear the client's pings.
            ToSession::Emit(_, RelayFrame::Acked) if !self.line.is_guest => {
                self.confirmations.owe(now, permit)
            }
            ToSession::Emit(lane, mut frame) => {
                if let RelayFrame::HoldEnded(turn, _) = frame {
                    self.close_window(turn);
                }
                let payload = frame.enclosure().map(std::mem::take).unwrap_or_default();
                self.link.lane(lane).outlet.push(&frame, payload, Some(permit));
            }
            ToSession::Deliver { turn, run, payload, slots } => {
                if let Some(window) = self.window_of(turn) {
                    window.delivered(&run, &payload, slots);
                    self.site.observer().meters.delivered(run.count.into(), run.sent_at, run.redelivered);
                    self.deliver(turn, run, payload, permit);
                }
            }
            ToSession::Freed(turn, seqs) => self.free(turn, &seqs, permit),
        }
        Ok(())
    }

    fn advance(&mut self, cx: &mut Context, now: Instant) -> Result<Next, Fault> {
        let exchanged = self.exchange(cx, now)?;
        published::window(&self.line, self.window.as_ref());
        Ok(match exchanged {
            Ok(deadline) => Next::Wait(deadline),
            Err(hangup) => {
                self.line.ending.set(hangup).ok();
                Next::Stop
            }
        })
    }
}

/// The one way that a session ends, whatever the cause. Its permits go with its fields.
impl Drop for Session {
    fn drop(&mut self) {
        let (site, line) = (&self.site, &self.line);
        let hangup =
            line.ending.get_or_init(|| Hangup::Local(Ending::Restart, "the session was restarted".into()));
        self.link.close(hangup);
        self.passages.close(hangup);
        match hangup {
            Hangup::Local(Ending::Protocol | Ending::Stalled | Ending::Silent | Ending::Kicked, _) => {
                tracing::info!(peer = %line.name, reason = %hangup, "ended a session");
            }
            _ => tracing::debug!(peer = %line.name, reason = %hangup, "a session ended"),
        }
        if !line.is_guest {
            site.observer().disconnected(&line.name, hangup);
        }
        let now = Timestamp::now();
        site.grounds.roster.leave(line, now);
        self.window = None;
        self.waiting_at.iter().chain([&line.name]).for_each(|name| site.router.wake_outbox(name));
        if let Some(permit) = site.grounds.pools.farewells.try_take(Load::one(0)).filter(|_| !line.is_guest) {
            site.router.tell_directory(ToDirectory::Left(line.name.clone(), now), permit);
        }
    }
}
