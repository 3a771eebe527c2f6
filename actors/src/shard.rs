//! The shard actor: gathers its outboxes' commands into Raft entries, and returns the results in order.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use waypost_storage::{
    Error,
    log::Body,
    state::{Command, Proposal},
    store::{Group, Ticket},
};
use waypost_transport::{Load, budget::Permit};

use crate::{
    expiry::Expiry,
    mailbox::{Behavior, Fault, Mailbox, Next},
    outbox::{Sequel, ToOutbox, revive},
    site::Site,
};

/// While this many entries await their sync, further commands gather into the next.
const ENTRIES_IN_FLIGHT: usize = 2;
/// An entry takes no further command past either of these.
const ENTRY_COMMANDS: usize = 1024;
const ENTRY_BYTES: u64 = 4 << 20;
/// What a shard takes in a second while a follower that catches up would otherwise never do so.
/// It falls with the square of the follower's lag.
const PACED: Load = Load::new(5000, 8 << 20);

pub(crate) struct Submission {
    pub(crate) command: Command,
    pub(crate) body: Option<Body>,
    pub(crate) outbox: Mailbox<ToOutbox>,
    pub(crate) sequel: Sequel,
}

type Returns = Vec<(Mailbox<ToOutbox>, Sequel, Permit)>;

pub(crate) struct Shard {
    group: Group,
    gathered: VecDeque<(Submission, Permit)>,
    /// One at a time, so that entries keep their order.
    proposing: Option<(BoxFuture<'static, Result<Ticket, Error>>, Returns)>,
    in_flight: VecDeque<(Ticket, Returns)>,
    expiry: Expiry,
    /// No entry begins before this.
    paced: Option<Instant>,
    is_deposed: bool,
    channels: BoxFuture<'static, Result<Infallible, Fault>>,
}

impl Shard {
    pub(crate) fn new(site: Arc<Site>, group: Group) -> Self {
        Self {
            channels: revive(site.clone(), group.clone()).boxed(),
            expiry: Expiry::new(site, group.clone()),
            group,
            gathered: VecDeque::new(),
            proposing: None,
            in_flight: VecDeque::new(),
            paced: None,
            is_deposed: false,
        }
    }

    fn begin_entry(&mut self, now: Instant) {
        let (mut commands, mut bodies, mut returns, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
        while commands.len() < ENTRY_COMMANDS
            && bytes < ENTRY_BYTES
            && let Some((Submission { command, body, outbox, sequel }, permit)) = self.gathered.pop_front()
        {
            bytes += permit.load().bytes;
            commands.push(command);
            bodies.extend(body);
            returns.push((outbox, sequel, permit));
        }
        let pause = bytes as f64 / PACED.bytes as f64 + commands.len() as f64 / PACED.count as f64;
        self.paced = self.group.overrun().map(|times| now + Duration::from_secs_f64(pause * times * times));
        let group = self.group.clone();
        self.proposing =
            Some((async move { group.propose(Proposal::new(commands, bodies)).await }.boxed(), returns));
    }
}

impl Behavior for Shard {
    type Message = Submission;

    fn handle(&mut self, _: Instant, submission: Submission, permit: Permit) -> Result<(), Fault> {
        self.gathered.push_back((submission, permit));
        Ok(())
    }

    fn advance(&mut self, cx: &mut Context, now: Instant) -> Result<Next, Fault> {
        let Poll::Pending = self.channels.poll_unpin(cx)?;
        match self.work(cx, now) {
            // Its outboxes stop with it, and their clients ask whoever leads next.
            Err(Error::Deposed) => {
                (self.is_deposed, self.proposing) = (true, None);
                self.in_flight.clear();
                Ok(Next::Stop)
            }
            outcome => Ok(Next::Wait(outcome?)),
        }
    }
}

impl Shard {
    /// Returns when to look again.
    fn work(&mut self, cx: &mut Context, now: Instant) -> Result<Option<Instant>, Error> {
        if self.is_deposed {
            return Err(Error::Deposed);
        }
        loop {
            while let Some((ticket, _)) = self.in_flight.front_mut()
                && let Poll::Ready(results) = ticket.poll_unpin(cx)?
                && let Some((_, returns)) = self.in_flight.pop_front()
            {
                for ((outbox, sequel, permit), applied) in returns.into_iter().zip(results) {
                    outbox.post(ToOutbox::Applied(sequel, applied), permit);
                }
                self.expiry.entry_applied();
            }
            self.expiry.advance(cx)?;
            if self.proposing.is_none()
                && !self.gathered.is_empty()
                && self.in_flight.len() < ENTRIES_IN_FLIGHT
            {
                if self.paced.is_some_and(|until| now < until) {
                    return Ok(self.paced);
                }
                self.begin_entry(now);
            }
            let Some((mut proposing, returns)) = self.proposing.take() else { return Ok(None) };
            match proposing.poll_unpin(cx)? {
                Poll::Ready(ticket) => self.in_flight.push_back((ticket, returns)),
                Poll::Pending => {
                    self.proposing = Some((proposing, returns));
                    return Ok(None);
                }
            }
        }
    }
}
