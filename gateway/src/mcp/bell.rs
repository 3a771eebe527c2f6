//! Decides when to wake an agent. It has no clock: the relay's reminders are what passes for time.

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
    /// It was woken for mail, and has not read since.
    busy: bool,
    /// Whether mail or an order that woke, or would have, is unacknowledged.
    outstanding: bool,
}

impl Bell {
    pub(super) fn order_arrived(&mut self) {
        self.new_order = true;
    }

    /// Mail that wakes has come for the first time.
    pub(super) fn mail_arrived(&mut self) {
        self.new_mail |= !self.busy;
    }

    pub(super) fn orders_shown(&mut self) {
        self.new_order = false;
    }

    /// The agent has had its inbox; `got_mail` says whether anything was in it.
    pub(super) fn inbox_read(&mut self, got_mail: bool) {
        *self = Self { new_order: self.new_order, outstanding: got_mail, ..Self::default() };
    }

    pub(super) fn all_acknowledged(&mut self) {
        self.outstanding = false;
    }

    /// An operator's order wakes even a busy agent.
    pub(super) fn due(&self) -> Option<Wake> {
        let causes =
            [(self.new_order, Wake::Operator), (self.new_mail, Wake::Mail), (self.reminded, Wake::Reminder)];
        causes.into_iter().find_map(|(holds, wake)| holds.then_some(wake))
    }

    pub(super) fn ring(&mut self) -> Option<Wake> {
        let wake = self.due()?;
        *self = Self { busy: true, outstanding: true, ..Self::default() };
        Some(wake)
    }
}
