//! Binding an actor to a name.

use std::sync::Arc;

use ractor::{Actor, ActorRef, SpawnErr};
use serde::de::DeserializeOwned;
use tokio::sync::{SetOnce, watch};

use super::feeder::Feeder;
use crate::{Client, Error, ReceiveOptions};

/// Why an actor was not bound.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// It cannot become the name's receiver.
    #[error(transparent)]
    Client(#[from] Error),
    /// Its `pre_start` failed.
    #[error(transparent)]
    Start(#[from] SpawnErr),
}

/// An actor that serves a name. Dropping this stops it in the background.
#[derive(Debug)]
#[must_use = "the actor stops when this is dropped"]
pub struct Bound<M> {
    /// The feeder stops when this is gone.
    actor: watch::Receiver<ActorRef<M>>,
    outcome: Arc<SetOnce<Result<(), Error>>>,
}

impl Client {
    /// Starts `actor` as the receiver of this peer's outbox, displacing any other.
    ///
    /// It is given one message at a time, in order, and each is acknowledged once its handler has
    /// succeeded. After a failure, a panic or a kill it is started again from `arguments`, and
    /// gets the same message again until the relay makes a dead letter of that.
    pub async fn bind<A>(&self, actor: A, arguments: A::Arguments) -> Result<Bound<A::Msg>, BindError>
    where
        A: Actor<Msg: DeserializeOwned, Arguments: Clone>,
    {
        self.bind_with(actor, arguments, ReceiveOptions::default()).await
    }

    /// As [`Client::bind`]. With [`Claim::Standby`](crate::Claim::Standby) it waits for the present
    /// receiver to go, and only then starts the actor.
    pub async fn bind_with<A>(
        &self,
        actor: A,
        arguments: A::Arguments,
        options: ReceiveOptions,
    ) -> Result<Bound<A::Msg>, BindError>
    where
        A: Actor<Msg: DeserializeOwned, Arguments: Clone>,
    {
        let receiver = self.receive_with(options).await?;
        let (feeder, actor) = Feeder::start(self.clone(), receiver, actor, arguments).await?;
        let outcome = Arc::new(SetOnce::new());
        let ending = outcome.clone();
        tokio::spawn(async move { ending.set(feeder.run().await).ok() });
        Ok(Bound { actor, outcome })
    }
}

impl<M> Bound<M> {
    /// The running actor, for messages from within the process, which are not durable. A restart
    /// makes a new one.
    pub fn actor(&self) -> ActorRef<M> {
        self.actor.borrow().clone()
    }

    /// Returns when it no longer serves the name: with `Ok` if the actor was stopped, and with an
    /// error if another receiver took over or the client stopped.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.outcome.wait().await.clone()
    }

    /// Lets the handler that is running finish, stops the actor, and waits until the relay has its
    /// replies and acknowledgements. The backlog stays in the outbox.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.actor);
        self.outcome.wait().await.clone()
    }
}
