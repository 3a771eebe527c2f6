//! Which receiver has the outbox. The hold is committed before anything is delivered.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    task::Context,
    time::Duration,
};

use tokio::time::Instant;
use waypost_storage::{
    Error,
    state::{Holder, OutboxCommand},
};
use waypost_transport::{
    Lane, Load, Seqs, Timestamp,
    budget::{Budget, Permit},
    frame::{Claim, HoldEnd, Receive, RelayFrame, Turn},
};

use super::{Flash, Sequel, delivery::Delivery, desk::Desk};
use crate::{
    line::{Caller, Line},
    mailbox::Fault,
    session::ToSession,
};

/// A claim's permit covers all that it can cause: the grant, the end, and the release.
pub(crate) const PERMITS_PER_CLAIM: u64 = 3;
const ONE: Load = Load::new(1, 0);
/// How long standbys wait for a holder that was only interrupted. It outlasts a failover.
const RESERVED: Duration = Duration::from_secs(4);

/// A receiver that wants the hold or has it.
pub(crate) struct Claimant {
    pub(crate) caller: Caller,
    pub(crate) request: Receive,
    /// The session's ack window, by lane. The session drops it when the receiver goes.
    pub(crate) window: Weak<[Budget; 2]>,
}

impl Claimant {
    fn holder(&self) -> Holder {
        Holder(self.caller.line.incarnation, self.request.turn)
    }

    fn is_gone(&self) -> bool {
        self.window.strong_count() == 0 || self.caller.line.has_ended()
    }

    /// `lane` picks the stream, and so what the word may not overtake.
    fn dismiss(self, end: Option<(Lane, HoldEnd)>, permit: Permit) {
        if let Some((lane, end)) = end {
            self.caller
                .line
                .mailbox
                .post(ToSession::Emit(lane, RelayFrame::HoldEnded(self.request.turn, end)), permit);
        }
        self.caller.dismiss();
    }
}

struct Seat {
    claimant: Claimant,
    delivery: Delivery,
    permit: Permit,
}

#[derive(Default)]
pub(super) struct Holds {
    seat: Option<Seat>,
    standby: VecDeque<(Claimant, Permit)>,
    /// Claims whose commands are not yet applied.
    undecided: usize,
    recovered: bool,
    /// Until then the last holder is expected back.
    reserved: Option<Instant>,
}

const SUPERSEDED: Option<(Lane, HoldEnd)> = Some((Lane::Control, HoldEnd::Superseded));

impl Holds {
    /// Releases a hold that a crash left behind. Done before anything new is stored, it spares
    /// new messages the mark of redelivery.
    pub(super) fn recover(&mut self, desk: &mut Desk) -> Result<(), Fault> {
        if !std::mem::replace(&mut self.recovered, true)
            && let Some(holder) = desk.read(|state, name| state.outbox(name))?.holder
            && let Some(permit) = Budget::new(ONE).try_take(ONE)
        {
            self.reserved = Some(Instant::now() + RESERVED);
            desk.submit(
                OutboxCommand::Release { holder, delivered_below: None, at: Timestamp::now() },
                None,
                Sequel::Nothing,
                permit,
            );
        }
        Ok(())
    }

    pub(super) fn publish(&self, card: &mut crate::inspect::OutboxCard, now: Instant) {
        card.standby = self.standby.len();
        let seat = self.seat.as_ref();
        card.receive(
            now,
            seat.map(|seat| (&seat.claimant.window, seat.delivery.cursors(), seat.delivery.delivered)),
        );
    }

    pub(super) fn is_busy(&self) -> bool {
        self.seat.is_some() || self.undecided > 0
    }

    /// When a standby's turn comes, unless the holder is back by then.
    pub(super) fn standby_due(&self) -> Option<Instant> {
        self.reserved.filter(|_| !self.is_busy() && !self.standby.is_empty())
    }

    pub(super) fn claim(&mut self, desk: &mut Desk, claimant: Claimant, permit: Permit) {
        // A late claim from a replaced session must not unseat its successor.
        if claimant.is_gone() {
            return claimant.dismiss(None, permit);
        }
        if self
            .seat
            .as_ref()
            .is_some_and(|seat| seat.claimant.is_gone() || seat.claimant.holder() == claimant.holder())
        {
            self.vacate(desk, None);
        }
        match claimant.request.claim {
            Claim::Resume if self.seat.is_some() => claimant.dismiss(SUPERSEDED, permit),
            Claim::IfFree if self.is_busy() => claimant.dismiss(Some((Lane::Control, HoldEnd::Busy)), permit),
            Claim::Standby if self.is_busy() || self.reserved.is_some_and(|until| Instant::now() < until) => {
                self.standby.push_back((claimant, permit))
            }
            claim => {
                self.vacate(desk, SUPERSEDED);
                self.undecided += 1;
                let command =
                    OutboxCommand::Hold { holder: claimant.holder(), resume: claim == Claim::Resume };
                desk.submit(command, None, Sequel::Hold(claimant), permit);
            }
        }
    }

    pub(super) fn decided(
        &mut self,
        desk: &mut Desk,
        claimant: Claimant,
        granted: bool,
        mut permit: Permit,
    ) -> Result<(), Fault> {
        self.undecided -= 1;
        if !granted {
            claimant.dismiss(SUPERSEDED, permit);
            return Ok(());
        }
        if let Some(Seat { claimant, permit, .. }) = self.seat.take() {
            // It won just before this one, and was given nothing.
            claimant.dismiss(SUPERSEDED, permit);
        }
        self.reserved = None;
        claimant.caller.line.emit(RelayFrame::Holding(claimant.request.turn), permit.split(ONE));
        let delivery = Delivery::new(desk, claimant.request)?;
        self.seat = Some(Seat { claimant, delivery, permit });
        Ok(())
    }

    fn vacate(&mut self, desk: &mut Desk, end: Option<(Lane, HoldEnd)>) {
        if let Some(Seat { claimant, delivery, mut permit }) = self.seat.take() {
            let line = &claimant.caller.line;
            self.reserved = (line.has_ended() && !line.has_gone()).then(|| Instant::now() + RESERVED);
            let release = OutboxCommand::Release {
                holder: claimant.holder(),
                delivered_below: Some(delivery.cursors()),
                at: Timestamp::now(),
            };
            desk.submit(release, None, Sequel::Nothing, permit.split(ONE));
            claimant.dismiss(end, permit);
        }
    }

    pub(super) fn stored(&mut self, lane: Lane) {
        self.seat.iter_mut().for_each(|seat| seat.delivery.stored(lane));
    }

    pub(super) fn settled(&mut self, seqs: &Seqs) {
        self.seat.iter_mut().for_each(|seat| seat.delivery.settled(seqs));
    }

    /// A poll from anyone but the holder needs no answer: it has been told that its hold has ended.
    pub(super) fn poll(&mut self, line: &Arc<Line>, turn: Turn, had: u64, permit: Permit) {
        if let Some(delivery) = self.delivery_to(line, turn) {
            delivery.poll(had, permit);
        }
    }

    /// The delivery to this receiver, if it has the hold.
    pub(super) fn delivery_to(&mut self, line: &Line, turn: Turn) -> Option<&mut Delivery> {
        let Seat { claimant, delivery, .. } = self.seat.as_mut()?;
        (std::ptr::eq(&*claimant.caller.line, line) && claimant.request.turn == turn).then_some(delivery)
    }

    pub(super) fn refocus(&mut self, desk: &Desk) -> Result<(), Error> {
        self.seat.iter_mut().try_for_each(|seat| seat.delivery.refocus(desk))
    }

    /// Returns whether there is a receiver, and its link has room for the message.
    pub(super) fn flash(&self, flash: Flash) -> bool {
        let claimant = self.seat.as_ref().map(|seat| &seat.claimant).filter(|claimant| !claimant.is_gone());
        claimant.is_some_and(|claimant| flash.send(&claimant.caller.line, claimant.request.turn))
    }

    pub(super) fn advance(&mut self, desk: &mut Desk, cx: &mut Context) -> Result<(), Fault> {
        if let Some(Seat { claimant, delivery, .. }) = &mut self.seat {
            match claimant.window.upgrade().filter(|_| !claimant.is_gone()) {
                None => self.vacate(desk, None),
                // The applied state may already name another holder.
                Some(_) if self.undecided > 0 => {}
                Some(window) => {
                    if let Some(damage) = delivery.advance(desk, cx, &claimant.caller.line, &window)? {
                        self.vacate(desk, Some(damage));
                    }
                }
            }
        }
        for (claimant, permit) in std::mem::take(&mut self.standby) {
            self.claim(desk, claimant, permit);
        }
        Ok(())
    }
}
