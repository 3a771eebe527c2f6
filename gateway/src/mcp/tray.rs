//! What the present hold has brought an agent and is not yet acknowledged.

use std::collections::{BTreeMap, VecDeque};

use tokio::time::Instant;
use waypost_client::{Delivery, Error, Lane, Load, Seq, Seqs};
use waypost_transport::live::TWIN;

use super::bell::Bell;

/// Further ones are left for a later hold.
const MAX_ORDERS: usize = 1000;
/// Further ones are dropped, as for a receiver that is not there.
const MAX_LIVE: usize = 32;
/// Up to here, taking the hold afresh costs little.
const LIGHT: u64 = 1 << 20;
/// The sets below only refine marks and wakes, so past this they start over.
const MAX_RANGES: usize = 4096;

#[derive(Default)]
pub(super) struct Tray {
    /// Of `mail`. The last message may overshoot the bytes.
    capacity: Load,
    mail: BTreeMap<Seq, Delivery>,
    pub(super) orders: BTreeMap<Seq, Delivery>,
    /// These outlast a hold, since no other brings them again.
    live: VecDeque<Delivery>,
    /// The latest that were shown, whose stored twins must not wake.
    shown_live: VecDeque<Delivery>,
    /// Of `mail`.
    bytes: u64,
    /// Mail was left for a later hold, and so is all that follows it.
    overflowed: bool,
    /// Acknowledged under this hold, which may still be bringing them.
    settled: Seqs,
    /// All that has ever come.
    known: Seqs,
    /// Came as new and was never shown. The relay calls these redelivered to every later hold.
    unseen: Seqs,
    /// Sealed messages that the last look left in the outbox, for want of keys.
    pub(super) unopened: u64,
    /// Why the hold has gone.
    pub(super) lost: Option<Error>,
    /// Tool calls in progress.
    pub(super) calls: usize,
    pub(super) bell: Bell,
}

fn are_twins(live: &Delivery, stored: &Delivery) -> bool {
    let key = |delivery: &Delivery| delivery.headers().remove(TWIN);
    (live.from(), live.channel()) == (stored.from(), stored.channel())
        && key(live).is_some_and(|own| Some(own) == key(stored))
}

impl Tray {
    pub(super) fn new(capacity: Load) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub(super) fn add(&mut self, delivery: Delivery) {
        if delivery.is_live() {
            if delivery.wakes() {
                self.bell.mail_arrived(Instant::now());
            }
            return self.live.extend((self.live.len() < MAX_LIVE).then_some(delivery));
        }
        let seq = delivery.seq();
        if self.settled.contains(&seq) {
            return;
        }
        if self.known.len().max(self.unseen.len()) > MAX_RANGES {
            (self.known, self.unseen) = Default::default();
        }
        let is_new = !self.known.contains(&seq);
        self.known.insert(seq..seq + 1);
        if delivery.lane() == Lane::Control {
            if is_new {
                self.bell.order_arrived();
            }
            if self.orders.len() < MAX_ORDERS {
                self.orders.insert(seq, delivery);
            }
            return;
        }
        // The client hides a twin only from the hold that had the live one.
        let twin = self.live.iter().position(|live| are_twins(live, &delivery));
        let was_live = twin.and_then(|place| self.live.remove(place)).is_some();
        let was_shown = self.shown_live.iter().any(|live| are_twins(live, &delivery));
        if is_new && delivery.wakes() && !was_live && !was_shown {
            self.bell.mail_arrived(Instant::now());
        }
        if !delivery.redelivered() || was_live {
            self.unseen.insert(seq..seq + 1);
        }
        self.overflowed |= !Load::new(self.mail.len() as u64 + 1, self.bytes).fits(self.capacity);
        if !self.overflowed {
            self.bytes += delivery.body().len() as u64;
            self.mail.insert(seq, delivery);
        }
    }

    pub(super) fn has_mail(&self) -> bool {
        !self.mail.is_empty() || !self.live.is_empty()
    }

    /// In order, except that `first` leads and live messages come last. With each, whether the agent may have seen it.
    pub(super) fn mail(&self, first: Option<Seq>) -> impl Iterator<Item = (&Delivery, bool)> {
        let rest = self.mail.values().filter(move |delivery| Some(delivery.seq()) != first);
        let all = first.and_then(|seq| self.mail.get(&seq)).into_iter().chain(rest);
        all.map(|delivery| (delivery, !self.unseen.contains(&delivery.seq())))
            .chain(self.live.iter().map(|live| (live, false)))
    }

    pub(super) fn shown(&mut self, seqs: &Seqs, live: usize) {
        self.unseen.subtract(seqs);
        self.shown_live.extend(self.live.drain(..live));
        self.shown_live.drain(..self.shown_live.len().saturating_sub(MAX_LIVE));
    }

    pub(super) fn settle(&mut self, seqs: &Seqs) {
        self.settled.add(seqs);
        self.unseen.subtract(seqs);
        self.orders.retain(|seq, _| !seqs.contains(seq));
        self.mail.retain(|seq, _| !seqs.contains(seq));
        self.bytes = self.mail.values().map(|delivery| delivery.body().len() as u64).sum();
        if self.mail.is_empty() && self.orders.is_empty() {
            self.bell.all_acknowledged();
        }
    }

    pub(super) fn is_light(&self) -> bool {
        self.bytes <= LIGHT
    }

    /// The hold has ended, or another is about to be taken.
    pub(super) fn empty(&mut self, lost: Option<Error>) {
        (self.mail, self.orders, self.settled) = Default::default();
        (self.bytes, self.overflowed, self.lost) = (0, false, lost);
    }
}
