//! Confirmations of acknowledgements that nobody waits for. They travel with the next frame, since a
//! packet of their own costs both sides about as much as a delivery.

use std::time::Duration;

use tokio::time::Instant;
use waypost_transport::budget::Permit;

const LONGEST_WAIT: Duration = Duration::from_millis(200);
/// Half of what a client leaves unconfirmed before it holds acknowledgements back.
const MOST_OWED: usize = 8;

#[derive(Default)]
pub(super) struct Confirmations {
    owed: Vec<Permit>,
    due: Option<Instant>,
    /// Whether the client has pinged since its last acknowledgement, which is how it asks for them.
    pub(super) are_wanted: bool,
}

impl Confirmations {
    pub(super) fn owe(&mut self, now: Instant, mut permit: Permit) {
        permit.release_bytes();
        self.owed.push(permit);
        self.due.get_or_insert(now + LONGEST_WAIT);
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// A permit for each confirmation to send now.
    pub(super) fn take(&mut self, now: Instant, has_company: bool) -> impl Iterator<Item = Permit> {
        let is_pressing = has_company || self.are_wanted || self.owed.len() >= MOST_OWED;
        let count = self.due.take_if(|due| is_pressing || now >= *due).map_or(0, |_| self.owed.len());
        self.owed.drain(..count)
    }
}

#[cfg(test)]
mod tests {
    use waypost_transport::{Load, budget::Budget};

    use super::*;

    #[test]
    fn a_confirmation_waits_for_company_a_ping_its_time_or_a_crowd() {
        let (start, budget) = (Instant::now(), Budget::new(Load::UNLIMITED));
        let owing = |count| {
            let mut confirmations = Confirmations::default();
            (0..count).for_each(|_| confirmations.owe(start, budget.try_take(Load::one(9)).unwrap()));
            confirmations
        };
        assert_eq!(owing(2).take(start, false).count(), 0);
        assert_eq!(owing(2).take(start, true).count(), 2);
        assert_eq!(owing(2).take(start + LONGEST_WAIT, false).count(), 2);
        assert_eq!(owing(MOST_OWED).take(start, false).count(), MOST_OWED);
        assert_eq!(Confirmations { are_wanted: true, ..owing(1) }.take(start, false).count(), 1);
    }
}
