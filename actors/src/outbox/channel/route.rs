//! A channel's members on one shard, and the errands that are under way to them.

use std::{
    ops::ControlFlow,
    task::{Context, Poll},
};

use futures_util::{FutureExt, future::BoxFuture};
use waypost_storage::{Error, state::Slice};
use waypost_transport::{Lane, Load, Name, Seq, budget::Budget, frame::MAX_BATCH};

use super::{
    cursors::{Cursors, Track},
    journey::{Journey, Landing},
};
use crate::{fanout::Party, outbox::desk::Desk};

/// What the copies of one step come to, for all its members together.
const STEP_BYTES: u64 = 4 << 20;
/// The most runs that a step reads, unless it is a single one.
const STEP_READ: Load = Load::new(64, 1 << 20);

type Travel = Option<BoxFuture<'static, Result<Landing, Error>>>;

pub(super) struct Route {
    pub(super) journey: Journey,
    pub(super) cursors: Cursors,
    /// By [`Track`].
    copying: [Travel; 2],
    missing: Travel,
    /// Awaits room at the members that are full.
    watch: Option<BoxFuture<'static, Vec<Name>>>,
    memory: Budget,
}

impl Route {
    pub(super) fn new(journey: Journey) -> Self {
        let memory = journey.site.grounds.pools.outbound.share(Load::UNLIMITED);
        Self {
            journey,
            cursors: Cursors::default(),
            copying: [None, None],
            missing: None,
            watch: None,
            memory,
        }
    }

    /// Replaces the members. Room is no longer awaited at any that has gone.
    pub(super) fn enrol(&mut self, members: Party) {
        self.cursors.enrol(members);
        self.watch = None;
    }

    pub(super) fn is_travelling(&self) -> bool {
        self.is_missing() || self.watch.is_some() || self.copying.iter().any(Option::is_some)
    }

    pub(super) fn is_missing(&self) -> bool {
        self.missing.is_some()
    }

    /// Turns what its full members lack below `end` into their dead letters.
    pub(super) fn give_up_below(&mut self, end: Seq, cx: &mut Context) {
        let party = self.cursors.give_up_below(end);
        if !party.is_empty() {
            self.missing = Some(self.journey.clone().miss(party, end).boxed());
            cx.waker().wake_by_ref();
        }
    }

    /// Brings its members towards `end`.
    pub(super) fn advance(&mut self, desk: &Desk, cx: &mut Context, end: Seq) -> Result<(), Error> {
        loop {
            let mut has_news = self.collect(cx)?;
            for track in [Track::Front, Track::Rear] {
                has_news |= self.copying[track as usize].is_none() && self.depart(desk, track, end)?;
            }
            if self.watch.is_none() && self.cursors.full().next().is_some() {
                let full = self.cursors.full().map(|(name, lack)| (name.clone(), lack)).collect();
                (self.watch, has_news) = (Some(self.journey.clone().await_room(full).boxed()), true);
            }
            if !has_news {
                return Ok(());
            }
        }
    }

    /// Returns whether any errand has come back.
    fn collect(&mut self, cx: &mut Context) -> Result<bool, Error> {
        let mut has_news = false;
        for travel in self.copying.iter_mut().chain([&mut self.missing]) {
            let Some(Poll::Ready(landing)) = travel.as_mut().map(|travel| travel.poll_unpin(cx)) else {
                continue;
            };
            let Landing { track, party, progress } = landing?;
            (*travel, has_news) = (None, true);
            for (index, (name, cursor)) in party.iter().enumerate() {
                let progress = progress.get(index).copied().flatten();
                let (next, lacks) =
                    progress.map_or((*cursor, None), |progress| (progress.next, progress.lacks));
                self.cursors.arrive(track.unwrap_or(Track::Rear), name, next, lacks);
                self.watch.take_if(|_| lacks.is_some());
            }
        }
        if let Some(Poll::Ready(names)) = self.watch.as_mut().map(|watch| watch.poll_unpin(cx)) {
            names.iter().for_each(|name| self.cursors.has_room(name));
            (self.watch, has_news) = (None, true);
        }
        Ok(has_news)
    }

    /// Returns whether anyone on `track` lacked anything.
    fn depart(&mut self, desk: &Desk, track: Track, end: Seq) -> Result<bool, Error> {
        let Some((start, members)) = self.cursors.next_start(track, end) else { return Ok(false) };
        let bytes = (STEP_BYTES / members).min(MAX_BATCH.bytes);
        let slices = look_ahead(desk, start..end, bytes)?;
        let party = self.cursors.depart(track, start..slices.last().map_or(end, |last| last.seqs.end));
        if slices.is_empty() {
            party.iter().for_each(|(name, _)| self.cursors.arrive(track, name, end, None));
        } else {
            let travel = self.journey.clone().copy(track, party, slices, bytes, self.memory.clone());
            self.copying[track as usize] = Some(travel.boxed());
        }
        Ok(true)
    }
}

/// The first live messages within `span`: about `bytes` of them.
fn look_ahead(desk: &Desk, span: std::ops::Range<Seq>, bytes: u64) -> Result<Vec<Slice>, Error> {
    let (mut slices, mut read, mut found) = (Vec::new(), Load::ZERO, 0);
    desk.read(|state, name| {
        state.visit_live(name, Lane::Normal, span.start, |slice| {
            let length = u64::from(slice.run.body.len);
            read += Load::new(1, length);
            // A run that was stored after `span` was read may be meant for other members.
            if slice.seqs.start >= span.end || !(slices.is_empty() || (found < bytes && read.fits(STEP_READ)))
            {
                return ControlFlow::Break(());
            }
            found += length * (slice.seqs.end - slice.seqs.start) / u64::from(slice.run.count);
            slices.push(slice);
            ControlFlow::Continue(())
        })
    })?;
    Ok(slices)
}
