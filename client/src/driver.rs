//! The task behind a client: keeps a session, and moves frames between it and the shared state.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use tokio::time::{Instant, sleep};
use waypost_transport::{
    Lane, Load,
    alarm::Alarm,
    budget::Budget,
    ending::{Ending, Hangup},
    frame::{ClientFrame, RelayFrame, Turn, Welcome, max_payload},
    inlet::Arrival,
    message::{self, SizeLimit},
    quic::{DATA_IN_FLIGHT, Link},
};

use crate::{
    Error, Event,
    client::Shared,
    dial::{CONNECT_TIMEOUT, Dialer, Greeted, hang_up, patience},
    renewal,
};

/// How long a client without a timeout keeps trying once it is closed.
const CLOSING_GRACE: Duration = Duration::from_secs(30);
/// A session that lasted this long was a success, and the backoff starts over.
const SETTLED: Duration = Duration::from_secs(1);

pub(crate) async fn run(
    shared: Arc<Shared>,
    dialer: Dialer,
    greeted: Option<Greeted<Welcome>>,
    limit: Option<Duration>,
) {
    let mut driver = Driver { shared, alarm: Alarm::default(), closing_since: None, stop: Error::Closed };
    if let Err(error) = driver.keep_session(&dialer, greeted, limit).await {
        driver.stop = error;
    }
}

struct Driver {
    shared: Arc<Shared>,
    alarm: Alarm,
    closing_since: Option<Instant>,
    stop: Error,
}

/// Whatever ends the task, the runtime's own shutdown included, nobody is left waiting on it.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.sending.lock().stop(&self.stop);
        self.shared.receiving.lock().stop(&self.stop);
        self.shared.stopped.set(self.stop.clone()).ok();
        self.shared.progress.notify_waiters();
    }
}

impl Driver {
    async fn keep_session(
        &mut self,
        dialer: &Dialer,
        mut greeted: Option<Greeted<Welcome>>,
        own_limit: Option<Duration>,
    ) -> Result<(), Error> {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(20))
            .with_max_delay(Duration::from_secs(2))
            .with_jitter()
            .without_max_times();
        let (mut backoff, mut relay_limit) = (pauses.build(), CONNECT_TIMEOUT);
        loop {
            let attempt = match greeted.take() {
                Some(greeted) => Ok(greeted),
                None => self.offline(dialer.dial(own_limit.unwrap_or(relay_limit))).await?,
            };
            let error = match attempt {
                Ok(session) => {
                    let began = Instant::now();
                    relay_limit = session.answer.connect;
                    let lost;
                    (lost, greeted) = self.online(dialer, session).await?;
                    if began.elapsed() >= SETTLED {
                        backoff = pauses.build();
                    }
                    lost
                }
                Err(error) => error,
            };
            if matches!(error, Error::AccessDenied(_)) {
                return Err(error);
            }
            tracing::debug!(%error, "no session; trying again");
            self.shared.events.send(Event::Disconnected(error)).ok();
            if greeted.is_none() {
                self.offline(sleep(backoff.next().unwrap_or_default())).await?;
            }
        }
    }

    /// Runs `work` while deadlines keep passing. Fails when the client has closed.
    async fn offline<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = pin!(work);
        poll_fn(|cx| {
            self.shared.driver.register(cx.waker());
            self.keep_time(cx, Instant::now(), None, None)?;
            work.as_mut().poll(cx).map(Ok)
        })
        .await
    }

    /// Runs a session and returns why it was lost, with the next if another node has answered
    /// meanwhile. Fails when the client has closed.
    async fn online(
        &mut self,
        dialer: &Dialer,
        Greeted { link, answer: welcome, relay }: Greeted<Welcome>,
    ) -> Result<(Error, Option<Greeted<Welcome>>), Error> {
        let shared = self.shared.clone();
        let mut session = Session::begin(&shared, link, welcome, dialer);
        let others = || dialer.relays.all().into_iter().filter(|other| *other != relay).collect();
        let (mut rescue, mut rescued) = (None, None);
        let ended = poll_fn(|cx| {
            shared.driver.register(cx.waker());
            let now = Instant::now();
            let mut due = match session.advance(cx, now) {
                Ok(due) => due,
                Err(hangup) => return Poll::Ready(Ok(hangup)),
            };
            // A silent node is given up only once another has answered.
            match session.suspect_from() {
                Some(from) if now >= from => {
                    let dial = || async {
                        loop {
                            match dialer.dial_among(others(), welcome.connect).await {
                                Ok(greeted) => break greeted,
                                Err(_) => sleep(SETTLED).await,
                            }
                        }
                    };
                    if let Poll::Ready(greeted) =
                        rescue.get_or_insert_with(|| Box::pin(dial())).as_mut().poll(cx)
                    {
                        rescued = Some(greeted);
                        return Poll::Ready(Ok(Hangup::Local(
                            Ending::Replaced,
                            format!("{relay} has fallen silent"),
                        )));
                    }
                }
                from => (rescue, due) = (None, from.map_or(due, |from| from.min(due))),
            }
            let progressed = session.link.data.outlet.stall().progressed();
            self.keep_time(cx, now, progressed, Some(due))?;
            Poll::Pending
        })
        .await;
        shared.sending.lock().disconnected();
        shared.receiving.lock().disconnected();
        shared.calls.lock().disconnected();
        match &ended {
            Ok(hangup) => hangup.close(&session.link.connection),
            Err(_) => hang_up(&session.link.connection).await,
        }
        if !matches!(&ended, Ok(Hangup::Lost(error)) if Ending::Restart.caused(error)) {
            dialer.relays.demote(&relay);
        }
        ended.map(|hangup| (hangup.into(), rescued))
    }

    fn keep_time(
        &mut self,
        cx: &mut Context,
        now: Instant,
        link_progressed: Option<Instant>,
        session_due: Option<Instant>,
    ) -> Result<(), Error> {
        let mut sending = self.shared.sending.lock();
        if sending.expire(now, link_progressed) {
            self.shared.progress.notify_waiters();
        }
        let (sends_due, sends_settled) = (sending.next_deadline(), sending.is_empty());
        drop(sending);

        let mut closing_due = None;
        // Sends that have a deadline of their own get all of it.
        if self.shared.is_closing() && (sends_settled || sends_due.is_none()) {
            let due = *self.closing_since.get_or_insert(now) + self.shared.timeout.unwrap_or(CLOSING_GRACE);
            if now >= due || (sends_settled && self.shared.is_confirmed()) {
                return Err(Error::Closed);
            }
            closing_due = Some(due);
        }
        self.alarm.set(cx, [sends_due, session_due, closing_due].into_iter().flatten().min());
        Ok(())
    }
}

struct Session<'a> {
    shared: &'a Arc<Shared>,
    link: Link,
    welcome: Welcome,
    dialer: &'a Dialer,
    /// How long the node may be silent, if there is another to try.
    patience: Option<Duration>,
    /// Messages handed to QUIC that the relay has not yet received, by lane.
    in_flight: [Budget; 2],
    /// When the control stream last had something to say.
    spoke: Instant,
}

impl<'a> Session<'a> {
    fn begin(shared: &'a Arc<Shared>, mut link: Link, welcome: Welcome, dialer: &'a Dialer) -> Self {
        // The relay's limit may have been higher when it stored what it now delivers.
        let largest = |lane| max_payload(SizeLimit::CEILING, lane);
        link.data.inlet.set_limits(shared.receiving.lock().connected(welcome.window), largest(Lane::Normal));
        link.control.inlet.set_limits(Budget::new(Load::UNLIMITED), largest(Lane::Control));
        shared.sending.lock().connected(welcome.size_limit);
        shared.awaited.lock().connected(welcome.window);
        shared.events.send(Event::Connected).ok();
        let in_flight = [Budget::new(DATA_IN_FLIGHT.part(128)), Budget::new(DATA_IN_FLIGHT)];
        let patience = dialer.relays.are_several().then(|| patience(&link.connection));
        Self { shared, link, welcome, dialer, patience, in_flight, spoke: Instant::now() }
    }

    /// When the node will have left the control stream unanswered for too long.
    fn suspect_from(&mut self) -> Option<Instant> {
        let (known, since) = (self.patience?, self.link.control.outlet.stall().waiting_since()?);
        if since.elapsed() >= known / 2 {
            self.patience = Some(patience(&self.link.connection));
        }
        self.patience.map(|patience| since + patience)
    }

    /// With sends outstanding and another node to try, it looks sooner whether this one is there.
    fn heartbeat(&self) -> Duration {
        let hurried = self.patience.filter(|_| !self.shared.sending.lock().is_empty());
        hurried.map_or(self.welcome.heartbeat, |patience| self.welcome.heartbeat.min(patience))
    }

    /// Reads and writes all that can be, and returns when to look again.
    fn advance(&mut self, cx: &mut Context, now: Instant) -> Result<Instant, Hangup> {
        for lane in Lane::BOTH {
            while let Poll::Ready(arrival) = self.link.lane(lane).inlet.poll_next(cx, now) {
                self.dispatch(now, arrival?)?;
            }
        }
        self.shared.sending.lock().pass_stuck(now);
        let sent = Lane::BOTH.map(|lane| self.transmit(cx, now, lane)).contains(&true);
        let stuck_due = self.shared.sending.lock().stuck_due();
        let heartbeat = self.heartbeat();
        let acks_due = self.speak(now, heartbeat, sent);
        self.link.control.outlet.flush(cx)?;
        self.link.data.outlet.flush(cx)?;

        // The heartbeat is pending output like any other, so a link that is dead in either
        // direction runs this clock out.
        let stalls = self.link.control.outlet.stall().waiting_since().map(|since| since + self.welcome.stall);
        if stalls.is_some_and(|due| now >= due) {
            let detail = format!("the relay has received nothing for {:?}", self.welcome.stall);
            return Err(Hangup::Local(Ending::Stalled, detail));
        }
        Ok([acks_due, stuck_due, stalls].into_iter().flatten().fold(self.spoke + heartbeat, Instant::min))
    }

    fn dispatch(
        &mut self,
        now: Instant,
        Arrival { mut head, payload, permit }: Arrival<RelayFrame>,
    ) -> Result<(), Hangup> {
        let Shared { sending, receiving, calls, traffic, progress, .. } = &**self.shared;
        head.enclosure().into_iter().for_each(|enclosure| *enclosure = payload.clone());
        match head {
            RelayFrame::Answer(answer) => {
                sending.lock().answered(now, answer).map_err(Hangup::protocol)?;
                progress.notify_waiters();
            }
            RelayFrame::Room(to, lane, allowance) => sending.lock().room(&to, lane, allowance),
            RelayFrame::Holding(turn) => receiving.lock().with_hold(turn, |hold| hold.granted()),
            RelayFrame::HoldEnded(Turn::REPLIES, end) => self.shared.awaited.lock().ended(now, &end),
            RelayFrame::HoldEnded(turn, end) => {
                receiving.lock().with_hold(turn, |hold| hold.end(end.into()));
                progress.notify_waiters();
            }
            RelayFrame::Drained(turn, count) => receiving.lock().with_hold(turn, |hold| hold.drained(count)),
            RelayFrame::Deliver(turn, run) => {
                message::check(&payload, run.count).map_err(Hangup::protocol)?;
                traffic.lock().received += Load::new(run.count.into(), payload.len() as u64);
                if turn == Turn::REPLIES {
                    self.shared.awaited.lock().arrived(now, &run, &payload);
                }
                receiving.lock().with_hold(turn, |hold| hold.arrived(self.shared, run, payload, permit));
            }
            RelayFrame::Relays(relays) => {
                self.dialer.relays.learn(relays);
                self.patience = self.dialer.relays.are_several().then(|| patience(&self.link.connection));
            }
            RelayFrame::Certificate(certificate) => {
                renewal::adopt(self.shared, self.dialer, certificate).map_err(Hangup::protocol)?
            }
            RelayFrame::Live(turn, run, _) => {
                message::check(&payload, 1).map_err(Hangup::protocol)?;
                receiving.lock().with_hold(turn, |hold| hold.flashed(self.shared, run, payload));
            }
            RelayFrame::Reminder(turn, reminder) => {
                receiving.lock().with_hold(turn, |_| drop(self.shared.events.send(Event::Reminder(reminder))))
            }
            RelayFrame::Withdrawn(turn, seqs) => {
                receiving.lock().with_hold(turn, |hold| hold.withdrawn(&seqs));
                progress.notify_waiters();
            }
            RelayFrame::Acked => {
                receiving.lock().acks.confirm_oldest();
                progress.notify_waiters();
            }
            RelayFrame::Reply(id, outcome) => calls.lock().replied(id, outcome),
        }
        Ok(())
    }

    /// Hands QUIC a few round trips' worth of batches. What waits longer waits in the queue,
    /// where recipients take turns and small messages gather into batches.
    fn transmit(&mut self, cx: &mut Context, now: Instant, lane: Lane) -> bool {
        if !self.shared.sending.lock().has_work(lane) {
            return false;
        }
        let in_flight = &self.in_flight[lane as usize];
        let round_trip = self.link.lane(lane).outlet.round_trip_bytes();
        let is_open =
            |room: Load| room.count > 0 && room.bytes > 0 && in_flight.used().bytes < 4 * round_trip;
        let mut sent = false;
        while is_open(in_flight.room()) || is_open(in_flight.watch(cx.waker())) {
            let Some((frame, payload)) = self.shared.sending.lock().next_frame(now, lane, round_trip) else {
                break;
            };
            let ClientFrame::Send(batch) = &frame else {
                self.link.control.outlet.push(&frame, payload, None);
                continue;
            };
            self.shared.traffic.lock().sent += Load::new(batch.count.into(), payload.len() as u64);
            let permit = in_flight.try_take(Load::one(payload.len()));
            self.link.lane(lane).outlet.push(&frame, payload, permit);
            sent = true;
        }
        // Looking at a message can end it: the relay's size limit may have changed.
        self.shared.progress.notify_waiters();
        sent
    }

    /// Queues control frames, and returns when waiting acknowledgements are due.
    fn speak(&mut self, now: Instant, heartbeat: Duration, hurry: bool) -> Option<Instant> {
        let (mut receiving, mut calls) = (self.shared.receiving.lock(), self.shared.calls.lock());
        let mut awaited = self.shared.awaited.lock();
        if self.shared.is_closing() {
            receiving.acks.hurry();
        }
        let heartbeat = |spoke| (now >= spoke + heartbeat).then_some(ClientFrame::Ping);
        while let Some(frame) = receiving
            .next_frame(now, hurry)
            .or_else(|| calls.next_frame())
            .or_else(|| awaited.next_frame(now))
            .or_else(|| heartbeat(self.spoke))
        {
            self.link.control.outlet.push(&frame, Bytes::new(), None);
            self.spoke = now;
        }
        receiving.acks.due().into_iter().chain(awaited.due()).min()
    }
}
