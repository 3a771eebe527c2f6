//! All that can be read of the outboxes, taken from a store or from the model.

use std::{collections::BTreeMap, ops::ControlFlow};

use waypost_storage::{
    Error,
    log::Location,
    state::{OutboxSummary, Share, Slice, Standing, State},
    store::{GroupId, Store},
};
use waypost_transport::{Lane, Load, Name, Seq, call::Receipt, peer::Block};

use crate::{
    model::{End, Message, Model, Outbox},
    traffic::{recipients, senders},
};

#[derive(Debug, PartialEq)]
pub(crate) struct View {
    live_bytes: u64,
    outboxes: Vec<OutboxView>,
}

#[derive(Debug, PartialEq)]
struct OutboxView {
    summary: OutboxSummary,
    shares: Vec<Share>,
    blocks: Vec<Block>,
    /// By lane: each message's place and sender, and the first place and checksum of its body.
    live: Vec<(Seq, Name, Seq, u32)>,
    /// The places that are found by starting halfway.
    later: Vec<Seq>,
    /// How [`samples`] stand for the first sender.
    standings: Vec<Standing>,
}

fn samples(last_seq: Seq) -> impl Iterator<Item = Seq> {
    (1..=last_seq).step_by(1 + last_seq as usize / 100)
}

fn slices(state: &State, name: &Name, from: Seq) -> Result<Vec<Slice>, Error> {
    let mut found = Vec::new();
    for lane in Lane::BOTH {
        state.visit_live(name, lane, from, |slice| {
            found.push(slice);
            ControlFlow::Continue(())
        })?;
    }
    Ok(found)
}

/// Where the live bodies of an outbox lie.
pub(crate) fn locations(store: &Store, name: &Name) -> Vec<Location> {
    let found = store.group(GroupId::of(name)).read(|state| slices(state, name, 0)).unwrap();
    found.iter().map(|slice| slice.run.body).collect()
}

impl View {
    pub(crate) async fn of_store(store: &Store) -> Self {
        let mut outboxes = Vec::new();
        for name in &recipients() {
            let (bodies, senders) = (store.log().read(locations(store, name)).await.unwrap(), senders());
            let view = store.group(GroupId::of(name)).read(|state| {
                let summary = state.outbox(name)?;
                let live = slices(state, name, 0)?.into_iter().zip(bodies).flat_map(|(slice, body)| {
                    let (run, checksum) = (slice.run, crc32fast::hash(&body.unwrap()));
                    slice.seqs.map(move |seq| (seq, run.from.clone(), run.first, checksum))
                });
                let later = slices(state, name, summary.last_seq / 2)?;
                let standing = |seq| state.standing(name, &senders[0], &(seq..seq + 1).into());
                Ok(OutboxView {
                    summary,
                    shares: senders.iter().map(|from| state.share(name, from)).collect::<Result<_, _>>()?,
                    blocks: state.blocks(name, None, 100)?.0,
                    live: live.collect(),
                    later: later.into_iter().flat_map(|slice| slice.seqs).collect(),
                    standings: samples(summary.last_seq).map(standing).collect::<Result<_, _>>()?,
                })
            });
            outboxes.push(view.unwrap());
        }
        Self { live_bytes: store.live_bytes(), outboxes }
    }

    pub(crate) fn of_model(model: &Model) -> Self {
        let outboxes = recipients().map(|name| model.0.get(&name).unwrap_or(&Outbox::default()).view());
        let live_bytes = outboxes.iter().flat_map(|outbox| outbox.summary.load).map(|load| load.bytes).sum();
        Self { live_bytes, outboxes: outboxes.into() }
    }
}

impl Outbox {
    fn load(&self, counts: impl Fn(&Message) -> bool) -> Load {
        let messages = || self.live.values().filter(|message| counts(message));
        let bodies: BTreeMap<_, _> = messages().map(|message| (message.run.0, message.run.1.len())).collect();
        Load::new(messages().count() as u64, bodies.values().sum::<usize>() as u64)
    }

    fn share(&self, sender: &Name) -> Share {
        let owners = self.streams.keys().map(|id| &id.0).chain(self.keys.keys().map(|id| &id.0));
        Share {
            load: self.load(|message| message.lane == Lane::Normal && message.from == *sender),
            remembered: owners.filter(|owner| *owner == sender).count() as u64,
            blocked: self.blocks.contains_key(sender),
            discarded: self.blocks.get(sender).copied().unwrap_or(0),
        }
    }

    fn standing(&self, sender: &Name, seq: Seq) -> Standing {
        match (self.live.get(&seq), self.ended.get(&seq).map(|(end, _)| *end)) {
            (Some(message), _) if message.from != *sender => Standing::Ended(Receipt::Unknown),
            (Some(_), _) | (_, Some(End::Blocked)) => Standing::Unread((seq..seq + 1).into()),
            _ if seq < self.forgotten_below => Standing::Ended(Receipt::Unknown),
            (_, Some(End::Purged)) => Standing::Ended(Receipt::Purged),
            (None, None) => Standing::Ended(Receipt::Acknowledged),
        }
    }

    fn view(&self) -> OutboxView {
        let Self { last_seq, delivered_below, holder, .. } = *self;
        let in_lane = |lane| self.live.iter().filter(move |(_, message)| message.lane == lane);
        let live: Vec<_> = (Lane::BOTH.into_iter().flat_map(in_lane))
            .map(|(seq, Message { from, run, .. })| (*seq, from.clone(), run.0, crc32fast::hash(&run.1)))
            .collect();
        let load = Lane::BOTH.map(|lane| self.load(|message| message.lane == lane));
        let block =
            |(sender, discarded): (&Name, &u64)| Block { sender: sender.clone(), discarded: *discarded };
        let senders = senders();
        OutboxView {
            summary: OutboxSummary { last_seq, load, delivered_below, holder, ..OutboxSummary::default() },
            shares: senders.iter().map(|sender| self.share(sender)).collect(),
            blocks: self.blocks.iter().map(block).collect(),
            later: live.iter().map(|message| message.0).filter(|seq| *seq >= last_seq / 2).collect(),
            live,
            standings: samples(last_seq).map(|seq| self.standing(&senders[0], seq)).collect(),
        }
    }
}
