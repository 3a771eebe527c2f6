//! Keeps a round going for every waiting pile while there is a relay.

use std::{collections::HashMap, fs::File, sync::Arc, time::Duration};

use tokio::{sync::broadcast, task::JoinSet};
use waypost_storage::joined;

use super::{
    Pile, Spool, SpoolError, Tally,
    bell::Bell,
    round::{Courier, PROBE},
    sealing::Sealing,
    turn::Intent,
};
use crate::{Client, Credentials, Error, Event, Load, Options};

/// How long a forwarder that is told to stop waits for answers, so as to leave nothing in doubt.
const GRACE: Duration = Duration::from_secs(2);

/// How long a [`Forwarder`] runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// Until it is told to stop.
    Stopped,
    /// Until then, or until nothing is waiting.
    Drained,
}

/// The one user of a spool that passes its messages on.
#[derive(Debug)]
pub struct Forwarder {
    courier: Arc<Courier>,
    bell: Bell,
    rounds: JoinSet<Result<Ended, SpoolError>>,
    /// Piles that have a round, and the number at which it began.
    busy: HashMap<Pile, u64>,
    windows: HashMap<Pile, Load>,
    /// Piles that cannot be read on from some number. The others are not held up.
    damaged: HashMap<Pile, (u64, SpoolError)>,
    tally: Tally,
    _claim: File,
}

type Ended = (Pile, Result<(Tally, Load), SpoolError>);

impl Spool {
    /// Claims the spool and starts to connect, as the spool's owner.
    ///
    /// No message is given up on. `options.timeout` only bounds one round, after which the
    /// catalogue learns what was not stored; `None` stands for the default.
    pub fn forwarder(&self, credentials: Credentials, options: Options) -> Result<Forwarder, SpoolError> {
        let (claim, bell) = self.0.claim()?;
        let acting_as = Some(self.0.owner.clone()).filter(|owner| *owner != credentials.name);
        let sealing = Sealing { guest: acting_as.is_some(), ..Sealing::default() };
        let timeout = options.timeout.or(Options::default().timeout);
        let client = Client::start(credentials, Options { acting_as, timeout, ..options })?;
        Ok(Forwarder {
            courier: Arc::new(Courier { spool: self.clone(), client, loading: Default::default(), sealing }),
            bell,
            rounds: JoinSet::new(),
            busy: HashMap::new(),
            windows: HashMap::new(),
            damaged: HashMap::new(),
            tally: Tally::default(),
            _claim: claim,
        })
    }
}

impl Forwarder {
    /// Its client's events: connections, and destinations that are held.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.courier.client.events()
    }

    /// Forwards until `stop` completes, or as `until` says. Dropping the future is safe, as a crash is.
    ///
    /// It fails at once if the disk does or the relay denies access, and at the end if a pile is damaged.
    pub async fn run(mut self, until: Until, stop: impl Future<Output = ()>) -> Result<Tally, SpoolError> {
        let worked = tokio::select! {
            worked = self.work(until) => worked,
            () = stop => Ok(()),
        };
        let landed = match tokio::time::timeout(GRACE, self.land()).await {
            Ok(landed) => landed,
            Err(_) => {
                self.abandon_sends();
                self.land().await
            }
        };
        self.abandon_sends();
        let closed = self.courier.client.clone().close().await;
        worked.and(landed).and(closed.map_err(Into::into))?;
        self.damaged.drain().next().map_or(Ok(self.tally), |(_, (_, damage))| Err(damage))
    }

    async fn work(&mut self, until: Until) -> Result<(), SpoolError> {
        let mut events = self.events();
        loop {
            if !self.dispatch().await? && until == Until::Drained {
                return Ok(());
            }
            tokio::select! {
                biased;
                error = self.courier.client.stopped() => return Err(error.into()),
                Some(ended) = self.rounds.join_next() => self.note(joined(ended)?)?,
                rung = self.bell.rung() => rung?,
                // Any event may stand for a missed `Connected`.
                _ = events.recv() => {}
            }
        }
    }

    /// Starts the rounds that can start, and tells whether any work is left.
    async fn dispatch(&mut self) -> Result<bool, SpoolError> {
        let survey = self.courier.spool.0.turn(Intent::Quiet, |turn| {
            let waiting = turn.catalogue.queues.iter().filter(|(pile, _)| !pile.is_dead());
            Ok(waiting.map(|(pile, queue)| (pile.clone(), queue.head.number)).collect())
        });
        let waiting: HashMap<Pile, u64> = survey.await?;
        self.windows.retain(|pile, _| waiting.contains_key(pile));
        self.damaged.retain(|pile, (head, _)| waiting.get(pile) == Some(head));
        let (online, has_work) = (self.courier.client.is_connected(), waiting.len() > self.damaged.len());
        for (pile, head) in waiting {
            // Offline, a round would only put messages in doubt.
            if online && !self.damaged.contains_key(&pile) && !self.busy.contains_key(&pile) {
                self.busy.insert(pile.clone(), head);
                let (courier, window) = (self.courier.clone(), self.windows.remove(&pile).unwrap_or(PROBE));
                self.rounds.spawn(async move {
                    let outcome = courier.round(&pile, window).await;
                    Ok((pile, outcome))
                });
            }
        }
        Ok(has_work)
    }

    fn note(&mut self, (pile, outcome): Ended) -> Result<(), SpoolError> {
        let head = self.busy.remove(&pile).expect("it had a round");
        match outcome {
            Ok((tally, window)) => {
                self.tally += tally;
                self.windows.insert(pile, window);
            }
            Err(error) if error.is_damage() => {
                tracing::error!(to = %pile.to, %error, "spooled messages are held");
                self.damaged.insert(pile, (head, error));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Waits for the rounds that are under way.
    async fn land(&mut self) -> Result<(), SpoolError> {
        while let Some(ended) = self.rounds.join_next().await {
            self.note(joined(ended)?)?;
        }
        Ok(())
    }

    /// Ends every send now, each as refused or as unknown.
    fn abandon_sends(&self) {
        let shared = self.courier.client.shared();
        shared.sending.lock().stop(&Error::Closed);
        shared.progress.notify_waiters();
        self.courier.sealing.abandoned.set(()).ok();
    }
}

/// The next forwarder must not find this one's client still sending.
impl Drop for Forwarder {
    fn drop(&mut self) {
        self.abandon_sends();
    }
}
