//! The task that owns an agent's hold and fills its tray.
//!
//! On stdio it keeps the hold, to hear of mail. Over HTTP it has it only during a tool call, so an
//! agent that is thinking costs the node no memory and may come back through any node.

use std::{future::pending, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use waypost_client::{Claim, Delivery, Error, Event, HoldEnd, Load, Pull};

use super::{agent::Transport, page, tray::Tray};
use crate::{
    hold::{Hold, Reader},
    sessions::PATIENCE,
};

/// How many messages a look for orders asks for. Orders come first, and the rest is wasted.
const ORDERS_LIMIT: u64 = 16;
/// One more than a page holds, which tells that there is more.
const PAGE_LIMIT: u64 = page::MAX_MESSAGES as u64 + 1;
/// What a tray that is kept between calls may hold. The ack window bounds it first, unless
/// messages are settled from elsewhere.
const KEPT: Load = Load::new(1000, 32 << 20);
/// After an error, before the hold is taken again.
const REST: Duration = Duration::from_secs(1);

/// What a tool call wants in the tray.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Look {
    /// The operator's orders, if no other receiver would be displaced for them.
    Orders,
    /// Likewise, and those that come while the call waits, however much mail comes first.
    Watch,
    /// The hold, for a server that has just started.
    Start,
    /// All that is queued now, with this much of what attention holds.
    Mail(Pull),
}

type Ask = (Look, oneshot::Sender<Result<(), Error>>);

pub(super) struct Feed {
    pub(super) tray: watch::Sender<Tray>,
    asks: mpsc::Sender<Ask>,
    _task: AbortOnDropHandle<()>,
}

/// A tool call in progress.
pub(super) struct Attending<'a>(&'a Feed);

impl Drop for Attending<'_> {
    fn drop(&mut self) {
        self.0.tray.send_modify(|tray| tray.calls -= 1);
    }
}

impl Feed {
    pub(super) fn start(reader: Arc<Reader>, transport: Transport, page: u64) -> Self {
        let capacity = if transport == Transport::Http { Load::new(PAGE_LIMIT, page) } else { KEPT };
        let (tray, (asks, asked)) = (watch::Sender::new(Tray::new(capacity)), mpsc::channel(1));
        let feeder = Feeder {
            reader,
            transport,
            tray: tray.clone(),
            hold: None,
            stands_by: false,
            rests_until: Instant::now(),
        };
        Self { tray, asks, _task: AbortOnDropHandle::new(tokio::spawn(feeder.run(asked))) }
    }

    pub(super) fn attend(&self) -> Attending<'_> {
        self.tray.send_modify(|tray| tray.calls += 1);
        Attending(self)
    }

    pub(super) async fn look(&self, look: Look) -> Result<(), Error> {
        let (done, looked) = oneshot::channel();
        self.asks.send((look, done)).await.map_err(|_| Error::Closed)?;
        looked.await.unwrap_or(Err(Error::Closed))
    }
}

struct Feeder {
    reader: Arc<Reader>,
    transport: Transport,
    tray: watch::Sender<Tray>,
    hold: Option<Hold>,
    /// Whether to take the hold as soon as it is free.
    stands_by: bool,
    rests_until: Instant,
}

impl Feeder {
    async fn run(mut self, mut asks: mpsc::Receiver<Ask>) {
        let (mut tray, mut events) = (self.tray.subscribe(), self.reader.client.events());
        loop {
            let lets_go = self.transport == Transport::Http && self.hold.is_some();
            tokio::select! {
                biased;
                Some((look, done)) = asks.recv() => {
                    let looked = timeout(PATIENCE, self.look(look)).await.unwrap_or(Err(Error::Unconfirmed));
                    done.send(looked.inspect_err(|error| self.lose(error.clone()))).ok();
                }
                _ = async { tray.wait_for(|tray| tray.calls == 0).await.is_ok() }, if lets_go => {
                    self.hold = None;
                    self.tray.send_modify(|tray| tray.empty(None));
                }
                event = events.recv() => {
                    if matches!(event, Ok(Event::Reminder(reminder)) if reminder.wakes) {
                        self.tray.send_modify(|tray| tray.bell.reminder());
                    }
                }
                next = self.next() => match next {
                    Ok(delivery) => self.tray.send_modify(|tray| tray.add(delivery)),
                    Err(error) => self.lose(error),
                },
            }
        }
    }

    async fn next(&mut self) -> Result<Delivery, Error> {
        if self.hold.is_none() && self.stands_by {
            sleep_until(self.rests_until).await;
            self.hold = Some(self.reader.hold(Claim::Standby, None).await?);
            self.tray.send_modify(|tray| tray.empty(None));
        }
        match &mut self.hold {
            Some(hold) => hold.next().await,
            None => pending().await,
        }
    }

    fn lose(&mut self, error: Error) {
        let passes = !matches!(
            error,
            Error::HoldEnded(HoldEnd::Damaged { .. }) | Error::Closed | Error::AccessDenied(_)
        );
        if !matches!(error, Error::HoldEnded(HoldEnd::Superseded | HoldEnd::Busy) | Error::Unconfirmed) {
            tracing::warn!(%error, "lost the agent's outbox");
            self.rests_until = Instant::now() + REST;
        }
        (self.hold, self.stands_by) = (None, passes && self.transport == Transport::Stdio);
        self.tray.send_modify(|tray| match error {
            // The sound messages before the damage are still to be read.
            Error::HoldEnded(HoldEnd::Damaged { .. }) => tray.lost = Some(error),
            _ => tray.empty(Some(error)),
        });
    }

    async fn look(&mut self, look: Look) -> Result<(), Error> {
        let is_http = self.transport == Transport::Http;
        let (claim, limit, is_afresh) = match &look {
            Look::Orders => (Claim::IfFree, Some(ORDERS_LIMIT), false),
            Look::Watch => (Claim::IfFree, None, is_http),
            Look::Start => (Claim::Takeover, None, false),
            // A new hold leaves out what has expired or was purged since it was delivered.
            Look::Mail(_) => (Claim::Takeover, Some(PAGE_LIMIT), is_http || self.tray.borrow().is_light()),
        };
        self.hold.take_if(|_| is_afresh);
        let hold = match &mut self.hold {
            Some(hold) => hold,
            vacant => {
                self.tray.send_modify(|tray| tray.empty(None));
                vacant.insert(self.reader.hold(claim, limit.filter(|_| is_http)).await?)
            }
        };
        if let Look::Mail(pull) = look {
            hold.pull(pull, PAGE_LIMIT).await?;
        }
        let add = |delivery| {
            self.tray.send_modify(|tray| tray.add(delivery));
            true
        };
        hold.drain(add).await?;
        self.tray.send_modify(|tray| tray.unopened = hold.unopened());
        Ok(())
    }
}
