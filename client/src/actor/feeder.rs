//! Feeds an actor from its outbox, settles each message, and starts the actor again when it fails.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::FutureExt;
use ractor::{Actor, ActorRef, SpawnErr};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{SetOnce, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    life::{Handled, Life},
    port::{self, Answer},
};
use crate::{Client, Delivery, Error, Fate, Outcome, Pending, Receiver, Refusal, ReplyTo};

/// A life that lasted this long was a success, and the backoff starts over.
const SETTLED: Duration = Duration::from_secs(5);
/// Before a reply that was not stored is sent again.
const REPLY_PAUSE: Duration = Duration::from_secs(1);

fn pauses() -> ExponentialBackoff {
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(5));
    pauses.with_max_delay(Duration::from_secs(2)).without_max_times().build()
}

pub(super) struct Feeder<A: Actor> {
    client: Client,
    receiver: Receiver,
    actor: Arc<A>,
    arguments: A::Arguments,
    life: Life<A::Msg>,
    born: Instant,
    pauses: ExponentialBackoff,
    /// Closed when the application wants the actor stopped.
    published: watch::Sender<ActorRef<A::Msg>>,
    /// Requests whose replies are on their way to disk. The ack window bounds them.
    replying: JoinSet<()>,
    stopping: Arc<SetOnce<()>>,
}

impl<A: Actor<Msg: DeserializeOwned, Arguments: Clone>> Feeder<A> {
    pub(super) async fn start(
        client: Client,
        receiver: Receiver,
        actor: A,
        arguments: A::Arguments,
    ) -> Result<(Self, watch::Receiver<ActorRef<A::Msg>>), SpawnErr> {
        let actor = Arc::new(actor);
        let life = Life::begin(actor.clone(), arguments.clone()).await?;
        let (published, current) = watch::channel(life.actor.clone());
        let (born, pauses, replying, stopping) = (Instant::now(), pauses(), JoinSet::new(), Arc::default());
        Ok((
            Self { client, receiver, actor, arguments, life, born, pauses, published, replying, stopping },
            current,
        ))
    }

    pub(super) async fn run(mut self) -> Result<(), Error> {
        let served = self.serve().await;
        self.life.actor.stop(None);
        self.life.ended().await;
        self.stopping.set(()).ok();
        self.replying.join_all().await;
        served.and(self.client.confirm_acks().await)
    }

    async fn serve(&mut self) -> Result<(), Error> {
        loop {
            tokio::select! {
                biased;
                () = self.published.closed() => return Ok(()),
                () = self.life.ended() => {
                    if self.life.was_stopped() {
                        return Ok(());
                    }
                    self.restart().await;
                }
                delivery = self.receiver.next_held() => self.feed(delivery?).await?,
            }
            while self.replying.try_join_next().is_some() {}
        }
    }

    /// If the start fails, the life that has ended stays, and so this is tried again.
    async fn restart(&mut self) {
        if self.born.elapsed() >= SETTLED {
            self.pauses = pauses();
        }
        sleep(self.pauses.next().unwrap_or_default()).await;
        match Life::begin(self.actor.clone(), self.arguments.clone()).await {
            Ok(life) => {
                self.published.send_replace(life.actor.clone());
                self.life = life;
            }
            Err(error) => tracing::warn!(name = %self.client.name(), %error, "a bound actor did not start"),
        }
        self.born = Instant::now();
    }

    async fn feed(&mut self, delivery: Delivery) -> Result<(), Error> {
        if delivery.is_ciphertext() {
            tracing::warn!(id = %delivery.id(), "a bound actor cannot open a sealed message: left in the outbox");
            return Ok(());
        }
        let (message, answer) = match port::decode(delivery.body()) {
            Ok(decoded) => decoded,
            Err(error) => {
                let why = format!("cannot be decoded: {error}");
                let fate = delivery.reject(&why).await.map(|()| Fate::Dead);
                return self.failed(delivery, &why, fate).await;
            }
        };
        match self.life.handle(message, delivery.clone()).await {
            Handled::Done => self.succeeded(delivery, answer).await,
            Handled::Untouched => self.receiver.put_back(delivery, Duration::ZERO),
            Handled::Failed(why) => {
                self.life.ended().await;
                let fate = delivery.fail(&why).await;
                return self.failed(delivery, &why, fate).await;
            }
        }
        Ok(())
    }

    async fn succeeded(&mut self, delivery: Delivery, answer: Option<Answer>) {
        let Some(to) = delivery.reply_to() else { return delivery.ack() };
        // A request without a port learns that it was handled.
        let mut answer = answer.unwrap_or_else(|| async { Ok(b"null".to_vec()) }.boxed());
        if let Some(answer) = (&mut answer).now_or_never() {
            let mut pending = reply(&self.client, &to, &answer).await;
            let (client, stopping) = (self.client.clone(), self.stopping.clone());
            self.replying.spawn(async move {
                while is_worth_repeating(pending.await) {
                    if timeout(REPLY_PAUSE, stopping.wait()).await.is_ok() {
                        return;
                    }
                    pending = reply(&client, &to, &answer).await;
                }
                delivery.ack();
            });
            return;
        }
        // The actor has kept the port. Its answer may depend on later messages, so this one must
        // leave the window now.
        delivery.ack();
        let client = self.client.clone();
        tokio::spawn(async move { drop(reply(&client, &to, &answer.await).await) });
    }

    async fn failed(
        &mut self,
        delivery: Delivery,
        why: &str,
        fate: Result<Fate, Error>,
    ) -> Result<(), Error> {
        match fate {
            Ok(Fate::Again { after, .. }) => self.receiver.put_back(delivery, after),
            // The wait for the relay has been pause enough.
            Err(Error::Unconfirmed) => self.receiver.put_back(delivery, Duration::ZERO),
            Err(error) => return Err(error),
            Ok(Fate::Dead | Fate::Gone) => {
                tracing::warn!(id = %delivery.id(), ?why, "gave up on a message");
                if let Some(to) = delivery.reply_to() {
                    drop(self.client.reply_failure(&to, why).await);
                }
            }
        }
        Ok(())
    }
}

fn is_worth_repeating(outcome: Outcome) -> bool {
    outcome == Outcome::Unknown || matches!(outcome, Outcome::Refused(refusal) if !refusal.is_permanent())
}

async fn reply(client: &Client, to: &ReplyTo, answer: &Result<Vec<u8>, String>) -> Pending {
    let why = match answer {
        Ok(body) => match client.reply(to, body).await {
            pending if pending.outcome() != Some(Outcome::Refused(Refusal::TooLarge)) => return pending,
            _ => format!("the answer takes {} bytes, which is past the relay's limit", body.len()),
        },
        Err(why) => why.clone(),
    };
    client.reply_failure(to, &why).await
}
