//! How much one sender may add to an outbox now, and which limit says so.

use std::collections::HashMap;

use tokio::time::Instant;
use waypost_storage::{Error, admission::Usage};
use waypost_transport::{
    Kind, Lane, Load, Name, Refusal,
    bucket::Rate,
    budget::{Budget, Permit},
    message::{self, Record, SizeLimit},
    peer::Flow,
};

use super::desk::Desk;
use crate::line::Line;

/// However small outboxes are, a sender may have this many marks and keys remembered in one.
const MIN_REMEMBERED: u64 = 1_000_000;

/// What each limit would let in, the ones that waiting cannot mend first.
pub(super) struct Limits {
    rooms: [(Refusal, Load); 5],
    size: SizeLimit,
    /// The outbox's cap, which no larger message can ever fit.
    cap: Load,
    /// The rate at which what gets in takes the sender's tokens.
    pub(super) rate: Option<Rate>,
}

impl Limits {
    pub(super) fn room(&self) -> Load {
        self.rooms.iter().fold(Load::UNLIMITED, |room, (_, limit)| room.min(*limit))
    }

    /// Why a message of `bytes` does not fit after `taken`, if it does not.
    pub(super) fn refusal(&self, taken: Load, bytes: u64) -> Option<Refusal> {
        let wanted = taken + Load::new(1, bytes);
        let refusal = self.rooms.iter().find(|(_, room)| !wanted.fits(*room)).map(|(refusal, _)| *refusal);
        refusal.map(|refusal| {
            if bytes > self.cap.bytes && !refusal.is_permanent() { Refusal::TooLarge } else { refusal }
        })
    }

    /// The leading messages of a payload that get in, and why the next does not.
    pub(super) fn admit(&self, payload: &[u8], count: u32) -> (Load, Option<Refusal>) {
        let (whole, room) = (Load::new(count.into(), payload.len() as u64), self.room());
        let allowed = if self.size.allows(payload.len(), payload.len()) {
            count
        } else {
            message::count_within(payload, self.size)
        };
        if allowed == count && whole.fits(room) {
            return (whole, None);
        }
        let taken = message::prefix(payload, room.min(Load::new(allowed.into(), u64::MAX)));
        let next = Record::at(payload, taken.bytes as usize).map_or(0, |record| record.size() as u64);
        let refusal = self
            .refusal(taken, next)
            .filter(|refusal| taken.count < allowed.into() || refusal.is_permanent());
        (taken, refusal.or(Some(Refusal::TooLarge)))
    }
}

/// The outbox's budget. What is stored is counted by the applied state; what is admitted and not
/// yet applied, by the permits that travel with it.
pub(super) struct Admission {
    proposed: [Budget; 2],
    by_sender: HashMap<Name, Budget>,
}

impl Default for Admission {
    fn default() -> Self {
        Self { proposed: Lane::BOTH.map(|_| Budget::new(Load::UNLIMITED)), by_sender: HashMap::new() }
    }
}

/// How full an outbox's lane and its node are, with what is proposed.
struct Fill {
    total: Load,
    node: Usage,
    /// Bytes of disk.
    free: u64,
}

impl Fill {
    fn above(&self, floor: u64) -> Load {
        Load::new(u64::MAX, self.free.saturating_sub(floor))
    }

    fn room_in_node(&self, desk: &Desk, next_bytes: u64) -> Load {
        self.node.room(next_bytes).min(self.above(desk.site.settings().min_free.0))
    }
}

impl Admission {
    fn fill(&self, desk: &Desk, now: Instant, lane: Lane) -> Result<Fill, Error> {
        let site = &desk.site;
        // Permits before state: a batch applied in between is counted twice rather than not at all.
        let node_proposed = site.grounds.pools.proposed.used().bytes;
        let (outbox, space) = (desk.read(|state, name| state.outbox(name))?, site.space(now, &desk.name)?);
        let dead = outbox.dead[lane as usize];
        let total = outbox.load[lane as usize] + dead + self.proposed[lane as usize].used();
        let node = Usage {
            limit: Load::new(u64::MAX, site.settings().node_budget(space)),
            total: Load::new(0, site.store.live_bytes() + node_proposed),
            own: Load::new(0, total.bytes),
        };
        Ok(Fill { total, node, free: space.free.saturating_sub(node_proposed) })
    }

    /// What channels may add to the outbox, and to the node. They count as one sender that holds
    /// all mail, dead letters too, so that they leave room for direct messages.
    pub(super) fn room_for_copies(
        &self,
        desk: &Desk,
        now: Instant,
        next_bytes: u64,
    ) -> Result<[Load; 2], Error> {
        let fill = self.fill(desk, now, Lane::Normal)?;
        let limit = if desk.flow() == Flow::Refusing { Load::ZERO } else { desk.cap() };
        let outbox = Usage { limit, total: fill.total, own: fill.total };
        Ok([outbox.room(next_bytes), fill.room_in_node(desk, next_bytes)])
    }

    /// As [`Admission::charge`], for copies.
    pub(super) fn charge_copies(&self, desk: &Desk, load: Load) -> [Option<Permit>; 2] {
        [&self.proposed[Lane::Normal as usize], &desk.site.grounds.pools.proposed]
            .map(|budget| budget.try_take(load))
    }

    pub(super) fn limits(
        &self,
        desk: &Desk,
        now: Instant,
        line: &Line,
        lane: Lane,
        next_bytes: u64,
    ) -> Result<Limits, Error> {
        let (settings, rights) = (desk.site.settings(), line.rights());
        let all_if = |open: bool| if open { Load::UNLIMITED } else { Load::ZERO };
        let fill = self.fill(desk, now, lane)?;
        let (total, share) = (fill.total, desk.read(|state, name| state.share(name, &line.name))?);
        let size = settings.size_limit().on(lane);

        let unhindered = |allowed: bool, outbox: Load, floor: u64| {
            let rooms = [
                (Refusal::Forbidden, all_if(allowed)),
                (Refusal::Paused, Load::UNLIMITED),
                (Refusal::OutboxFull, outbox),
                (Refusal::RelayFull, fill.above(floor)),
                (Refusal::RateLimited, Load::UNLIMITED),
            ];
            Ok(Limits { rooms, size, cap: Load::UNLIMITED, rate: None })
        };
        let may_be_remembered = all_if(share.remembered < settings.outbox_messages.max(MIN_REMEMBERED));
        if lane == Lane::Control {
            let room = Load::new(settings.control_messages, u64::MAX).left_after(total);
            let allowed = rights.may_control(&desk.name) && desk.name.kind() != Kind::Channel;
            return unhindered(allowed, room, settings.min_free.0 / 2);
        }
        if share.blocked && !rights.is_operator() {
            // Refused for now, these would be sent again after the block, and then delivered.
            return unhindered(
                rights.may_send_to(&desk.name, &desk.peer),
                may_be_remembered,
                settings.min_free.0,
            );
        }
        let cap = desk.cap();
        let own = share.load + self.by_sender.get(&line.name).map_or(Load::ZERO, Budget::used);
        let tokens = rights.rate.map_or(u64::MAX, |rate| line.allowance.sends.lock().available(now, rate));
        let rooms = [
            (Refusal::Forbidden, all_if(desk.takes_from(&line.name, &rights)?)),
            (Refusal::Paused, all_if(desk.flow() != Flow::Refusing)),
            (Refusal::OutboxFull, Usage { limit: cap, total, own }.room(next_bytes).min(may_be_remembered)),
            (Refusal::RelayFull, fill.room_in_node(desk, next_bytes)),
            (Refusal::RateLimited, Load::new(tokens, u64::MAX)),
        ];
        Ok(Limits { rooms, size, cap, rate: rights.rate })
    }

    /// Counts `load` against the outbox, the sender and the node until the permits drop.
    pub(super) fn charge(&mut self, desk: &Desk, line: &Line, lane: Lane, load: Load) -> [Option<Permit>; 2] {
        let budget = match lane {
            Lane::Normal => self.share_of(&line.name),
            Lane::Control => &self.proposed[lane as usize],
        };
        [budget, &desk.site.grounds.pools.proposed].map(|budget| budget.try_take(load))
    }

    fn share_of(&mut self, sender: &Name) -> &Budget {
        // An outbox with a receiver never stops, and would remember every name that ever sent to it.
        if self.by_sender.len() == self.by_sender.capacity() && !self.by_sender.contains_key(sender) {
            self.by_sender.retain(|_, share| share.used() != Load::ZERO);
            self.by_sender.reserve(self.by_sender.len());
        }
        let lane = &self.proposed[Lane::Normal as usize];
        self.by_sender.entry(sender.clone()).or_insert_with(|| lane.share(Load::UNLIMITED))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn senders_with_nothing_under_way_are_forgotten() {
        let (mut admission, slow) = (Admission::default(), Name::peer("slow").unwrap());
        let _under_way = admission.share_of(&slow).try_take(Load::one(7));
        for number in 0..10_000 {
            let sender = Name::peer(&format!("sender-{number}")).unwrap();
            drop(admission.share_of(&sender).try_take(Load::one(1)));
        }
        assert!(admission.by_sender.len() < 100, "{} are remembered", admission.by_sender.len());
        assert_eq!(admission.share_of(&slow).used(), Load::one(7));
    }
}
