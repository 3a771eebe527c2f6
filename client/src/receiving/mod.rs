//! Receiving: the hold on a peer's outbox, the messages it brings, and their acknowledgements.

mod acks;
mod delivery;
mod hold;
mod receiver;
mod twins;

use acks::Acks;
pub use delivery::Delivery;
use hold::Hold;
pub use receiver::{ReceiveOptions, Receiver};
use tokio::time::Instant;
pub(crate) use twins::Twins;
use waypost_transport::{
    budget::Budget,
    frame::{ClientFrame, Turn},
};

use crate::{Error, Load};

/// What the relay may add to a message in its frame.
const HEAD_ALLOWANCE: u64 = 128;

#[derive(Default)]
pub(crate) struct Receiving {
    pub(crate) acks: Acks,
    hold: Option<Hold>,
    turns: u64,
    /// A hold that was dropped, which the relay has yet to be told of.
    released: Option<Turn>,
    /// Bounds messages that await the application, across connections. The ack window does so
    /// first, unless they are settled from elsewhere.
    memory: Option<(Load, Budget)>,
    stopped: Option<Error>,
}

impl Receiving {
    fn open(&mut self, options: &ReceiveOptions) -> Result<(), Error> {
        if let Some(error) = self.stopped.clone().or(self.hold.as_ref().map(|_| Error::AlreadyReceiving)) {
            return Err(error);
        }
        self.turns += 1;
        self.hold = Some(Hold::new(Turn(self.turns), options));
        Ok(())
    }

    fn close(&mut self) {
        self.released = self.hold.take().filter(Hold::is_asked).map(|hold| hold.turn()).or(self.released);
    }

    /// Acts on the hold if it is still the one that the relay means.
    pub(crate) fn with_hold(&mut self, turn: Turn, act: impl FnOnce(&mut Hold)) {
        if let Some(hold) = self.hold.as_mut().filter(|hold| hold.turn() == turn) {
            act(hold);
        }
    }

    /// Acknowledgements go first: the relay then sends nothing again that they cover.
    pub(crate) fn next_frame(&mut self, now: Instant, hurry: bool) -> Option<ClientFrame> {
        let has_more = self.released.is_some() || self.hold.as_ref().is_some_and(Hold::has_frame);
        if let Some(seqs) = self.acks.take(now, hurry || has_more) {
            return Some(ClientFrame::Ack(seqs));
        }
        if self.acks.press() {
            return Some(ClientFrame::Ping);
        }
        if self.acks.are_waiting() {
            return None;
        }
        self.released.take().map(ClientFrame::Release).or_else(|| self.hold.as_mut()?.next_frame())
    }

    /// Returns the budget for arriving messages.
    pub(crate) fn connected(&mut self, window: Load) -> Budget {
        self.acks.set_window(window);
        self.memory.take_if(|(sized_for, _)| *sized_for != window);
        let bytes =
            window.bytes.saturating_add(window.count.saturating_mul(HEAD_ALLOWANCE)).saturating_mul(2);
        self.memory.get_or_insert_with(|| (window, Budget::new(Load::new(u64::MAX, bytes)))).1.clone()
    }

    pub(crate) fn disconnected(&mut self) {
        self.acks.disconnected();
        self.released = None;
        self.hold.iter_mut().for_each(Hold::disconnected);
    }

    pub(crate) fn stop(&mut self, error: &Error) {
        self.stopped = Some(error.clone());
        self.hold.iter_mut().for_each(|hold| hold.end(error.clone()));
    }
}
