//! How far each member on one shard has come, and who is served next.
//!
//! None of it is stored. A member's own outbox knows what it has, so a cursor that starts too low
//! is put right by the first answer.

use std::collections::BTreeMap;

use waypost_transport::{Name, Seq};

use crate::{fanout::Party, outbox::Lack};

/// Members are served on two tracks, so that those who catch up never delay those who keep up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Track {
    Front,
    Rear,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Doing {
    Nothing,
    Travelling,
    Waiting(Lack),
}

impl Doing {
    /// A member that waits for room in its node is not to blame, and is never given up on.
    fn is_full(self) -> bool {
        matches!(self, Self::Waiting(Lack { is_own: true, .. }))
    }
}

#[derive(Debug, Clone, Copy)]
struct Cursor {
    next: Seq,
    doing: Doing,
    /// The departure that last took it along.
    served: u64,
}

#[derive(Debug, Default)]
pub(super) struct Cursors {
    members: BTreeMap<Name, Cursor>,
    /// Members at or past this keep up.
    front: Seq,
    departures: u64,
}

impl Cursors {
    /// Replaces the members, each given with the place that it joined at.
    pub(super) fn enrol(&mut self, members: Party) {
        let before = std::mem::take(&mut self.members);
        self.members.extend(members.into_iter().map(|(name, since)| {
            let kept = before.get(&name).filter(|cursor| cursor.next >= since).copied();
            (name, kept.unwrap_or(Cursor { next: since, doing: Doing::Nothing, served: 0 }))
        }));
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.members.keys()
    }

    /// The first place that any member may lack.
    pub(super) fn lowest(&self) -> Option<Seq> {
        self.members.values().map(|cursor| cursor.next).min()
    }

    /// Likewise, among those that are not full.
    pub(super) fn lowest_moving(&self) -> Option<Seq> {
        let moving = self.members.values().filter(|cursor| !cursor.doing.is_full());
        moving.map(|cursor| cursor.next).min()
    }

    /// The members that wait for room, in their outbox or their node.
    pub(super) fn full(&self) -> impl Iterator<Item = (&Name, Lack)> {
        self.members.iter().filter_map(|(name, cursor)| match cursor.doing {
            Doing::Waiting(lack) => Some((name, lack)),
            _ => None,
        })
    }

    fn is_ready(front: Seq, track: Track, cursor: &Cursor) -> bool {
        cursor.doing == Doing::Nothing && (cursor.next >= front) == (track == Track::Front)
    }

    /// Where the next step on `track` starts, if anyone there lacks something below `end`, and how
    /// many members stand there. Those who catch up take turns.
    pub(super) fn next_start(&self, track: Track, end: Seq) -> Option<(Seq, u64)> {
        let ready = self
            .members
            .values()
            .filter(|cursor| cursor.next < end && Self::is_ready(self.front, track, cursor));
        let turn = |cursor: &&Cursor| (if track == Track::Rear { cursor.served } else { 0 }, cursor.next);
        let start = ready.clone().min_by_key(turn)?.next;
        Some((start, ready.filter(|cursor| cursor.next == start).count() as u64))
    }

    /// Takes along all on `track` whose next message is in `span`, so that neighbours merge.
    pub(super) fn depart(&mut self, track: Track, span: std::ops::Range<Seq>) -> Party {
        let front = self.front;
        self.take(|cursor| span.contains(&cursor.next) && Self::is_ready(front, track, cursor))
    }

    /// Takes along the full members that lack something below `end`.
    pub(super) fn give_up_below(&mut self, end: Seq) -> Party {
        self.take(|cursor| cursor.next < end && cursor.doing.is_full())
    }

    fn take(&mut self, goes: impl Fn(&Cursor) -> bool) -> Party {
        self.departures += 1;
        let going = self.members.iter_mut().filter(|(_, cursor)| goes(cursor));
        let board = |(name, cursor): (&Name, &mut Cursor)| {
            (cursor.doing, cursor.served) = (Doing::Travelling, self.departures);
            (name.clone(), cursor.next)
        };
        going.map(board).collect()
    }

    /// A member has come as far as `next`, where it may lack room.
    pub(super) fn arrive(&mut self, track: Track, name: &Name, next: Seq, lacks: Option<Lack>) {
        if let Some(cursor) = self.members.get_mut(name) {
            (cursor.next, cursor.doing) =
                (cursor.next.max(next), lacks.map_or(Doing::Nothing, Doing::Waiting));
        }
        if track == Track::Front {
            self.front = self.front.max(next);
        }
    }

    pub(super) fn has_room(&mut self, name: &Name) {
        let full = self.members.get_mut(name).filter(|cursor| matches!(cursor.doing, Doing::Waiting(_)));
        full.into_iter().for_each(|cursor| cursor.doing = Doing::Nothing);
    }
}

#[cfg(test)]
mod tests {
    use super::{Track::*, *};

    const FULL: Lack = Lack { bytes: 700, is_own: true };

    #[test]
    fn a_member_that_waits_for_its_node_is_not_given_up_on() {
        let (mut cursors, members) = (Cursors::default(), party(&[("a", 1), ("b", 2)]));
        cursors.enrol(members.clone());
        cursors.arrive(Front, &members[0].0, 1, Some(FULL));
        cursors.arrive(Front, &members[1].0, 2, Some(Lack { is_own: false, ..FULL }));
        assert_eq!(cursors.lowest_moving(), Some(2));
        assert_eq!(cursors.give_up_below(9), members[..1]);
    }

    fn party(members: &[(&str, Seq)]) -> Party {
        members.iter().map(|(name, next)| (name.parse().unwrap(), *next)).collect()
    }

    #[test]
    fn members_that_catch_up_take_turns_on_a_track_of_their_own() {
        let mut cursors = Cursors::default();
        cursors.enrol(party(&[("a", 1), ("b", 1), ("c", 1), ("late", 8)]));
        assert_eq!((cursors.next_start(Front, 100), cursors.next_start(Rear, 100)), (Some((1, 3)), None));
        let [a, b, c, late] = cursors.depart(Front, 1..10).try_into().unwrap();
        cursors.arrive(Front, &a.0, 90, None);
        cursors.arrive(Front, &b.0, 5, Some(FULL));
        cursors.arrive(Front, &c.0, 10, None);
        cursors.arrive(Front, &late.0, 50, None);
        assert_eq!((cursors.lowest(), cursors.lowest_moving()), (Some(5), Some(10)));
        assert_eq!(cursors.depart(Front, 1..100), party(&[("a", 90)]));

        assert_eq!(cursors.next_start(Rear, 100), Some((10, 1)));
        assert_eq!(cursors.depart(Rear, 10..20), party(&[("c", 10)]));
        cursors.arrive(Rear, &c.0, 20, None);
        assert_eq!(cursors.next_start(Rear, 100), Some((50, 1)));

        assert_eq!(cursors.full().collect::<Vec<_>>(), [(&b.0, FULL)]);
        assert_eq!(cursors.give_up_below(5), []);
        cursors.has_room(&b.0);
        assert_eq!(cursors.next_start(Rear, 100), Some((5, 1)));
    }
}
