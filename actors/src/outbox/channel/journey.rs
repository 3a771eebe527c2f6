//! One errand from a channel to its members on a shard, from reading the bodies to the answer.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use waypost_storage::{
    Error,
    log::Unreadable,
    state::{Piece, Slice},
    store::GroupId,
};
use waypost_transport::{
    Load, Name, Seq,
    budget::Budget,
    message::{length_of, prefix_or_first},
};

use super::cursors::Track;
use crate::{
    errand::Unavailable,
    fanout::{Order, Party},
    outbox::{Lack, Progress},
    site::Site,
};

/// After an errand that achieved nothing. A leader may be known and still be out of reach.
const PAUSE: Duration = Duration::from_millis(100);

/// What a journey came to. A member without progress is where it was.
pub(super) struct Landing {
    /// None for a miss.
    pub(super) track: Option<Track>,
    pub(super) party: Party,
    pub(super) progress: Vec<Option<Progress>>,
}

#[derive(Clone)]
pub(super) struct Journey {
    pub(super) site: Arc<Site>,
    pub(super) channel: Name,
    pub(super) shard: GroupId,
}

impl Journey {
    /// Copies `slices`, or as much of them as makes `bytes`.
    pub(super) async fn copy(
        self,
        track: Track,
        party: Party,
        slices: Vec<Slice>,
        bytes: u64,
        memory: Budget,
    ) -> Result<Landing, Error> {
        // Before the memory is taken, so that a shard without a leader holds none.
        self.site.await_leader(self.shard).await;
        let held = slices.iter().map(|slice| u64::from(slice.run.body.len)).sum();
        let permit = memory.take(Load::new(1, held)).await;
        let (mut pieces, mut bodies, mut room) = (Vec::new(), Vec::new(), bytes);
        let mut damaged = None;
        for (Slice { run, seqs }, body) in slices.iter().zip(self.read(&slices).await?) {
            let body = match body {
                Ok(body) => body.slice(length_of(&body, seqs.start - run.first)..),
                Err(unreadable @ Unreadable::Damaged(_)) if pieces.is_empty() => {
                    tracing::error!(outbox = %self.channel, first = seqs.start, last = seqs.end - 1, "{unreadable}");
                    damaged = Some(seqs.end);
                    break;
                }
                // Compaction has moved it, and the next journey finds it.
                Err(_) => break,
            };
            let load = prefix_or_first(&body, Load::new(seqs.end - seqs.start, room));
            let taken = seqs.start..seqs.start + load.count;
            let piece =
                Piece { seqs: taken, from: run.from.clone(), sent_at: run.sent_at, schedule: run.schedule };
            room = room.saturating_sub(load.bytes);
            let is_last = room == 0 || piece.seqs != *seqs;
            pieces.push((piece, load.bytes as usize));
            bodies.push(body.slice(..load.bytes as usize));
            if is_last {
                break;
            }
        }
        let order = damaged.map_or(Order::Copy(party.clone(), pieces), |end| Order::Miss(party.clone(), end));
        let answer = order.give(&self.site, &self.channel, self.shard, &bodies).await;
        drop((bodies, permit));
        Ok(self.land(Some(track), party, answer).await)
    }

    async fn read(&self, slices: &[Slice]) -> Result<Vec<Result<Bytes, Unreadable>>, Error> {
        let (log, locations) = (self.site.store.log(), slices.iter().map(|slice| slice.run.body));
        if let Some(bodies) = locations.clone().map(|location| log.recall(location).map(Ok)).collect() {
            return Ok(bodies);
        }
        let bodies = log.read(locations.clone().collect()).await?;
        for (location, body) in locations.zip(&bodies) {
            body.iter().for_each(|body| log.remember(location, body.clone()));
        }
        Ok(bodies)
    }

    pub(super) async fn miss(self, party: Party, below: Seq) -> Result<Landing, Error> {
        self.site.await_leader(self.shard).await;
        let answer = Order::Miss(party.clone(), below).give(&self.site, &self.channel, self.shard, &[]).await;
        Ok(self.land(None, party, answer).await)
    }

    async fn land(
        self,
        track: Option<Track>,
        party: Party,
        answer: Result<Vec<Option<Progress>>, Unavailable>,
    ) -> Landing {
        let progress = answer.unwrap_or_default();
        if progress.iter().all(Option::is_none) {
            tokio::time::sleep(PAUSE).await;
        }
        Landing { track, party, progress }
    }

    /// Returns those that have reason to try again, once any has.
    pub(super) async fn await_room(self, members: Vec<(Name, Lack)>) -> Vec<Name> {
        let order = Order::AwaitRoom(members);
        loop {
            self.site.await_leader(self.shard).await;
            match order.give::<Vec<Name>>(&self.site, &self.channel, self.shard, &[]).await {
                Ok(names) if !names.is_empty() => return names,
                _ => tokio::time::sleep(PAUSE).await,
            }
        }
    }

    /// Returns how many it reached. It is never tried again.
    pub(super) async fn live(self, members: Vec<Name>, from: Name, payload: Bytes) -> u64 {
        Order::Live(members, from).give(&self.site, &self.channel, self.shard, &[payload]).await.unwrap_or(0)
    }
}
