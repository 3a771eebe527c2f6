//! What an operator tells an agent on the control lane.

use std::fmt;

use waypost_client::{Delivery, Headers, Lane, Message};

const HEADER: &str = "waypost-order";

/// The kind of an operator's message to an agent. Its authority is the lane, not the header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Guidance, to be taken into account.
    Steer,
    /// Stop the present work.
    Interrupt,
    /// Drop the context and start afresh.
    Reset,
}

impl Order {
    /// The message that gives this order.
    pub fn message(self, text: &str) -> Message<'_> {
        Message::new(text).lane(Lane::Control).headers(&Headers::from([(HEADER.into(), self.to_string())]))
    }

    /// The order in a control message. One that names none is guidance.
    pub(crate) fn of(delivery: &Delivery) -> Self {
        let named = delivery.headers().remove(HEADER);
        let is_named = |order: &Self| Some(order.to_string()) == named;
        [Self::Interrupt, Self::Reset].into_iter().find(is_named).unwrap_or(Self::Steer)
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Steer => "steer",
            Self::Interrupt => "interrupt",
            Self::Reset => "reset",
        })
    }
}
