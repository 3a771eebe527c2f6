//! Shows a message once although it came both live and stored.
//!
//! The stored one is settled only when the application has acknowledged the one that it saw, so
//! a crash in between loses nothing.

use hashlink::LinkedHashMap;
use waypost_transport::{frame::Turn, live::TWIN};

use super::Delivery;
use crate::{Name, Seq};

/// How many messages are remembered, in case their twins come.
const REMEMBERED: usize = 1024;

/// The author, the channel and the key.
type Identity = (Name, Option<Name>, String);

struct Seen {
    /// The receiver that was shown the live one, if that came first.
    live_for: Option<Turn>,
    acknowledged: bool,
    stored: Option<Seq>,
}

/// What to do with a delivery.
#[derive(PartialEq, Eq)]
pub(super) enum Showing {
    Show,
    Hide,
    HideAndAcknowledge,
}

/// It outlasts a receiver, for programs that open one for each read.
#[derive(Default)]
pub(crate) struct Twins(LinkedHashMap<Identity, Seen>);

#[inline]
fn identity(delivery: &Delivery) -> Option<Identity> {
    // Far cheaper than decoding, and next to nothing without headers.
    let headers = &delivery.arrived.payload[delivery.record.headers.clone()];
    headers.windows(TWIN.len()).find(|bytes| *bytes == TWIN.as_bytes())?;
    Some((delivery.from().clone(), delivery.channel().cloned(), delivery.headers().remove(TWIN)?))
}

/// Notes a delivery that the receiver of this turn is about to get.
#[inline]
pub(super) fn meet(delivery: &Delivery, turn: Turn) -> Showing {
    let Some(identity) = identity(delivery) else { return Showing::Show };
    let (Twins(all), is_live) = (&mut *delivery.shared().twins.lock(), delivery.is_live());
    let Some(seen) = all.get_mut(&identity) else {
        let (live_for, stored) = (is_live.then_some(turn), (!is_live).then_some(delivery.seq));
        all.insert(identity, Seen { live_for, acknowledged: false, stored });
        if all.len() > REMEMBERED {
            all.pop_front();
        }
        return Showing::Show;
    };
    // A message has one stored twin, so any other with its key is another message.
    let is_twin = !is_live && *seen.stored.get_or_insert(delivery.seq) == delivery.seq;
    if is_twin && seen.acknowledged {
        Showing::HideAndAcknowledge
    } else if is_live || (is_twin && seen.live_for == Some(turn)) {
        Showing::Hide
    } else {
        Showing::Show
    }
}

/// Returns the place of a live message's stored twin, if that has come.
pub(super) fn acknowledge(live: &Delivery) -> Option<Seq> {
    let (identity, mut twins) = (identity(live)?, live.shared().twins.lock());
    let seen = twins.0.get_mut(&identity)?;
    seen.acknowledged = true;
    seen.stored
}
