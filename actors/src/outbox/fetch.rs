//! Gets bodies from the cache or the disk, for an actor that cannot wait.

use std::{
    collections::HashMap,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use waypost_storage::{
    Error,
    log::{Location, Unreadable},
    state::Slice,
};
use waypost_transport::{Load, budget::Budget, call::PAGE, frame::MAX_BATCH, message};

use super::desk::Desk;

/// The runs and bytes whose records go in one reply.
pub(super) const PARCEL: Load = Load::new(PAGE as u64, MAX_BATCH.bytes);

/// Counts what is looked at, and the bodies that it would take reading. The first always fits.
pub(super) struct Step {
    most: Load,
    load: Load,
    last: Option<Location>,
}

impl Step {
    pub(super) fn new(most: Load) -> Self {
        Self { most, load: Load::ZERO, last: None }
    }

    pub(super) fn takes(&mut self, body: Option<Location>) -> bool {
        let (is_first, new) = (self.last.is_none(), body.filter(|_| body != self.last));
        self.last = body.or(self.last);
        self.load += Load::new(1, new.map_or(0, |body| body.len.into()));
        self.load.count <= self.most.count
            && (is_first || new.is_none() || self.load.bytes <= self.most.bytes)
    }
}

/// What a read brought.
#[derive(Default)]
pub(super) struct Bodies(HashMap<Location, Result<Bytes, Unreadable>>);

impl Bodies {
    /// A body, unless it has to be read.
    pub(super) fn get(&self, desk: &Desk, location: Location) -> Option<Result<Bytes, Unreadable>> {
        self.0.get(&location).cloned().or_else(|| desk.site.store.log().recall(location).map(Ok))
    }
}

/// One read at a time.
pub(super) struct Fetch {
    memory: Budget,
    reading: Option<BoxFuture<'static, Result<Bodies, Error>>>,
}

impl Fetch {
    pub(super) fn new(memory: Budget) -> Self {
        Self { memory, reading: None }
    }

    /// One whose reads draw on the node's memory.
    pub(super) fn pooled(desk: &Desk) -> Self {
        Self::new(desk.site.grounds.pools.outbound.share(Load::UNLIMITED))
    }

    /// The bodies go to the cache and to the pass that follows; none is held beyond it, so no
    /// receiver can hold memory while it waits for more.
    pub(super) fn start(&mut self, desk: &Desk, cx: &mut Context, mut locations: Vec<Location>) {
        let (log, memory) = (desk.site.store.log().clone(), self.memory.clone());
        locations.dedup();
        let read = async move {
            let bytes = locations.iter().map(|location| u64::from(location.len)).sum();
            let _permit = memory.take(Load::new(1, bytes)).await;
            let bodies = Bodies(locations.iter().copied().zip(log.read(locations.clone()).await?).collect());
            for (location, body) in &bodies.0 {
                body.iter().for_each(|body| log.remember(*location, body.clone()));
            }
            Ok(bodies)
        };
        self.reading = Some(read.boxed());
        cx.waker().wake_by_ref();
    }

    /// What the read under way brings; nothing if there is none.
    pub(super) fn poll(&mut self, cx: &mut Context) -> Poll<Result<Bodies, Error>> {
        let Some(reading) = &mut self.reading else { return Poll::Ready(Ok(Bodies::default())) };
        let bodies = ready!(reading.poll_unpin(cx));
        self.reading = None;
        Poll::Ready(bodies)
    }

    pub(super) fn cancel(&mut self) {
        self.reading = None;
    }

    /// The records of each slice, if all the bodies are at hand. Otherwise it starts to read them.
    pub(super) fn records<'a>(
        &mut self,
        desk: &Desk,
        cx: &mut Context,
        read: &Bodies,
        slices: impl Iterator<Item = &'a Slice> + Clone,
    ) -> Poll<Vec<Result<Bytes, Unreadable>>> {
        let find = |slice: &Slice| Some(read.get(desk, slice.run.body)?.map(|body| cut(slice, body)));
        let Some(records) = slices.clone().map(find).collect() else {
            self.start(desk, cx, slices.map(|slice| slice.run.body).collect());
            return Poll::Pending;
        };
        Poll::Ready(records)
    }
}

/// A slice's part of its run's body.
fn cut(Slice { run, seqs }: &Slice, mut body: Bytes) -> Bytes {
    let mut records = body.split_off(message::length_of(&body, seqs.start - run.first));
    if seqs.end < run.seqs().end {
        records.truncate(message::length_of(&records, seqs.end - seqs.start));
    }
    records
}

/// One payload of several slices' records.
pub(super) fn join(mut parts: Vec<Bytes>) -> Bytes {
    if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() }
}
