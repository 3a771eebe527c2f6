//! What a sender knows of one recipient, and what follows from it. No disk or network.

use std::{collections::VecDeque, ops::Range};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{
    Identity, ROUND, WINDOW,
    envelope::MAX_NUMBER,
    identity::Stream,
    mls::Snapshot,
    report::{MAX_RANGES, Report},
};
use crate::{Load, Seqs, Timestamp};

/// A group takes no more seals than this past the last one that was confirmed.
const UNCONFIRMED: u64 = WINDOW / 2;
const _: () = assert!(ROUND.count <= UNCONFIRMED);
/// Nor more than this in all, which bounds what one stolen ratchet opens.
const GROUP_SEALS: u64 = 1 << 20;
/// The most parcels, and bytes of them, that are kept for sealing again. The oldest go first.
const KEPT: Load = Load::new(4096, 64 << 20);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Current {
    /// The number of its generation 0.
    pub(super) first: u64,
    /// This home's identity when it made the group.
    pub(super) maker: Stream,
    pub(super) recipient: Identity,
    pub(super) welcome: ByteBuf,
    pub(super) ratchet: Snapshot,
}

/// The messages of one round, which share a file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Parcel {
    pub(super) numbers: Range<u64>,
    pub(super) bytes: u64,
    pub(super) sealed_at: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Route {
    /// The number of the next seal. Each takes one generation.
    pub(super) next: u64,
    /// The recipient has opened the number before this one.
    pub(super) confirmed: u64,
    pub(super) group: Option<Current>,
    pub(super) groups_made: u64,
    /// Oldest first.
    pub(super) parcels: VecDeque<Parcel>,
    /// A ciphertext below this number is not sent again: a later one may be stored, and would be opened first.
    pub(super) reusable_from: u64,
    /// Failures that were sealed again or given up on.
    handled: Seqs,
    /// When a group was last made because the recipient asked.
    pub(super) obliged_at: Timestamp,
    /// Where the relay has stored the latest messages that were sealed again.
    pub(super) resent: Seqs,
    pub(super) resealed: u64,
    pub(super) lost: u64,
    /// Reported, and not yet handled.
    #[serde(skip)]
    pub(super) failed: Seqs,
    /// Whether the recipient has asked for a new group, and none is made yet.
    pub(super) asked: bool,
}

impl Route {
    /// Takes in the pinned identity of the recipient, and its report if it has made one.
    pub(super) fn hear(&mut self, own: Stream, recipient: Identity, report: Report) {
        let Report { opened: (stream, opened), failed, .. } = report;
        if stream == own && opened < MAX_NUMBER {
            // This home was restored from a backup, and its ratchet has been used before.
            self.asked |= opened > self.next;
            (self.next, self.confirmed) = (self.next.max(opened), self.confirmed.max(opened));
        }
        if failed.stream == own {
            let forgotten = failed.forgotten_below.min(self.next);
            if forgotten > self.handled.last().map_or(0, |handled| handled.end) {
                // One at least, and nobody can tell which.
                self.lost += 1;
                self.handled.insert(forgotten - 1..forgotten);
            }
            self.failed = failed.numbers.within(0..self.next).collect();
            self.failed.subtract(&self.handled);
        }
        self.asked |=
            self.group.as_ref().is_some_and(|group| self.failed.overlaps(&(group.first..MAX_NUMBER)));
        let is_outdated = |group: &Current| (group.maker, group.recipient) != (own, recipient);
        if self.asked || self.group.as_ref().is_some_and(is_outdated) {
            (self.group, self.reusable_from) = (None, self.next);
        }
    }

    /// Whether the present group can take `count` more seals.
    pub(super) fn has_room(&self, count: u64) -> bool {
        self.group.as_ref().is_some_and(|group| {
            let end = self.next + count;
            end - self.confirmed.max(group.first) <= UNCONFIRMED && end - group.first <= GROUP_SEALS
        })
    }

    /// The oldest failures that lie in one parcel, or in none.
    pub(super) fn next_failures(&self) -> Option<(Seqs, Option<&Parcel>)> {
        let first = self.failed.first()?.start;
        let later = self.parcels.iter().find(|parcel| parcel.numbers.end > first);
        let parcel = later.filter(|parcel| parcel.numbers.start <= first);
        let end = parcel.map(|parcel| parcel.numbers.end).or(later.map(|later| later.numbers.start));
        Some((self.failed.within(first..end.unwrap_or(self.next)).collect(), parcel))
    }

    pub(super) fn handle(&mut self, numbers: &Seqs) {
        self.failed.subtract(numbers);
        self.handled.add(numbers);
        // No report reaches back that far.
        for ranges in [&mut self.handled, &mut self.resent] {
            let excess = ranges.len().saturating_sub(2 * MAX_RANGES);
            ranges.take_ranges(excess);
        }
    }

    /// Lets go of what was confirmed, or is past the bound. Returns whether there was any.
    pub(super) fn prune(&mut self) -> bool {
        let before = self.parcels.len();
        self.parcels
            .retain(|parcel| parcel.numbers.end > self.confirmed || self.failed.overlaps(&parcel.numbers));
        let mut load =
            Load::new(self.parcels.len() as u64, self.parcels.iter().map(|parcel| parcel.bytes).sum());
        while !load.fits(KEPT) && self.parcels.len() > 1 {
            load -= Load::new(1, self.parcels.pop_front().map_or(0, |oldest| oldest.bytes));
        }
        self.parcels.len() < before
    }
}

#[cfg(test)]
mod tests {
    use waypost_transport::sealing::PublicKey;

    use super::*;

    #[test]
    fn failures_are_matched_to_what_is_kept_and_handled_once() {
        let parcel = |numbers, bytes| Parcel { numbers, bytes, sealed_at: Timestamp(0) };
        let parcels = [parcel(0..10, KEPT.bytes), parcel(10..20, 1), parcel(20..30, 1)].into();
        let (mut route, mut report) = (Route { next: 30, parcels, ..Route::default() }, Report::default());
        assert!(route.prune(), "the oldest is past the bound");
        (report.opened.1, report.failed.numbers) = (25, [8..12, 99..100].into_iter().collect());
        let hear = |route: &mut Route| {
            route.hear(Stream::default(), Identity::of(PublicKey([0; 32])), report.clone())
        };
        hear(&mut route);
        assert!(!route.prune(), "a failure keeps its parcel");
        for (numbers, kept) in [(8..10, None), (10..12, Some(10))] {
            let (failures, parcel) = route.next_failures().unwrap();
            assert_eq!((&failures, parcel.map(|parcel| parcel.numbers.start)), (&numbers.into(), kept));
            route.handle(&failures);
        }
        hear(&mut route);
        assert!(route.next_failures().is_none() && route.prune());
        assert_eq!(route.parcels.len(), 1);
    }
}
