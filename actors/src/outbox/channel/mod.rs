//! The forwarder of a channel's outbox: it has each message copied to each member, and then lets it go.
//!
//! A message stays in the channel until every member has it, so the channel's outbox is what a
//! full member catches up from. Nothing is written here per member.

mod cursors;
mod journey;
mod requests;
mod revival;
mod route;

use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use journey::Journey;
pub(super) use requests::is_member;
pub(crate) use revival::revive;
use route::Route;
use tokio::time::Instant;
use waypost_storage::{
    Error,
    state::{ChannelCommand, OutboxCommand, OutboxSummary},
    store::GroupId,
};
use waypost_transport::{Lane, Load, Name, Seq, Seqs, budget::Budget, call::Response, peer::Flow};

use super::{Sequel, call::Call, desk::Desk};

/// A full channel gives up on this part of what it holds at a time.
const SHED_PARTS: u64 = 8;
const ONE: Load = Load::new(1, 0);

pub(super) struct Forwarder {
    /// One for each shard.
    routes: Vec<Route>,
    /// The revisions of the channel and of the directory at which the members were read.
    enrolled: Option<(u64, u64)>,
    /// Messages below this have been let go, or are about to be.
    released: Seq,
    /// One release at a time, and one dismissal of members.
    releasing: Budget,
    dismissing: Budget,
    /// Live messages on their way. Each holds the permit of its request.
    flashes: FuturesUnordered<BoxFuture<'static, ()>>,
    /// Assumed until it has looked.
    has_backlog: bool,
}

impl Forwarder {
    pub(super) fn new(desk: &Desk) -> Self {
        let journey = |shard| Journey { site: desk.site.clone(), channel: desk.name.clone(), shard };
        Self {
            routes: GroupId::all().skip(1).map(journey).map(Route::new).collect(),
            enrolled: None,
            released: 0,
            releasing: Budget::new(ONE),
            dismissing: Budget::new(ONE),
            flashes: FuturesUnordered::new(),
            has_backlog: true,
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.has_backlog || !self.flashes.is_empty()
    }

    pub(super) fn full_members(&self) -> Vec<Name> {
        let routes = self.routes.iter().filter(|_| self.has_backlog);
        routes.flat_map(|route| route.cursors.full()).map(|(name, _)| name.clone()).collect()
    }

    /// Brings the members up to date, and returns the outbox as it was when they were read. So no
    /// message is let go without a look at all who had joined before it.
    fn enrol(&mut self, desk: &mut Desk) -> Result<OutboxSummary, Error> {
        let directory = desk.site.revision();
        let (outbox, members) = desk.read(|state, name| {
            let revisions = Some((state.channel(name)?.revision, directory));
            let is_stale = std::mem::replace(&mut self.enrolled, revisions) != revisions;
            Ok((state.outbox(name)?, is_stale.then(|| state.members(name)).transpose()?))
        })?;
        let Some(members) = members else { return Ok(outbox) };
        let (mut parties, mut former) = (vec![Vec::new(); self.routes.len()], Vec::new());
        for (member, membership) in members {
            if requests::has_lapsed(desk, &member, membership)? {
                former.push((member, membership.born));
            } else {
                parties[GroupId::of(&member).index() - 1].push((member, membership.since));
            }
        }
        self.routes.iter_mut().zip(parties).for_each(|(route, party)| route.enrol(party));
        // A dismissal under way changes the channel's revision, and so has this look taken again.
        if let Some(permit) = self.dismissing.try_take(ONE).filter(|_| !former.is_empty()) {
            desk.submit(OutboxCommand::Channel(ChannelCommand::Leave(former)), None, Sequel::Nothing, permit);
        }
        Ok(outbox)
    }

    /// Hands a live message to each member but its author, and answers with how many it reached.
    pub(super) fn flash(&mut self, desk: &mut Desk, call: Call, payload: Bytes) -> Result<(), Error> {
        self.enrol(desk)?;
        let from = &call.caller.line.name;
        let journeys = self.routes.iter().filter_map(|route| {
            let members: Vec<Name> = route.cursors.names().filter(|name| *name != from).cloned().collect();
            (!members.is_empty()).then(|| route.journey.clone().live(members, from.clone(), payload.clone()))
        });
        let answer = futures_util::future::join_all(journeys)
            .map(move |reached| call.reply(Ok(Response::Count(reached.into_iter().sum()))));
        self.flashes.push(answer.boxed());
        Ok(())
    }

    /// `is_crowded` tells whether a sender has been refused for want of room since any was made.
    pub(super) fn advance(
        &mut self,
        desk: &mut Desk,
        cx: &mut Context,
        now: Instant,
        is_crowded: bool,
    ) -> Result<(), Error> {
        while let Poll::Ready(Some(())) = self.flashes.poll_next_unpin(cx) {}
        self.has_backlog = desk.read(|state, name| state.outbox(name))?.load[Lane::Normal as usize].count > 0;
        if !self.has_backlog && !self.routes.iter().any(Route::is_travelling) {
            return Ok(());
        }
        let outbox = self.enrol(desk)?;
        let (end, is_open) = (outbox.last_seq + 1, desk.flow() == Flow::Open);
        for route in &mut self.routes {
            route.advance(desk, cx, if is_open { end } else { 0 })?;
        }
        let lowest = self.routes.iter().filter_map(|route| route.cursors.lowest()).fold(end, Seq::min);
        if lowest > self.released {
            if !desk.site.exports.hold(GroupId::of(&desk.name))
                && let Poll::Ready(permit) = self.releasing.poll_take(ONE, cx.waker())
            {
                let seqs = Seqs::from(std::mem::replace(&mut self.released, lowest)..lowest);
                desk.submit(OutboxCommand::Ack(seqs.clone()), None, Sequel::Released(seqs), permit);
            }
        } else if is_crowded && is_open && self.releasing.used() == Load::ZERO {
            self.shed(desk, cx, now, outbox)?;
        }
        Ok(())
    }

    /// Makes room by giving up on the oldest messages, if only full members still lack them. A
    /// channel that is full because its senders outrun the copying just has them wait.
    fn shed(
        &mut self,
        desk: &Desk,
        cx: &mut Context,
        now: Instant,
        outbox: OutboxSummary,
    ) -> Result<(), Error> {
        let settings = desk.site.settings();
        // A disk that is full stops every sender, and nothing is given up for that.
        let is_disk_full = desk.site.space(now, &desk.name)?.free < settings.min_free.0 + settings.max_body.0;
        if is_disk_full || self.routes.iter().any(Route::is_missing) {
            return Ok(());
        }
        let first = desk.read(|state, name| state.first_live(name, Lane::Normal, self.released))?;
        let Some(oldest) = first.map(|slice| slice.seqs.start) else { return Ok(()) };
        let most = oldest + outbox.load[Lane::Normal as usize].count.div_ceil(SHED_PARTS);
        let below = self.routes.iter().filter_map(|route| route.cursors.lowest_moving()).fold(most, Seq::min);
        if below > oldest {
            self.routes.iter_mut().for_each(|route| route.give_up_below(below, cx));
        }
        Ok(())
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        if self.has_backlog {
            self.routes[0].journey.site.abandoned.notify_waiters();
        }
    }
}
