//! The rule that shares a limit: a node's budget among outboxes, an outbox among its senders, and
//! a spool among its destinations. It only ever refuses; nothing is evicted.

use waypost_transport::Load;

/// A user at or under this counts as light, unless that is over a thousandth of the limit.
const LIGHT: Load = Load::new(10_000, 1 << 20);
/// A heavy user grows only while it is smaller than this many times what is free.
const FACTOR: u128 = 8;

/// How one limit stands for one of its users.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    /// The limit.
    pub limit: Load,
    /// What all users hold.
    pub total: Load,
    /// What this user holds.
    pub own: Load,
}

impl Usage {
    /// What the user may add, given the size of its next message.
    ///
    /// Heavy users share 80% of the limit by dynamic threshold, so the heaviest is refused first.
    /// The rest is kept for light ones, and for one message from a user that holds nothing.
    pub fn room(self, next_bytes: u64) -> Load {
        let Self { limit, total, own } = self;
        let light = LIGHT.min(limit.part(1000)).left_after(own);
        let heavy = Load::new(
            growth(limit.count, total.count, own.count),
            growth(limit.bytes, total.bytes, own.bytes),
        );
        let first = if own == Load::ZERO { Load::new(1, next_bytes) } else { Load::ZERO };
        light.max(heavy).max(first).min(limit.left_after(total))
    }
}

/// The largest `x` with `own + x <= FACTOR * (shared - total - x)`.
fn growth(limit: u64, total: u64, own: u64) -> u64 {
    let free = (u128::from(limit) * 4 / 5).saturating_sub(total.into());
    ((FACTOR * free).saturating_sub(own.into()) / (FACTOR + 1)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Load = Load::new(10_000_000, 1 << 30);

    /// Lets a user add messages of `size` until it is refused.
    fn flood(total: &mut Load, size: u64) -> Load {
        let (message, mut own) = (Load::new(1, size), Load::ZERO);
        while message.fits(Usage { limit: LIMIT, total: *total, own }.room(size)) {
            own += message;
            *total += message;
        }
        own
    }

    #[test]
    fn each_flooder_leaves_room_for_the_next_and_all_leave_room_for_light_users() {
        let mut total = Load::ZERO;
        let taken: Vec<_> = (0..20).map(|_| flood(&mut total, 4096).bytes).collect();
        assert_eq!(taken[0] * 100 / LIMIT.bytes, 71);
        assert!(taken.is_sorted_by(|earlier, later| earlier >= later));
        assert!((0..100).all(|_| flood(&mut total, 4096).bytes == 1 << 20));
    }

    #[test]
    fn a_user_with_nothing_gets_one_message_in_but_never_past_the_limit() {
        let room = |total| Usage { limit: LIMIT, total: Load::new(1, total), own: Load::ZERO }.room(8 << 20);
        assert_eq!(room(900 << 20).bytes, 8 << 20);
        assert_eq!(room(1020 << 20).bytes, 4 << 20);
    }
}
