//! A shard's timer for messages with a time to live. It needs no outbox to be running.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use waypost_storage::{
    Error,
    state::{Applied, Command, EXPIRY_STEP},
    store::Group,
};
use waypost_transport::{
    Load, Timestamp,
    alarm::Alarm,
    budget::{Budget, Permit},
};

use crate::{outbox::ToOutbox, site::Site};

/// Each round costs a write, so what expires within this of the last round waits for company.
/// Nothing is delivered past its time meanwhile.
const GRAIN: Duration = Duration::from_millis(50);
/// Word to outboxes that they have yet to read.
const NOTICES: Load = Load::new(4096, u64::MAX);

pub(crate) struct Expiry {
    site: Arc<Site>,
    group: Group,
    notices: Budget,
    round: Option<(BoxFuture<'static, Result<Applied, Error>>, Permit)>,
    last_round: Timestamp,
    /// The next expiry, if it has been read since the last entry was applied.
    known: Option<Option<Timestamp>>,
    alarm: Alarm,
}

impl Expiry {
    pub(crate) fn new(site: Arc<Site>, group: Group) -> Self {
        let (round, last_round, known, alarm) = Default::default();
        Self { site, group, notices: Budget::new(NOTICES), round, last_round, known, alarm }
    }

    /// Any entry may bring the next expiry forward.
    pub(crate) fn entry_applied(&mut self) {
        self.known = None;
    }

    pub(crate) fn advance(&mut self, cx: &mut Context) -> Result<(), Error> {
        if let Some((round, permit)) = &mut self.round {
            let Poll::Ready(Applied::Expired(ended)) = round.poll_unpin(cx)? else { return Ok(()) };
            for (name, seqs) in ended {
                if let Some(outbox) = self.site.router.outbox(&name) {
                    outbox.post(ToOutbox::Expired(seqs), permit.split(Load::one(0)));
                }
            }
            (self.round, self.known) = (None, None);
        }
        let next = self.known.map_or_else(|| self.group.read(|state| state.next_expiry()), Ok)?;
        let Some(next) = *self.known.insert(next) else { return Ok(()) };
        let due = if next <= self.last_round { next } else { next.max(self.last_round.plus(GRAIN)) };
        let now = Timestamp::now();
        if now < due {
            self.alarm.set(cx, Some(due.as_deadline(Instant::now())));
        } else if let Poll::Ready(permit) =
            self.notices.poll_take(Load::new(EXPIRY_STEP as u64, 0), cx.waker())
        {
            let group = self.group.clone();
            self.round = Some((async move { group.apply(Command::Expire(now)).await }.boxed(), permit));
            self.last_round = now;
            cx.waker().wake_by_ref();
        }
        Ok(())
    }
}
