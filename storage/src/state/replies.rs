//! Reply outboxes. One exists while it has a lease, and leaves no row behind.

use serde::{Deserialize, Serialize};
use waypost_transport::{Kind, Name, Timestamp};

use super::{
    Applied, Command, State,
    rows::{Key, Row, Table},
};
use crate::Error;

/// Keyed by outbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Lease {
    owner: Name,
    until: Timestamp,
}

impl Row for Lease {
    const TABLE: Table = Table::ReplyLeases;
}

/// How many leases a peer has in this shard. Keyed by peer.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Leased(u64);

impl Row for Leased {
    const TABLE: Table = Table::ReplyOwners;
}

impl State {
    /// Until when a reply outbox is kept, if it exists.
    pub fn replies_kept_until(&self, name: &Name) -> Result<Option<Timestamp>, Error> {
        Ok(self.rows.get(&Key::<Lease>::of(name))?.map(|lease| lease.until))
    }

    /// How many reply outboxes a peer has in this shard.
    pub fn reply_outboxes_of(&self, owner: &Name) -> Result<u64, Error> {
        Ok(self.rows.get(&Key::<Leased>::of(owner))?.map_or(0, |leased| leased.0))
    }

    /// The reply outboxes of this shard.
    pub fn reply_outboxes(&self) -> Result<Vec<Name>, Error> {
        self.rows.scan(Key::<Lease>::table(), Key::table()).map(|found| found?.0.name_at(0)).collect()
    }

    pub(super) fn keep_replies(
        &mut self,
        name: &Name,
        owner: &Name,
        until: Timestamp,
    ) -> Result<Applied, Error> {
        let before = self.replies_kept_until(name)?;
        if before.is_none() {
            self.rows.entry(&Key::<Leased>::of(owner))?.0 += 1;
        }
        let until = until.max(before.unwrap_or_default());
        self.rows.put(Key::of(name), Lease { owner: owner.clone(), until });
        Ok(Applied::Done)
    }

    pub(super) fn end_replies(&mut self, name: &Name, now: Timestamp) -> Result<Applied, Error> {
        let key = Key::<Lease>::of(name);
        if let Some(lease) = self.rows.get(&key)?.filter(|lease| lease.until <= now) {
            let owner = Key::<Leased>::of(&lease.owner);
            self.rows.remove(key);
            match self.rows.entry(&owner)? {
                Leased(..=1) => self.rows.remove(owner),
                Leased(count) => *count -= 1,
            }
        }
        Ok(Applied::Done)
    }

    /// Erases the reply outboxes that `commands` have left without a lease. A command that was on
    /// its way when the lease ended would otherwise leave rows that nothing ever removes.
    pub(super) fn erase_unleased(&mut self, commands: &[Command]) -> Result<(), Error> {
        for command in commands {
            if let Command::Outbox(name, _) = command
                && name.kind() == Kind::Reply
                && self.replies_kept_until(name)?.is_none()
            {
                self.erase(name)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use waypost_transport::{
        Lane, codec,
        frame::{Incarnation, Turn},
    };

    use super::*;
    use crate::state::{Bodies, Holder, Intake, OutboxCommand, Proposal, rows::Rows};

    fn apply(state: &mut State, command: OutboxCommand) {
        // Ten bytes at the start of the first segment.
        let body = codec::decode_stored(&codec::encode(&(1_u64, 0_u32, 10_u32, 0_u32))).unwrap();
        let commands = Arc::new(vec![Command::Outbox("reply:x".parse().unwrap(), command)]);
        state.apply(&Proposal { commands, bodies: Bodies::Logged([body].into()) }).unwrap();
    }

    fn store(number: u64) -> OutboxCommand {
        OutboxCommand::Store(Intake {
            schedule: Default::default(),
            from: Name::admin(),
            incarnation: Incarnation([1; 16]),
            lane: Lane::Normal,
            first: number,
            oldest: number,
            count: 1,
            admitted: 1,
            stale: false,
            blockable: true,
            keys: vec![format!("{number}.").parse().unwrap()],
            at: Timestamp(0),
        })
    }

    #[test]
    fn no_row_outlives_the_lease_whatever_comes_after() {
        let sled = sled::Config::new().temporary(true).open().unwrap();
        let mut state = State::new(Rows::new((*sled).clone()), Default::default()).unwrap();
        let holder = Holder(Incarnation([2; 16]), Turn::REPLIES);
        apply(&mut state, OutboxCommand::KeepReplies(Name::admin(), Timestamp(20)));
        apply(&mut state, OutboxCommand::KeepReplies(Name::admin(), Timestamp(10)));
        apply(&mut state, OutboxCommand::Hold { holder, resume: false });
        (0..100).for_each(|number| apply(&mut state, store(number)));
        apply(&mut state, OutboxCommand::EndReplies(Timestamp(19)));
        assert_eq!((state.live.total, state.reply_outboxes_of(&Name::admin()).unwrap()), (1000, 1));

        let late = [
            store(100),
            OutboxCommand::Ack((1..2).into()),
            OutboxCommand::Release { holder, delivered_below: None, at: Timestamp(0) },
        ];
        for command in [OutboxCommand::EndReplies(Timestamp(20))].into_iter().chain(late) {
            apply(&mut state, command);
            assert_eq!((state.live.total, state.rows.freeze().values().flatten().count()), (0, 0));
        }
    }
}
