//! An outbox: its two lanes, its senders' shares and its hold.

use std::{borrow::Cow, ops::ControlFlow};

use serde::{Deserialize, Serialize};
use waypost_transport::{Kind, Lane, Load, Name, Seq, Seqs, Timestamp, peer::Block};

use super::{
    Applied, Holder, Slice, State, StoredRun,
    expiry::Alarm,
    page::{Freed, Page, Shift},
    rows::{Key, Row, Table},
};
use crate::Error;

/// An outbox whose recipient keeps up is this one row.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Outbox {
    #[serde(deserialize_with = "crate::bounds::counter")]
    pub(super) last_seq: Seq,
    pub(super) lanes: [Queue; 2],
    /// The last receiver to get the hold, and whether it has yet to release it.
    holder: Option<(Holder, bool)>,
    /// How messages below this ended may have been swept.
    pub(super) forgotten_below: Seq,
    released_at: Timestamp,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Queue {
    #[serde(deserialize_with = "crate::bounds::load")]
    load: Load,
    #[serde(deserialize_with = "crate::bounds::load")]
    pub(super) dead: Load,
    /// No live message is below this. It spares every look the pages that hold only dead letters.
    live_from: Seq,
    /// Pages in rows of their own.
    full_pages: u64,
    pub(super) tail: Page,
    pub(super) delivered_below: Seq,
}

impl Outbox {
    /// An empty one that gives out none of its predecessor's ids, and knows nothing of them.
    pub(super) fn after(last_seq: Seq) -> Self {
        Self { last_seq, forgotten_below: last_seq + 1, ..Self::default() }
    }
}

impl Row for Outbox {
    const TABLE: Table = Table::Outboxes;
}

/// An outbox in brief. Arrays are indexed by [`Lane`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct OutboxSummary {
    /// The highest place given out.
    pub last_seq: Seq,
    /// Live messages, and the bytes of the bodies that they keep.
    pub load: [Load; 2],
    /// Messages below these may have gone to an earlier receiver.
    pub delivered_below: [Seq; 2],
    /// A receiver that got the hold and has not released it.
    pub holder: Option<Holder>,
    /// Dead letters, and the bytes of the bodies that only they keep.
    pub dead: [Load; 2],
}

/// What one sender has in one outbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// Its part of the normal lane, dead letters included.
    pub load: Load,
    /// Rows that remember its places and keys.
    pub remembered: u64,
    /// Whether the recipient blocks it.
    pub blocked: bool,
    /// Messages that its present block has discarded.
    pub discarded: u64,
}

impl Row for Share {
    const TABLE: Table = Table::Shares;
}

impl State {
    pub(super) fn outbox_row(&self, name: &Name) -> Result<Cow<'_, Outbox>, Error> {
        Ok(self.rows.get(&Key::of(name))?.unwrap_or_default())
    }

    pub(super) fn outbox_mut(&mut self, name: &Name) -> Result<&mut Outbox, Error> {
        self.ledger.get_mut().touch(name);
        self.rows.entry(&Key::of(name))
    }

    /// The outbox in brief. One that was never used is empty.
    pub fn outbox(&self, name: &Name) -> Result<OutboxSummary, Error> {
        let outbox = self.outbox_row(name)?;
        Ok(OutboxSummary {
            last_seq: outbox.last_seq,
            load: outbox.lanes.each_ref().map(|lane| lane.load),
            delivered_below: outbox.lanes.each_ref().map(|lane| lane.delivered_below),
            holder: outbox.holder.filter(|(_, holds)| *holds).map(|(holder, _)| holder),
            dead: outbox.lanes.each_ref().map(|lane| lane.dead),
        })
    }

    /// No earlier receiver has had a message that was delayed beyond this.
    pub fn released_at(&self, name: &Name) -> Result<Timestamp, Error> {
        Ok(self.outbox_row(name)?.released_at)
    }

    /// What `sender` has in the outbox.
    pub fn share(&self, name: &Name, sender: &Name) -> Result<Share, Error> {
        Ok(self.rows.get(&Key::of(name).name(sender))?.as_deref().copied().unwrap_or_default())
    }

    pub(super) fn change_share(
        &mut self,
        name: &Name,
        sender: &Name,
        change: impl FnOnce(&mut Share),
    ) -> Result<(), Error> {
        let key = Key::of(name).name(sender);
        let share: &mut Share = self.rows.entry(&key)?;
        change(share);
        if !share.blocked {
            share.discarded = 0;
        }
        if *share == Share::default() {
            self.rows.remove(key);
        }
        Ok(())
    }

    /// The blocked among the `most` senders after `after`, and the last one looked at if there may be more.
    pub fn blocks(
        &self,
        name: &Name,
        after: Option<&Name>,
        most: usize,
    ) -> Result<(Vec<Block>, Option<Name>), Error> {
        let from = after.map_or(Key::of(name), |after| Key::<Share>::of(name).name(after).successor());
        let (mut blocks, mut next) = (Vec::new(), None);
        for (found, seen) in self.rows.scan(Key::of(name), from).zip(1..=most) {
            let (key, share) = found?;
            let sender = key.name_at(1)?;
            next = (seen == most).then(|| sender.clone());
            blocks.extend(share.blocked.then_some(Block { sender, discarded: share.discarded }));
        }
        Ok((blocks, next))
    }

    /// Shows `visit` the live messages of a lane from `from` on, in order, until it breaks.
    pub fn visit_live(
        &self,
        name: &Name,
        lane: Lane,
        from: Seq,
        mut visit: impl FnMut(Slice) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        self.visit_live_in_pages(name, lane, from, |_, slice| visit(slice))
    }

    pub(super) fn visit_live_in_pages(
        &self,
        name: &Name,
        lane: Lane,
        from: Seq,
        mut visit: impl FnMut(&Page, Slice) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let outbox = self.outbox_row(name)?;
        let queue = &outbox.lanes[lane as usize];
        let from = from.max(queue.live_from);
        self.visit_lane(name, lane, queue, from, |page| {
            page.slices(from).try_for_each(|slice| visit(page, slice))
        })
    }

    /// Shows `visit` the pages of a lane, from the one that would hold `from` on, until it breaks.
    pub(super) fn visit_pages(
        &self,
        name: &Name,
        lane: Lane,
        from: Seq,
        visit: impl FnMut(&Page) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        self.visit_lane(name, lane, &self.outbox_row(name)?.lanes[lane as usize], from, visit)
    }

    fn visit_lane(
        &self,
        name: &Name,
        lane: Lane,
        queue: &Queue,
        from: Seq,
        mut visit: impl FnMut(&Page) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        if queue.full_pages > 0 && (queue.tail.is_empty() || from < queue.tail.span().start) {
            let prefix = Page::lane_key(name, lane);
            for page in self.rows.scan(prefix.clone(), prefix.number(from)) {
                if visit(&page?.1).is_break() {
                    return Ok(());
                }
            }
        }
        let _ = visit(&queue.tail);
        Ok(())
    }

    /// Adds a run of which `live` are to be delivered.
    pub(super) fn enqueue(
        &mut self,
        name: &Name,
        lane: Lane,
        run: StoredRun,
        live: &Seqs,
    ) -> Result<(), Error> {
        let load = Load::new(live.count(), run.body.len.into());
        if lane == Lane::Normal {
            self.change_share(name, &run.from, |share| share.load += load)?;
        }
        self.live.add(run.body);
        // A channel's messages expire as copies. As its own dead letters they would fill it for good.
        if let Some(at) = run.schedule.expires.filter(|_| name.kind() != Kind::Channel) {
            let (alarm, set) =
                (Alarm { at, place: run.first }, &mut self.outbox_mut(name)?.lanes[lane as usize].tail.alarm);
            if set.is_none_or(|set| at < set.at) {
                let later = set.replace(alarm);
                self.stop_timer(name, later);
                self.start_timer(name, lane, alarm)?;
            }
        }
        let queue = &mut self.outbox_mut(name)?.lanes[lane as usize];
        queue.load += load;
        queue.tail.push(run, live);
        if queue.tail.is_full() {
            queue.full_pages += 1;
            let page = std::mem::take(&mut queue.tail);
            self.rows.put(Page::lane_key(name, lane).number(page.span().end - 1), page);
        }
        Ok(())
    }

    /// Takes messages out of the outbox, and returns those that were in it.
    pub(super) fn settle(&mut self, name: &Name, seqs: &Seqs) -> Result<Vec<Freed>, Error> {
        self.shift(name, seqs, Shift::Settle)
    }

    /// Returns the messages that it applied to.
    pub(super) fn shift(&mut self, name: &Name, seqs: &Seqs, shift: Shift) -> Result<Vec<Freed>, Error> {
        let mut all = Vec::new();
        for lane in Lane::BOTH {
            let mut freed = Vec::new();
            self.change_pages(name, lane, seqs, |page| page.shift(seqs, shift, &mut freed))?;
            if freed.is_empty() {
                continue;
            }
            let queue = &mut self.outbox_mut(name)?.lanes[lane as usize];
            for Freed { was, is, .. } in &freed {
                (queue.load, queue.dead) = (queue.load + is[0] - was[0], queue.dead + is[1] - was[1]);
            }
            if queue.dead.count > 0 && queue.full_pages > 0 {
                self.find_first_live(name, lane)?;
            }
            freed.iter().filter_map(|freed| freed.body).for_each(|body| self.live.remove(body));
            for runs in freed.chunk_by(|a, b| a.from == b.from).filter(|_| lane == Lane::Normal) {
                self.change_share(name, &runs[0].from, |share| {
                    runs.iter()
                        .for_each(|Freed { was, is, .. }| share.load -= was[0] + was[1] - is[0] - is[1])
                })?;
            }
            all.append(&mut freed);
        }
        Ok(all)
    }

    fn find_first_live(&mut self, name: &Name, lane: Lane) -> Result<(), Error> {
        let first = self.first_live(name, lane, 0)?.map(|slice| slice.seqs.start);
        let outbox = self.outbox_mut(name)?;
        outbox.lanes[lane as usize].live_from = first.unwrap_or(outbox.last_seq + 1);
        Ok(())
    }

    /// Has `change` change each page of a lane that may hold any of `seqs`.
    pub(super) fn change_pages(
        &mut self,
        name: &Name,
        lane: Lane,
        seqs: &Seqs,
        mut change: impl FnMut(&mut Page),
    ) -> Result<(), Error> {
        let queue = &mut self.outbox_mut(name)?.lanes[lane as usize];
        change(&mut queue.tail);
        if queue.full_pages == 0 {
            return Ok(());
        }
        let prefix = Page::lane_key(name, lane);
        let (mut from, mut emptied) = (0, 0);
        while let Some(next) = { seqs.within(from..Seq::MAX).next() } {
            let Some((key, page)) = self.rows.first(&prefix, prefix.clone().number(next.start))? else {
                break;
            };
            let span = page.span();
            // A page's key stays at or above its last run, and below the next page's first.
            from = Seq::from_be_bytes(*key.0.last_chunk().expect("a page's key ends in a place")) + 1;
            if seqs.overlaps(&span) {
                let page = self.rows.entry(&key)?;
                change(page);
                if page.is_empty() {
                    let alarm = page.alarm;
                    self.stop_timer(name, alarm);
                    self.rows.remove(key);
                    emptied += 1;
                }
            }
        }
        self.outbox_mut(name)?.lanes[lane as usize].full_pages -= emptied;
        Ok(())
    }

    pub(super) fn hold(&mut self, name: &Name, holder: Holder, resume: bool) -> Result<Applied, Error> {
        let previous = self.outbox_row(name)?.holder.map(|(previous, _)| previous);
        if resume && previous != Some(holder) {
            return Ok(Applied::Held(false));
        }
        if let Some(previous) = previous {
            self.release(name, previous, None, Timestamp(u64::MAX))?;
        }
        self.outbox_mut(name)?.holder = Some((holder, true));
        Ok(Applied::Held(true))
    }

    pub(super) fn release(
        &mut self,
        name: &Name,
        holder: Holder,
        below: Option<[Seq; 2]>,
        at: Timestamp,
    ) -> Result<Applied, Error> {
        let outbox = self.outbox_mut(name)?;
        if outbox.holder == Some((holder, true)) {
            (outbox.holder, outbox.released_at) = (Some((holder, false)), at);
            // After a crash nobody knows how far delivery got, so everything may have been delivered.
            for (lane, below) in outbox.lanes.iter_mut().zip(below.unwrap_or([outbox.last_seq + 1; 2])) {
                lane.delivered_below = lane.delivered_below.max(below);
            }
        }
        Ok(Applied::Done)
    }
}
