//! Decides when to wake an agent. It has no timer: the relay's reminders do the waking again.

use std::time::Duration;

use tokio::time::Instant;

/// No reminder follows a live message or mail that has left, so the default period is measured here too.
const LAPSE: Duration = Duration::from_secs(60);

/// Why an agent is woken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wake {
    Operator,
    Mail,
    Reminder,
}

#[derive(Debug, Default)]
pub(super) struct Bell {
    new_order: bool,
    new_mail: bool,
    reminded: bool,
    /// When it was woken, if it has not read since.
    busy: Option<Instant>,
    /// The next reminder is for older mail, and may follow the last wake by less than a period.
    next_is_early: bool,
    /// Whether mail or an order that woke, or would have, is unacknowledged.
    outstanding: bool,
}

impl Bell {
    pub(super) fn order_arrived(&mut self) {
        self.new_order = true;
    }

    /// Mail that wakes has come for the first time.
    pub(super) fn mail_arrived(&mut self, now: Instant) {
        self.new_mail |= self.busy.is_none_or(|since| now >= since + LAPSE);
    }

    /// The relay says that mail that wakes has gone unacknowledged for a period.
    pub(super) fn reminder(&mut self) {
        self.reminded |= !std::mem::take(&mut self.next_is_early);
    }

    pub(super) fn orders_shown(&mut self) {
        self.new_order = false;
    }

    /// The agent has had its inbox; `got_mail` says whether anything was in it.
    pub(super) fn inbox_read(&mut self, got_mail: bool) {
        *self = Self { new_order: self.new_order, outstanding: got_mail, ..Self::default() };
    }

    pub(super) fn all_acknowledged(&mut self) {
        (self.outstanding, self.reminded) = (false, false);
    }

    /// An operator's order wakes even a busy agent.
    pub(super) fn due(&self) -> Option<Wake> {
        let causes =
            [(self.new_order, Wake::Operator), (self.new_mail, Wake::Mail), (self.reminded, Wake::Reminder)];
        causes.into_iter().find_map(|(holds, wake)| holds.then_some(wake))
    }

    pub(super) fn ring(&mut self, now: Instant) -> Option<Wake> {
        let wake = self.due()?;
        let next_is_early = self.outstanding && !self.reminded;
        *self = Self { busy: Some(now), next_is_early, outstanding: true, ..Self::default() };
        Some(wake)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_agent_is_woken_again_only_by_a_reminder_or_an_operator() {
        let (mut bell, now) = (Bell::default(), Instant::now());
        bell.mail_arrived(now);
        assert_eq!(bell.ring(now), Some(Wake::Mail));
        bell.mail_arrived(now);
        assert_eq!(bell.ring(now), None);
        for _ in 0..2 {
            bell.reminder();
            assert_eq!(bell.ring(now), Some(Wake::Reminder));
        }
        bell.order_arrived();
        assert_eq!(bell.ring(now), Some(Wake::Operator));
        bell.mail_arrived(now + LAPSE / 2);
        assert_eq!(bell.due(), None);
        bell.mail_arrived(now + LAPSE);
        assert_eq!(bell.due(), Some(Wake::Mail));
    }

    #[test]
    fn a_reminder_of_older_mail_does_not_follow_on_the_heels_of_a_wake() {
        let (mut bell, now) = (Bell::default(), Instant::now());
        bell.inbox_read(true);
        bell.mail_arrived(now);
        assert_eq!(bell.ring(now), Some(Wake::Mail));
        bell.reminder();
        assert_eq!(bell.ring(now), None);
        bell.reminder();
        assert_eq!(bell.ring(now), Some(Wake::Reminder));
    }
}
