//! The errand by which a channel reaches its members on one shard. It carries each body once,
//! and on the shard's leader becomes a letter to each member's outbox.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{sync::oneshot, time::timeout};
use waypost_storage::{log::Body, state::Piece, store::GroupId};
use waypost_transport::{
    Load, Name, Seq, Seqs,
    channel::{Via, mentions},
    codec,
    message::{Record, length_of, records},
};

use crate::{
    errand::{Errand, Finding, Unavailable},
    outbox::{Feeding, Flash, Lack, Part, Progress, ToOutbox},
    site::Site,
};

/// What a part costs in memory beside its body, on its way to the log.
const PART_COST: u64 = 512;
/// A wait for room is asked anew this often, so that none outlives its channel for long.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Members, each with the place of the first message that it may lack.
pub(crate) type Party = Vec<(Name, Seq)>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Stores copies of these pieces, whose bodies have these lengths and follow the order.
    /// Answered with each member's `Option<Progress>`.
    Copy(Party, Vec<(Piece, usize)>),
    /// Gives up on what these members lack below this place. Answered likewise.
    Miss(Party, Seq),
    /// Answered with the `Name`s of those that have room for so many bytes, once any has.
    AwaitRoom(Vec<(Name, Lack)>),
    /// A live message from this author follows the order. Answered with a `u64`: how many it reached.
    Live(Vec<Name>, Name),
}

impl Order {
    /// Has the order carried out by the leader of `shard`. Both it and its answer travel as
    /// payloads, since a list of members has no small bound.
    pub(crate) async fn give<T: DeserializeOwned>(
        &self,
        site: &Arc<Site>,
        channel: &Name,
        shard: GroupId,
        bodies: &[Bytes],
    ) -> Result<T, Unavailable> {
        let mut payload = codec::encode(self);
        let errand = Errand::Fanout(channel.clone(), payload.len());
        payload.reserve_exact(bodies.iter().map(Bytes::len).sum());
        bodies.iter().for_each(|body| payload.extend_from_slice(body));
        // A leader that is cut off may never answer, and its heir can be asked at once.
        let leader = site.cluster.picture().leader(shard);
        let (_, answer) = tokio::select! {
            biased;
            answer = site.ask_leader(shard, errand, payload.into()) => answer?,
            _ = site.cluster.until(|picture| picture.leader(shard) != leader) => return Err(Unavailable),
        };
        codec::decode_stored(&answer).map_err(|_| Unavailable)
    }
}

/// The first `length` bytes of `payload` are an [`Order`].
pub(crate) async fn run(
    site: &Arc<Site>,
    channel: Name,
    length: usize,
    mut payload: Bytes,
) -> Result<(Finding, Bytes), Unavailable> {
    let order =
        codec::decode_stored(&payload.split_to(length.min(payload.len()))).map_err(|_| Unavailable)?;
    let round = Round { site, channel };
    let answer = match order {
        Order::Copy(party, pieces) => codec::encode(&round.copy(party, pieces, payload).await?),
        Order::Miss(party, below) => codec::encode(&round.miss(party, below).await?),
        Order::AwaitRoom(members) => codec::encode(&round.await_room(members).await?),
        Order::Live(members, from) => codec::encode(&round.live(members, from, payload).await?),
    };
    Ok((Finding::Done, answer.into()))
}

struct Round<'a> {
    site: &'a Arc<Site>,
    channel: Name,
}

impl Round<'_> {
    /// Waits for memory, and posts. The answer never comes if the outbox fails or is not there.
    async fn tell<T>(
        &self,
        member: &Name,
        parts: usize,
        bytes: usize,
        feeding: impl FnOnce(oneshot::Sender<T>) -> Feeding,
    ) -> Result<oneshot::Receiver<T>, Unavailable> {
        // The cap is the largest message, for which there is always room in the end.
        let cost = (bytes as u64 + parts as u64 * PART_COST).min(self.site.settings().memory.0 / 8);
        let load = Load::new(parts as u64, cost);
        let permit = self.site.grounds.pools.copies.take(load).await;
        let (reply, answer) = oneshot::channel();
        let letter = || ToOutbox::Feed(self.channel.clone(), feeding(reply));
        self.site.tell_outbox(member, permit, letter).map_err(|_| Unavailable)?;
        Ok(answer)
    }

    async fn copy(
        &self,
        party: Party,
        pieces: Vec<(Piece, usize)>,
        mut bodies: Bytes,
    ) -> Result<Vec<Option<Progress>>, Unavailable> {
        let bytes = bodies.len();
        let part = |(piece, length): (Piece, usize)| {
            let blockable = !self.site.is_operator(&piece.from)?;
            Ok(Part { piece, mentioned: false, blockable, body: bodies.split_to(length).into() })
        };
        let parts: Arc<[Part]> = pieces.into_iter().map(part).collect::<Result<_, Unavailable>>()?;
        let mentioned = mentioned(&parts, &party);
        let mut answers = Vec::new();
        for (member, cursor) in &party {
            let parts = mentioned.get(member).map_or_else(|| parts.clone(), |seqs| split(&parts, seqs));
            answers.push(
                self.tell(member, parts.len(), bytes, |reply| Feeding::Copy(*cursor, parts, reply)).await?,
            );
        }
        Ok(gather(answers).await)
    }

    async fn miss(&self, party: Party, below: Seq) -> Result<Vec<Option<Progress>>, Unavailable> {
        let mut answers = Vec::new();
        for (member, cursor) in party {
            answers.push(self.tell(&member, 1, 0, |reply| Feeding::Miss(cursor..below, reply)).await?);
        }
        Ok(gather(answers).await)
    }

    async fn await_room(&self, members: Vec<(Name, Lack)>) -> Result<Vec<Name>, Unavailable> {
        let mut waits = FuturesUnordered::new();
        for (member, lack) in members {
            let answer = self.tell(&member, 1, 0, |reply| Feeding::AwaitRoom(lack, reply)).await?;
            waits.push(answer.map(|answer| answer.map(|()| member)));
        }
        let first = timeout(LONGEST_WAIT, waits.next()).await.ok().flatten();
        let others = std::iter::from_fn(|| waits.next().now_or_never().flatten());
        Ok(first.into_iter().chain(others).flatten().collect())
    }

    async fn live(&self, members: Vec<Name>, from: Name, payload: Bytes) -> Result<u64, Unavailable> {
        let record = Record::at(&payload, 0).ok_or(Unavailable)?;
        let mentioned: HashSet<_> = mentions(&payload, &record).collect();
        let mut answers = Vec::new();
        // Only an outbox that runs can have a receiver.
        for member in members.iter().filter(|member| self.site.router.is_running(member)) {
            let via = Some(Via { channel: self.channel.clone(), mentioned: mentioned.contains(member) });
            let flash = Flash { from: from.clone(), via, payload: payload.clone() };
            answers.push(self.tell(member, 1, payload.len(), |reply| Feeding::Live(flash, reply)).await?);
        }
        Ok(gather(answers).await.into_iter().filter(|reached| *reached == Some(true)).count() as u64)
    }
}

async fn gather<T>(answers: Vec<oneshot::Receiver<T>>) -> Vec<Option<T>> {
    let mut all = Vec::with_capacity(answers.len());
    for answer in answers {
        all.push(answer.await.ok());
    }
    all
}

/// The places that mention each member of the party, for those that are mentioned at all.
fn mentioned(parts: &[Part], party: &Party) -> HashMap<Name, Seqs> {
    let mut found = HashMap::<_, Seqs>::new();
    for Part { piece, body, .. } in parts {
        for (record, seq) in records(body.bytes()).zip(piece.seqs.start..) {
            // A party is in the order of its names.
            let is_member = |name: &Name| party.binary_search_by(|(member, _)| member.cmp(name)).is_ok();
            for name in mentions(body.bytes(), &record).filter(is_member) {
                found.entry(name).or_default().insert(seq..seq + 1);
            }
        }
    }
    found
}

/// Cuts parts so that each mentions a member throughout or not at all.
fn split(parts: &[Part], mentions: &Seqs) -> Arc<[Part]> {
    let mut all = Vec::new();
    for part in parts {
        let (mut rest, span) = (part.body.bytes().clone(), &part.piece.seqs);
        let hits = mentions.within(span.clone()).map(|seqs| (seqs, true));
        let mut stretches: Vec<(Range<Seq>, bool)> =
            hits.chain(mentions.gaps(span).map(|seqs| (seqs, false))).collect();
        stretches.sort_by_key(|(seqs, _)| seqs.start);
        for (seqs, mentioned) in stretches {
            let body = Body::from(rest.split_to(length_of(&rest, seqs.end - seqs.start)));
            all.push(Part { piece: Piece { seqs, ..part.piece.clone() }, mentioned, body, ..*part });
        }
    }
    all.into()
}
