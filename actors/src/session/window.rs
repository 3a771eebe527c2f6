//! The ack window: what is delivered and not yet acknowledged. It holds places and sizes, no bodies.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use waypost_transport::{
    Load, Seq, Seqs,
    budget::{Budget, Permit},
    frame::{Run, Turn},
    message::records,
};

#[derive(Default)]
struct Unacknowledged {
    /// In order.
    messages: VecDeque<(Seq, u32)>,
    /// Covers exactly `messages`.
    permit: Option<Permit>,
}

impl Unacknowledged {
    /// Where these messages stand.
    fn find(&self, seqs: &Range<Seq>) -> Range<usize> {
        let index = |bound| self.messages.partition_point(|(seq, _)| *seq < bound);
        index(seqs.start)..index(seqs.end)
    }
}

pub(super) struct Window {
    pub(super) turn: Turn,
    /// The outbox takes a permit from these for whatever it delivers. It keeps only a weak
    /// reference, by which it sees that the receiver has gone.
    pub(super) budgets: Arc<[Budget; 2]>,
    lanes: [Unacknowledged; 2],
}

impl Window {
    pub(super) fn new(turn: Turn, budgets: [Budget; 2]) -> Self {
        Self { turn, budgets: Arc::new(budgets), lanes: Default::default() }
    }

    pub(super) fn delivered(&mut self, run: &Run, payload: &[u8], slots: Permit) {
        let lane = &mut self.lanes[run.lane as usize];
        let is_late = lane.messages.back().is_some_and(|(last, _)| *last > run.first);
        let place = is_late.then(|| lane.messages.partition_point(|(seq, _)| *seq < run.first));
        lane.messages.extend((run.first..).zip(records(payload).map(|record| record.size() as u32)));
        if let Some(place) = place {
            lane.messages.make_contiguous()[place..].rotate_right(run.count as usize);
        }
        match &mut lane.permit {
            Some(permit) => permit.merge(slots),
            None => lane.permit = Some(slots),
        }
    }

    /// The first place that is delivered and not acknowledged.
    pub(super) fn oldest(&self) -> Option<Seq> {
        self.lanes.iter().filter_map(|lane| lane.messages.front()).map(|(seq, _)| *seq).min()
    }

    /// Cuts each range of `seqs` to the stretch that holds slots.
    pub(super) fn held_among(&self, seqs: &Seqs) -> Seqs {
        let stretch = |lane: &Unacknowledged, seqs| {
            let mut held = lane.messages.range(lane.find(seqs)).map(|(seq, _)| *seq);
            held.next().map(|first| first..held.next_back().unwrap_or(first) + 1)
        };
        self.lanes.iter().flat_map(|lane| seqs.iter().filter_map(move |seqs| stretch(lane, seqs))).collect()
    }

    /// Frees the slots of these messages. Any that hold none are ignored, so a late or repeated
    /// acknowledgement frees nobody else's.
    pub(super) fn free(&mut self, seqs: &Seqs) {
        for lane in &mut self.lanes {
            let mut freed = Load::ZERO;
            for seqs in seqs.iter() {
                lane.messages.drain(lane.find(seqs)).for_each(|(_, size)| freed += Load::one(size as usize));
            }
            drop(lane.permit.as_mut().map(|permit| permit.split(freed)));
            if lane.messages.is_empty() {
                lane.messages.shrink_to(64);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use waypost_transport::{Lane, Name, Timestamp, message::push_record};

    use super::*;

    #[test]
    fn an_acknowledgement_frees_its_own_slot_once_and_dropping_the_window_frees_the_rest() {
        let budget = Budget::new(Load::new(3, 1000));
        let mut window = Window::new(Turn(1), [Budget::new(Load::ZERO), budget.clone()]);
        let mut payload = Vec::new();
        [6, 16, 26].into_iter().for_each(|len| push_record(&mut payload, &[], &vec![0; len]));
        let run = Run {
            from: Name::admin(),
            lane: Lane::Normal,
            first: 5,
            count: 3,
            sent_at: Timestamp(0),
            redelivered: false,
            via: None,
            wakes: true,
        };
        window.delivered(&run, &payload, budget.try_take(Load::new(3, 60)).unwrap());
        assert!(budget.try_take(Load::one(1)).is_none());

        for _ in 0..2 {
            window.free(&[1..5, 6..7, 8..99].into_iter().collect());
            assert_eq!(budget.used(), Load::new(2, 40));
        }
        drop(window);
        assert_eq!(budget.used(), Load::ZERO);
    }
}
