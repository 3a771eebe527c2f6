//! One life of a bound actor, from a start to a stop or a failure.
//!
//! In ractor's mailbox a remote message would look like a local one, and nothing would tell when
//! its handler had returned. So it waits in a slot beside the mailbox, and a child of the actor
//! rings for it with a supervision event. It is still handled on the actor's own task, so stops,
//! kills, timers and children work as in any actor.

use std::{
    any::Any,
    convert::Infallible,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr as Fault, ActorRef, SpawnErr, SupervisionEvent};
use tokio::sync::oneshot;

use crate::Delivery;

tokio::task_local! {
    static HANDLING: Delivery;
}

/// In a handler: the delivery that brought its message, unless that came from within the process.
/// It names the sender, and its id tells a message that has come before.
pub fn delivery() -> Option<Delivery> {
    HANDLING.try_with(Delivery::clone).ok()
}

/// What became of a remote message.
pub(super) enum Handled {
    Done,
    Failed(String),
    /// The actor ended before it began with this one.
    Untouched,
}

struct Job<M> {
    message: M,
    delivery: Delivery,
    verdict: oneshot::Sender<Handled>,
}

struct Slot<M> {
    job: Mutex<Option<Job<M>>>,
    /// Set by a stop. A failure or a kill skips `post_stop`.
    stopped: AtomicBool,
}

pub(super) struct Life<M> {
    pub(super) actor: ActorRef<M>,
    bell: Bell,
    slot: Arc<Slot<M>>,
}

impl<M: ractor::Message> Life<M> {
    pub(super) async fn begin<A: Actor<Msg = M>>(
        actor: Arc<A>,
        arguments: A::Arguments,
    ) -> Result<Self, SpawnErr> {
        let bell = Bell(Actor::spawn(None, Idle, ()).await?.0.get_cell());
        let slot = Arc::new(Slot { job: Mutex::new(None), stopped: AtomicBool::new(false) });
        let host = Host { actor, slot: slot.clone(), bell: bell.0.get_id() };
        let (actor, _) = Actor::spawn(None, host, arguments).await?;
        bell.0.link(actor.get_cell());
        Ok(Self { actor, bell, slot })
    }

    pub(super) async fn handle(&self, message: M, delivery: Delivery) -> Handled {
        let (verdict, decided) = oneshot::channel();
        *self.slot.job.lock() = Some(Job { message, delivery, verdict });
        self.bell.0.notify_supervisor(SupervisionEvent::ActorStarted(self.bell.0.clone()));
        tokio::select! {
            biased;
            Ok(handled) = decided => handled,
            () = self.ended() => match self.slot.job.lock().take() {
                Some(_) => Handled::Untouched,
                None => Handled::Failed("the actor was killed while handling it".into()),
            },
        }
    }

    pub(super) async fn ended(&self) {
        self.actor.wait(None).await.ok();
    }

    pub(super) fn was_stopped(&self) -> bool {
        self.slot.stopped.load(SeqCst)
    }
}

struct Bell(ActorCell);

impl Drop for Bell {
    fn drop(&mut self) {
        self.0.kill();
    }
}

struct Idle;

impl Actor for Idle {
    type Msg = Infallible;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Infallible>, (): ()) -> Result<(), Fault> {
        Ok(())
    }
}

/// Runs `A` as it is, and takes remote messages when the bell rings.
struct Host<A: Actor> {
    actor: Arc<A>,
    slot: Arc<Slot<A::Msg>>,
    bell: ActorId,
}

impl<A: Actor> Host<A> {
    async fn take_job(&self, myself: ActorRef<A::Msg>, state: &mut A::State) -> Result<(), Fault> {
        let Some(Job { message, delivery, verdict }) = self.slot.job.lock().take() else { return Ok(()) };
        let handling = HANDLING.scope(delivery, async { self.actor.handle(myself, message, state).await });
        let outcome =
            AssertUnwindSafe(handling).catch_unwind().await.unwrap_or_else(|panic| Err(panicked(&*panic)));
        verdict
            .send(
                outcome.as_ref().map_or_else(|fault| Handled::Failed(fault.to_string()), |()| Handled::Done),
            )
            .ok();
        outcome
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Fault {
    let words = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    format!("panicked: {}", words.unwrap_or("no message")).into()
}

/// ractor tells only a supervisor, and this actor has none.
fn report(outcome: Result<(), Fault>) -> Result<(), Fault> {
    outcome.inspect_err(|fault| tracing::warn!(fault = ?fault.to_string(), "a bound actor failed"))
}

impl<A: Actor> Actor for Host<A> {
    type Msg = A::Msg;
    type State = A::State;
    type Arguments = A::Arguments;

    async fn pre_start(&self, myself: ActorRef<A::Msg>, arguments: A::Arguments) -> Result<A::State, Fault> {
        self.actor.pre_start(myself, arguments).await
    }

    async fn post_start(&self, myself: ActorRef<A::Msg>, state: &mut A::State) -> Result<(), Fault> {
        report(self.actor.post_start(myself, state).await)
    }

    async fn post_stop(&self, myself: ActorRef<A::Msg>, state: &mut A::State) -> Result<(), Fault> {
        self.slot.stopped.store(true, SeqCst);
        report(self.actor.post_stop(myself, state).await)
    }

    async fn handle(
        &self,
        myself: ActorRef<A::Msg>,
        message: A::Msg,
        state: &mut A::State,
    ) -> Result<(), Fault> {
        report(self.actor.handle(myself, message, state).await)
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<A::Msg>,
        event: SupervisionEvent,
        state: &mut A::State,
    ) -> Result<(), Fault> {
        report(match event {
            event if event.actor_id() != Some(self.bell) => {
                self.actor.handle_supervisor_evt(myself, event, state).await
            }
            SupervisionEvent::ActorStarted(_) => self.take_job(myself, state).await,
            _ => Err("the child that brings its remote messages was stopped".into()),
        })
    }
}
