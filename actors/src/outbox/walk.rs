//! The way through a lane: oldest first, past what is not yet due, and back to it when it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{ControlFlow, Range},
    task::Context,
};

use tokio::time::Instant;
use waypost_storage::{Error, state::Waiting};
use waypost_transport::{Lane, Load, Seq, Seqs, Timestamp, alarm::Alarm};

use super::{desk::Desk, fetch::Step};

pub(super) struct Walk {
    lane: Lane,
    /// The places that are yet to be handed out, those that are yet to be filled included.
    open: Seqs,
    /// Whether `open` may hold anything.
    pub(super) has_more: bool,
    later: Later,
    alarm: Alarm,
}

/// What is put off. It is never more than the lane holds.
#[derive(Default)]
struct Later {
    by_time: BTreeSet<(Timestamp, Seq)>,
    /// From the first place to the end and the time.
    by_place: BTreeMap<Seq, (Seq, Timestamp)>,
}

impl Later {
    fn add(&mut self, seqs: Range<Seq>, until: Timestamp) {
        if let Some((_, earlier)) = self.by_place.insert(seqs.start, (seqs.end, until)) {
            self.by_time.remove(&(earlier, seqs.start));
        }
        self.by_time.insert((until, seqs.start));
    }

    fn next_time(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(time, _)| *time)
    }

    fn take_due(&mut self, now: Timestamp) -> Option<Range<Seq>> {
        self.next_time().filter(|time| *time <= now)?;
        let (_, first) = self.by_time.pop_first()?;
        self.by_place.remove(&first).map(|(end, _)| first..end)
    }

    fn remove(&mut self, seqs: &Range<Seq>) {
        for (first, (_, time)) in self.by_place.extract_if(seqs.clone(), |_, (end, _)| *end <= seqs.end) {
            self.by_time.remove(&(time, first));
        }
    }
}

impl Walk {
    pub(super) fn new(lane: Lane) -> Self {
        let (later, alarm) = Default::default();
        Self { lane, open: (0..Seq::MAX).into(), has_more: true, later, alarm }
    }

    /// These are handed out, or need not be.
    pub(super) fn pass(&mut self, seqs: Range<Seq>) {
        if !seqs.is_empty() {
            self.open.remove(seqs);
        }
    }

    /// Has those of these that are waiting handed out again.
    pub(super) fn put_back(&mut self, seqs: Range<Seq>) {
        self.open.insert(seqs);
        self.has_more = true;
    }

    /// These have left the outbox.
    pub(super) fn settled(&mut self, seqs: &Seqs) {
        if self.later.next_time().is_some() {
            seqs.iter().for_each(|seqs| self.later.remove(seqs));
        }
    }

    /// Takes up what has fallen due.
    pub(super) fn catch_up(&mut self, now: Timestamp) {
        while let Some(seqs) = self.later.take_due(now) {
            self.put_back(seqs);
        }
    }

    /// Has `cx` woken when more falls due.
    pub(super) fn set_alarm(&mut self, cx: &mut Context) {
        self.alarm.set(cx, self.later.next_time().map(|time| time.as_deadline(Instant::now())));
    }

    /// The next messages that are due: `most` runs and bytes, or enough to fill `slots`. They stay
    /// open until they are passed. It may find none and still have more, so that no look is long.
    pub(super) fn look_ahead(
        &mut self,
        desk: &Desk,
        now: Timestamp,
        slots: u64,
        most: Load,
    ) -> Result<Vec<Waiting>, Error> {
        let (mut found, mut step, mut messages, mut from) = (Vec::new(), Step::new(most), 0, 0);
        self.has_more = false;
        while !self.has_more
            && let Some(span) = { self.open.within(from..Seq::MAX).next() }
        {
            from = span.start;
            let lane = self.lane;
            let look = |mut waiting: Waiting| {
                let (run, seqs) = (&waiting.slice.run, &mut waiting.slice.seqs);
                seqs.end = seqs.end.min(span.end);
                if seqs.is_empty() {
                    return ControlFlow::Break(());
                }
                let due = run.schedule.due.max(waiting.setback.map(|setback| setback.not_before));
                let later = due.filter(|due| *due > now);
                let is_ready = later.is_none() && !run.schedule.has_expired(now);
                self.has_more = messages >= slots || !step.takes(is_ready.then_some(run.body));
                if self.has_more {
                    return ControlFlow::Break(());
                }
                self.pass(from..if is_ready { seqs.start } else { seqs.end });
                from = seqs.end;
                if let Some(until) = later {
                    self.later.add(seqs.clone(), until);
                } else if is_ready {
                    messages += seqs.end - seqs.start;
                    found.push(waiting);
                }
                ControlFlow::Continue(())
            };
            desk.read(|state, name| state.visit_waiting(name, lane, span.start, look))?;
            if !self.has_more && span.end < Seq::MAX {
                self.pass(from..span.end);
                self.has_more = messages >= slots || !step.takes(None);
            }
            from = span.end;
        }
        Ok(found)
    }
}
