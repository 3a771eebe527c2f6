//! Reminds a receiver of mail that it has had for a whole period and not acknowledged. No body is
//! sent again.

use std::{
    ops::{ControlFlow, Range},
    sync::Arc,
    task::{Context, Poll},
};

use parking_lot::Mutex;
use tokio::time::Instant;
use waypost_storage::Error;
use waypost_transport::{
    Lane, Load, Seq, Seqs,
    alarm::Alarm,
    attention::{Focusing, Reminder},
    budget::{Budget, Permit},
};

use super::desk::Desk;

const ONE: Load = Load::new(1, 0);

pub(super) struct Reminders {
    /// Delivered and not settled. The ack window bounds it. `trace` reads it too, once it is lent.
    unsettled: Arc<Mutex<Seqs>>,
    /// When the period ends, and the part of `unsettled` that was there when it began. One timer
    /// then serves all messages, and a receiver that keeps up is never reminded.
    period: Option<(Instant, Seqs)>,
    alarm: Alarm,
    under_way: Budget,
}

impl Reminders {
    pub(super) fn new() -> Self {
        Self { unsettled: Arc::default(), period: None, alarm: Alarm::default(), under_way: Budget::new(ONE) }
    }

    pub(super) fn delivered(&mut self, seqs: Range<Seq>) {
        self.unsettled.lock().insert(seqs);
    }

    pub(super) fn settled(&mut self, seqs: &Seqs) {
        self.unsettled.lock().subtract(seqs);
        self.period.take_if(|(_, watched)| {
            watched.subtract(seqs);
            watched.is_empty()
        });
    }

    /// Returns a reminder if one is due.
    pub(super) fn advance(
        &mut self,
        desk: &Desk,
        cx: &mut Context,
        focusing: &Focusing,
    ) -> Result<Option<(Reminder, Permit)>, Error> {
        let unsettled = self.unsettled.lock();
        if unsettled.is_empty() {
            return Ok(None);
        }
        if Arc::weak_count(&self.unsettled) == 0 {
            *desk.own.vitals().unsettled.lock() = Arc::downgrade(&self.unsettled);
        }
        let (now, mut reminder) = (Instant::now(), None);
        if self.period.as_ref().is_some_and(|(end, _)| now >= *end) {
            let Poll::Ready(permit) = self.under_way.poll_take(ONE, cx.waker()) else { return Ok(None) };
            let wakes = Self::any_wakes(&unsettled, desk, focusing)?;
            (reminder, self.period) =
                (Some((Reminder { unacknowledged: unsettled.count(), wakes }, permit)), None);
        }
        let begin = || (now + desk.site.settings().reminder, unsettled.clone());
        self.alarm.set(cx, Some(self.period.get_or_insert_with(begin).0));
        Ok(reminder)
    }

    fn any_wakes(unsettled: &Seqs, desk: &Desk, focusing: &Focusing) -> Result<bool, Error> {
        let mut wakes = false;
        for (seqs, lane) in unsettled.iter().flat_map(|seqs| Lane::BOTH.map(|lane| (seqs, lane))) {
            desk.read(|state, name| {
                state.visit_live(name, lane, seqs.start, |slice| {
                    let is_within = slice.seqs.start < seqs.end;
                    wakes = is_within && focusing.holds(slice.run.via.as_ref()).is_none();
                    if wakes || !is_within { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                })
            })?;
            if wakes {
                break;
            }
        }
        Ok(wakes)
    }
}
