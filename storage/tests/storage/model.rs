//! Outboxes as plain maps with an entry for each message: no pages, ranges, rows or disk.

use std::collections::BTreeMap;

use bytes::Bytes;
use waypost_storage::{
    state::{Applied, Command, Holder, Intake, OutboxCommand, Shortfall},
    store::GroupId,
};
use waypost_transport::{
    Lane, Name, Seq, Timestamp,
    frame::{Kept, MEMORY_SPAN},
    message::Key,
};

use crate::rig::Step;

#[derive(Clone, Default)]
pub(crate) struct Model(pub(crate) BTreeMap<Name, Outbox>);

#[derive(Clone, Default)]
pub(crate) struct Outbox {
    pub(crate) last_seq: Seq,
    pub(crate) live: BTreeMap<Seq, Message>,
    pub(crate) streams: BTreeMap<StreamId, Stream>,
    /// By sender and [`family`].
    pub(crate) keys: BTreeMap<(Name, String), Family>,
    /// The blocked, and how many of their messages were discarded.
    pub(crate) blocks: BTreeMap<Name, u64>,
    pub(crate) ended: BTreeMap<Seq, (End, Timestamp)>,
    pub(crate) forgotten_below: Seq,
    pub(crate) holder: Option<Holder>,
    last_holder: Option<Holder>,
    pub(crate) delivered_below: [Seq; 2],
}

#[derive(Clone)]
pub(crate) struct Message {
    pub(crate) from: Name,
    pub(crate) lane: Lane,
    /// The first place of its batch, and the batch's body.
    pub(crate) run: (Seq, Bytes),
}

pub(crate) type StreamId = (Name, [u8; 16], Lane);

#[derive(Clone, Default)]
pub(crate) struct Stream {
    pub(crate) next: u64,
    /// The places of the messages that were stored as new.
    places: BTreeMap<u64, Seq>,
    touched: Timestamp,
}

#[derive(Clone, Default)]
pub(crate) struct Family {
    places: BTreeMap<String, Seq>,
    touched: Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    Purged,
    Blocked,
}

/// Keys with neighbouring counters are counted and forgotten together.
fn family(key: &Key) -> String {
    match key.as_str().strip_prefix("job:") {
        Some(counter) => format!("job:{}", counter.parse::<u64>().unwrap() / 512),
        None => key.as_str().into(),
    }
}

impl Model {
    pub(crate) fn run(&mut self, step: &Step) -> Vec<Applied> {
        let mut bodies = step.bodies.iter().cloned();
        let apply = |command: &Command| match command {
            Command::Outbox(name, command) => {
                self.0.entry(name.clone()).or_default().apply(command, &mut bodies)
            }
            Command::Sweep(now) => {
                let own = self.0.iter_mut().filter(|(name, _)| GroupId::of(name) == step.group);
                own.for_each(|(_, outbox)| outbox.sweep(*now));
                Applied::Swept(true)
            }
            other => unreachable!("the model knows no {other:?}"),
        };
        step.commands.iter().map(apply).collect()
    }
}

impl Outbox {
    fn apply(&mut self, command: &OutboxCommand, bodies: &mut impl Iterator<Item = Bytes>) -> Applied {
        match command {
            OutboxCommand::Store(intake) => {
                let body = if intake.admitted > 0 { bodies.next().unwrap() } else { Bytes::new() };
                return self.store(intake, body);
            }
            OutboxCommand::Ack(seqs) => self.live.retain(|seq, _| !seqs.contains(seq)),
            OutboxCommand::Purge(at) => {
                let purged = std::mem::take(&mut self.live);
                self.ended.extend(purged.keys().map(|seq| (*seq, (End::Purged, *at))));
                return Applied::Purged(purged.len() as u64, self.last_seq + 1);
            }
            OutboxCommand::Hold { holder, resume } => {
                let granted = !resume || self.last_holder == Some(*holder);
                if granted {
                    self.release(None);
                    (self.holder, self.last_holder) = (Some(*holder), Some(*holder));
                }
                return Applied::Held(granted);
            }
            OutboxCommand::Release { holder, delivered_below, .. } if self.holder == Some(*holder) => {
                self.release(*delivered_below);
            }
            OutboxCommand::Release { .. } => {}
            OutboxCommand::Block(sender, true) => _ = self.blocks.entry(sender.clone()).or_default(),
            OutboxCommand::Block(sender, false) => _ = self.blocks.remove(sender),
            _ => unreachable!("the traffic holds no such command"),
        }
        Applied::Done
    }

    fn release(&mut self, below: Option<[Seq; 2]>) {
        if self.holder.take().is_some() {
            let below = below.unwrap_or([self.last_seq + 1; 2]);
            self.delivered_below = [0, 1].map(|lane| below[lane].max(self.delivered_below[lane]));
        }
    }

    fn store(&mut self, intake: &Intake, body: Bytes) -> Applied {
        let Intake { from, lane, at, .. } = intake;
        let id = (from.clone(), intake.incarnation.0, *lane);
        let next = self.streams.get(&id).map(|stream| stream.next);
        if intake.stale && next.is_none() {
            return Applied::Stored(Vec::new(), Some(Shortfall::Forgotten));
        }
        let next = next.unwrap_or(0).max(intake.oldest);
        if intake.first > next {
            return Applied::Stored(Vec::new(), Some(Shortfall::Gap));
        }

        let (base, mut answers, mut fresh, mut shortfall) = (self.last_seq + 1, Vec::new(), Vec::new(), None);
        for index in 0..u64::from(intake.count) {
            let (number, key) = (intake.first + index, intake.keys.get(index as usize));
            let known = key.and_then(|key| {
                self.keys.get(&(from.clone(), family(key)))?.places.get(key.as_str()).copied()
            });
            let earlier = self.streams.get(&id).and_then(|stream| stream.places.get(&number)).copied();
            let answer = match (known, earlier) {
                (Some(seq), _) => Ok((seq, earlier != Some(seq))),
                (None, Some(seq)) if key.is_none() => Ok((seq, false)),
                _ if number < next => Err(Shortfall::Forgotten),
                _ if index >= intake.admitted.into() => Err(Shortfall::NotAdmitted),
                _ => Ok((base + index, false)),
            };
            shortfall = answer.err();
            let Ok((seq, duplicate)) = answer else { break };
            answers.push((seq, duplicate));
            if number < next {
                continue;
            }
            let stream = self.streams.entry(id.clone()).or_default();
            (stream.next, stream.touched) = (number + 1, *at);
            if !duplicate {
                stream.places.insert(number, seq);
                fresh.push(seq);
                if let Some(key) = key {
                    let family = self.keys.entry((from.clone(), family(key))).or_default();
                    family.places.insert(key.as_str().into(), seq);
                    family.touched = *at;
                }
            }
        }

        if !fresh.is_empty() {
            self.last_seq += u64::from(intake.admitted);
            if let Some(discarded) = self.blocks.get_mut(from).filter(|_| intake.blockable) {
                *discarded += fresh.len() as u64;
                self.ended.extend((base..=self.last_seq).map(|seq| (seq, (End::Blocked, *at))));
            } else {
                let message = Message { from: from.clone(), lane: *lane, run: (base, body) };
                self.live.extend(fresh.into_iter().map(|seq| (seq, message.clone())));
            }
        }
        let spans = answers.chunk_by(|a, b| (a.0 + 1, a.1) == *b);
        let kept = spans.map(|span| Kept { count: span.len() as u32, seq: span[0].0, duplicate: span[0].1 });
        Applied::Stored(kept.collect(), shortfall)
    }

    fn sweep(&mut self, now: Timestamp) {
        let is_young = |at| now.since(at) < MEMORY_SPAN;
        self.streams.retain(|_, stream| is_young(stream.touched));
        self.keys.retain(|_, family| is_young(family.touched));
        for (seq, _) in self.ended.extract_if(.., |_, (_, at)| !is_young(*at)) {
            self.forgotten_below = self.forgotten_below.max(seq + 1);
        }
    }
}
