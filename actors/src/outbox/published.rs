//! What an outbox shows to inspection.

use tokio::time::Instant;
use waypost_storage::state::Applied;
use waypost_transport::inspect::EventKind;

use super::{Outbox, Sequel};
use crate::inspect::{Card, OutboxCard};

impl Outbox {
    fn amend_card(&self, now: Instant, amend: impl FnOnce(&mut OutboxCard)) {
        let card = &mut *self.desk.own.vitals().card.lock();
        if let Card::Blank = card {
            *card = Card::Outbox(OutboxCard::new(self.desk.name.clone(), now));
        }
        if let Card::Outbox(card) = card {
            amend(card);
        }
    }

    pub(super) fn publish(&self, now: Instant) {
        self.amend_card(now, |card| {
            self.holds.publish(card, now);
            self.forwarder.iter().for_each(|forwarder| card.full_members = forwarder.full_members());
            self.queue.iter().for_each(|queue| card.work(now, queue.work(&self.desk)));
            card.waiting_senders = self.intakes.waiters();
            card.writing_since = card.writing_since.or(Some(now)).filter(|_| self.desk.has_submissions());
        });
    }

    pub(super) fn publish_applied(&self, now: Instant, sequel: &Sequel, applied: &Applied) {
        if let (Sequel::Call(caller, _), Applied::Purged(count, _)) = (sequel, applied) {
            let detail = format_args!("{count} discarded by {}", caller.line.name);
            self.desk.site.observer().note(EventKind::Purged, &self.desk.name, detail);
        }
        self.amend_card(now, |card| {
            card.writing_since = None;
            match (sequel, applied) {
                (_, Applied::Stored(kept, _)) => card.incoming.add(
                    now,
                    kept.iter().filter(|span| !span.duplicate).map(|span| u64::from(span.count)).sum(),
                ),
                (Sequel::Ack(..), _) => card.acknowledged = Some(now),
                _ => {}
            }
        });
    }
}
