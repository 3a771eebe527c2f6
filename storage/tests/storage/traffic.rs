//! Commands for the store: plain ones for stories, and seeded ones as unruly clients would cause.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use rand::{Rng, RngCore, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use waypost_storage::{
    state::{Command, Holder, Intake, OutboxCommand},
    store::GroupId,
};
use waypost_transport::{
    Lane, Name, Seqs, Timestamp,
    frame::{Incarnation, Turn},
};

use crate::{
    model::{Model, Outbox, StreamId},
    rig::Step,
};

/// The first two share a shard, and one's name starts the other's.
pub(crate) fn recipients() -> [Name; 3] {
    let name = |text: &str| text.parse::<Name>().unwrap();
    let mut longer = (0..).map(|number| name(&format!("bob{number}")));
    let neighbour = longer.find(|longer| GroupId::of(longer) == GroupId::of(&name("bob"))).unwrap();
    [name("bob"), neighbour, name("carol")]
}

pub(crate) fn senders() -> [Name; 3] {
    ["al", "alice", "dave"].map(|name| name.parse().unwrap())
}

fn noise(seed: u64, len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes.into()
}

fn to_bob(commands: impl Iterator<Item = OutboxCommand>, bodies: Vec<Bytes>) -> Step {
    let [bob, ..] = recipients();
    let commands = commands.map(|command| Command::Outbox(bob.clone(), command)).collect();
    Step { group: GroupId::of(&bob), commands, bodies }
}

/// Batches of one message each to the first recipient. If all are sent in order from 1, each gets
/// its number as its place.
pub(crate) fn send(numbers: std::ops::Range<u64>, len: usize) -> Step {
    let [from, ..] = senders();
    let intake = |number| Intake {
        from: from.clone(),
        incarnation: Incarnation([0; 16]),
        lane: Lane::Normal,
        first: number,
        oldest: number,
        count: 1,
        admitted: 1,
        stale: false,
        blockable: true,
        keys: Vec::new(),
        at: Timestamp(0),
        schedule: Default::default(),
    };
    let bodies = numbers.clone().map(|number| noise(number, len)).collect();
    to_bob(numbers.map(intake).map(OutboxCommand::Store), bodies)
}

pub(crate) fn ack(seqs: impl Into<Seqs>) -> Step {
    to_bob([OutboxCommand::Ack(seqs.into())].into_iter(), Vec::new())
}

pub(crate) struct Traffic {
    pub(crate) rng: SmallRng,
    now: Timestamp,
    oldest: BTreeMap<(Name, StreamId), u64>,
    largest_body: usize,
    /// While it is not set, backlogs grow.
    pub(crate) draining: bool,
}

impl Traffic {
    pub(crate) fn new(seed: u64, largest_body: usize) -> Self {
        let rng = SmallRng::seed_from_u64(seed);
        Self { rng, now: Timestamp(0), oldest: BTreeMap::new(), largest_body, draining: true }
    }

    /// Makes up a step that suits the state of the model.
    pub(crate) fn step(&mut self, model: &Model) -> Step {
        let names = recipients();
        let group = GroupId::of(names.choose(&mut self.rng).unwrap());
        let mut step = Step { group, commands: Vec::new(), bodies: Vec::new() };
        if self.rng.random_ratio(1, 40) {
            self.now = self.now.plus(Duration::from_secs(8 * 3600));
            step.commands.push(Command::Sweep(self.now));
            return step;
        }
        let (names, unused) = (names.iter().filter(|name| GroupId::of(name) == group), Outbox::default());
        for name in names {
            for _ in 0..self.rng.random_range(1..8) {
                let command = self.command(name, model.0.get(name).unwrap_or(&unused));
                if matches!(&command, OutboxCommand::Store(intake) if intake.admitted > 0) {
                    step.bodies.push(noise(self.rng.random(), self.rng.random_range(4..self.largest_body)));
                }
                step.commands.push(Command::Outbox(name.clone(), command));
            }
        }
        step
    }

    fn command(&mut self, name: &Name, outbox: &Outbox) -> OutboxCommand {
        let rng = &mut self.rng;
        let holder = Holder(Incarnation([9; 16]), Turn(rng.random_range(0..2)));
        let sender = senders().choose(rng).unwrap().clone();
        let place = |rng: &mut SmallRng| rng.random_range(0..outbox.last_seq + 3);
        match rng.random_range(0..200) {
            0 if self.draining => OutboxCommand::Purge(self.now),
            1..6 => OutboxCommand::Block(sender, rng.random_ratio(1, 4)),
            6..12 => OutboxCommand::Hold { holder, resume: rng.random() },
            12..18 => {
                let below = [place(rng), place(rng)];
                OutboxCommand::Release {
                    holder,
                    delivered_below: rng.random_bool(0.7).then_some(below),
                    at: Timestamp(0),
                }
            }
            18..45 => {
                let longest = if self.draining { 10 + outbox.last_seq / 5 } else { 4 };
                let ranges = (0..rng.random_range(0..5)).map(|_| {
                    let start = place(rng);
                    start..start + rng.random_range(1..longest)
                });
                OutboxCommand::Ack(ranges.collect())
            }
            _ => OutboxCommand::Store(self.intake(name, outbox, sender)),
        }
    }

    fn intake(&mut self, name: &Name, outbox: &Outbox, from: Name) -> Intake {
        let rng = &mut self.rng;
        let (client, lane) = (rng.random_range(0..4), Lane::BOTH[usize::from(rng.random_bool(0.75))]);
        let id = (from.clone(), [client; 16], lane);
        let mark = outbox.streams.get(&id).map_or(0, |stream| stream.next);
        let oldest = self.oldest.entry((name.clone(), id)).or_default();
        let next = mark.max(*oldest);
        *oldest = match rng.random_range(0..20) {
            // The client gives up on some that never arrived.
            0 => next + rng.random_range(1..200),
            1..8 => rng.random_range(*oldest..=next),
            _ => *oldest,
        };
        let (oldest, next) = (*oldest, next.max(*oldest));
        let first = match rng.random_range(0..10) {
            0 => next + rng.random_range(1..4),
            1..4 => rng.random_range(oldest..=next),
            _ => next,
        };
        let count = rng.random_range(1..12);
        // A message has the same key each time it is sent. Two clients count through the same keys.
        let key = |number: u64| match client {
            0 => None,
            1 => Some(format!("{:x}-x", crc32fast::hash(&number.to_le_bytes()) % 400)),
            _ => Some(format!("job:{}", 490 + number)),
        };
        Intake {
            from,
            incarnation: Incarnation([client; 16]),
            lane,
            first,
            oldest,
            count,
            admitted: if rng.random_ratio(1, 5) { rng.random_range(0..count) } else { count },
            stale: rng.random_ratio(1, 20),
            blockable: rng.random_ratio(9, 10),
            keys: (first..first + u64::from(count)).filter_map(key).map(|key| key.parse().unwrap()).collect(),
            at: self.now,
            schedule: Default::default(),
        }
    }
}
