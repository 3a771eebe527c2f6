//! The bounded mailbox, and the ractor actor that runs a [`Behavior`] behind one.
//!
//! ractor's mailboxes have no bound, so nothing is cast but through [`Mailbox::post`], which
//! demands a permit. The permit travels with the message and on into whatever answers it, so
//! handlers never wait for one.

use std::{
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Wake, Waker},
    time::Duration,
};

use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, ActorRuntime, ActorStatus, SupervisionEvent};
use tokio::{sync::oneshot, time::Instant};
use waypost_transport::{alarm::Alarm, budget::Permit};

use crate::{
    census::{Census, Entry, Listing},
    inspect::Vitals,
};

/// What makes an actor fail.
pub(crate) type Fault = ActorProcessingErr;

pub(crate) enum Next {
    /// Until a message, a wake, or this time.
    Wait(Option<Instant>),
    Stop,
}

/// An actor's logic. Neither method can wait. ractor skips `post_stop` on a panic or a kill, so
/// whatever must happen at the end belongs in `Drop`.
pub(crate) trait Behavior: Send + 'static {
    type Message: Send + 'static;

    fn handle(&mut self, now: Instant, message: Self::Message, permit: Permit) -> Result<(), Fault>;

    /// Does the work that messages and wakes have made possible. It runs once after all that was
    /// queued together, so work is batched under load and a lone message waits for nothing.
    fn advance(&mut self, cx: &mut Context, now: Instant) -> Result<Next, Fault>;
}

enum Envelope<M> {
    Letter(M, Permit),
    /// One at most is queued, so it needs no permit.
    Wake,
}

struct Slot<M: Send + 'static> {
    actor: ActorRef<Envelope<M>>,
    vitals: Arc<Vitals>,
    wake_queued: AtomicBool,
}

impl<M: Send + 'static> Wake for Slot<M> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.wake_queued.swap(true, SeqCst) {
            self.actor.send_message(Envelope::Wake).ok();
        }
    }
}

pub(crate) struct Mailbox<M: Send + 'static>(Arc<Slot<M>>);

impl<M: Send + 'static> Clone for Mailbox<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Send + 'static> Mailbox<M> {
    /// If the actor has stopped, the message and the permit are dropped.
    pub(crate) fn post(&self, message: M, permit: Permit) {
        self.0.vitals.letters.fetch_add(1, SeqCst);
        self.0.actor.send_message(Envelope::Letter(message, permit)).ok();
    }

    /// Has [`Behavior::advance`] run.
    pub(crate) fn wake(&self) {
        self.0.wake_by_ref();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.vitals.letters.load(SeqCst) == 0
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.actor.get_status() >= ActorStatus::Stopping
    }

    pub(crate) fn vitals(&self) -> &Arc<Vitals> {
        &self.0.vitals
    }

    pub(crate) fn cell(&self) -> ActorCell {
        self.0.actor.get_cell()
    }
}

/// Where a new actor goes in the tree.
pub(crate) struct Placement<'a> {
    pub(crate) census: &'a Census,
    pub(crate) parent: ActorCell,
    pub(crate) path: String,
    /// Its mailbox fills, but it does nothing for this long.
    pub(crate) backoff: Duration,
}

/// Starts an actor. Its mailbox takes messages at once.
pub(crate) fn spawn<B: Behavior>(
    place: Placement,
    build: impl FnOnce(&Mailbox<B::Message>) -> B,
) -> Mailbox<B::Message> {
    let (start, started) = oneshot::channel();
    let (actor, _) =
        ActorRuntime::spawn_linked_instant(None, Runner::<B>(PhantomData), started, place.parent.clone())
            .expect("only a name can be taken");
    let vitals = Arc::new(Vitals::new());
    let entry =
        Entry { path: place.path, cell: actor.get_cell(), parent: place.parent, vitals: vitals.clone() };
    let listing = place.census.list(entry);
    let mailbox = Mailbox(Arc::new(Slot { actor, vitals, wake_queued: AtomicBool::new(false) }));
    let (slot, waker) = (mailbox.0.clone(), Waker::from(mailbox.0.clone()));
    let running = Running {
        behavior: build(&mailbox),
        slot,
        waker,
        alarm: Alarm::default(),
        backoff: place.backoff,
        listing,
    };
    start.send(Box::new(running)).ok();
    mailbox.wake();
    mailbox
}

struct Runner<B>(PhantomData<fn() -> B>);

struct Running<B: Behavior> {
    behavior: B,
    slot: Arc<Slot<B::Message>>,
    waker: Waker,
    alarm: Alarm,
    backoff: Duration,
    listing: Listing,
}

impl<B: Behavior> Running<B> {
    fn take_turn(
        &mut self,
        myself: &ActorCell,
        now: Instant,
        envelope: Envelope<B::Message>,
    ) -> Result<(), Fault> {
        let Self { behavior, slot, waker, alarm, .. } = self;
        match envelope {
            Envelope::Letter(message, permit) => {
                behavior.handle(now, message, permit)?;
                if slot.vitals.letters.fetch_sub(1, SeqCst) > 1 || slot.wake_queued.load(SeqCst) {
                    slot.wake_by_ref();
                    return Ok(());
                }
            }
            Envelope::Wake => slot.wake_queued.store(false, SeqCst),
        }
        let cx = &mut Context::from_waker(waker);
        match behavior.advance(cx, now)? {
            Next::Wait(deadline) => alarm.set(cx, deadline),
            Next::Stop => myself.stop(None),
        }
        Ok(())
    }
}

impl<B: Behavior> Actor for Runner<B> {
    type Msg = Envelope<B::Message>;
    /// Emptied on a stop, because ractor would hand it to the supervisor and delay its `Drop`.
    type State = Option<Box<Running<B>>>;
    type Arguments = oneshot::Receiver<Box<Running<B>>>;

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        started: Self::Arguments,
    ) -> Result<Self::State, Fault> {
        Ok(Some(started.await?))
    }

    async fn post_start(&self, _: ActorRef<Self::Msg>, state: &mut Self::State) -> Result<(), Fault> {
        if let Some(backoff) =
            state.as_ref().map(|running| running.backoff).filter(|backoff| !backoff.is_zero())
        {
            tokio::time::sleep(backoff).await;
        }
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<Self::Msg>, state: &mut Self::State) -> Result<(), Fault> {
        if let Some(mut running) = state.take() {
            running.listing.cause = None;
        }
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        envelope: Self::Msg,
        state: &mut Self::State,
    ) -> Result<(), Fault> {
        let Some(running) = state else { return Ok(()) };
        let now = Instant::now();
        running.slot.vitals.begin(now);
        let outcome = running.take_turn(&myself, now, envelope);
        running.slot.vitals.end();
        outcome.inspect_err(|fault| running.listing.cause = Some(fault.to_string().into()))
    }

    /// Children of these actors are started on demand, so one that fails is only reported.
    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        _: &mut Self::State,
    ) -> Result<(), Fault> {
        if let SupervisionEvent::ActorFailed(child, fault) = event {
            tracing::error!(actor = %child.get_id(), %fault, "an actor failed");
        }
        Ok(())
    }
}

/// An actor that takes no messages and lives as long as its future.
pub(crate) struct Job(pub(crate) futures_util::future::BoxFuture<'static, Fault>);

impl Behavior for Job {
    type Message = std::convert::Infallible;

    fn handle(&mut self, _: Instant, message: Self::Message, _: Permit) -> Result<(), Fault> {
        match message {}
    }

    fn advance(&mut self, cx: &mut Context, _: Instant) -> Result<Next, Fault> {
        match self.0.as_mut().poll(cx) {
            std::task::Poll::Ready(fault) => Err(fault),
            std::task::Poll::Pending => Ok(Next::Wait(None)),
        }
    }
}
