//! Removing an address. Its record is in the directory and its messages are in a shard, and no entry
//! changes both. So the record gives way to a marker, which bars the name until the outbox is wiped.

use serde::{Deserialize, Serialize};
use waypost_transport::{Name, access::Epoch};

use super::{
    Applied, Peer, State,
    dedup::{Keys, Mark},
    ending::Ending,
    outbox::{Outbox, Share},
    rows::{Key, Row, Table},
};
use crate::Error;

/// In the directory, a removal whose wipe is yet to be confirmed. In a shard, the last that wiped the outbox.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Removal(Epoch);

impl Row for Removal {
    const TABLE: Table = Table::Removals;
}

impl State {
    /// The epoch of an address's unfinished removal.
    pub fn removal(&self, name: &Name) -> Result<Option<Epoch>, Error> {
        Ok(self.rows.get(&Key::<Removal>::of(name))?.map(|removal| removal.0))
    }

    /// The addresses whose removal is unfinished.
    pub fn removals(&self) -> Result<Vec<Name>, Error> {
        self.rows.scan(Key::<Removal>::table(), Key::table()).map(|found| found?.0.name_at(0)).collect()
    }

    pub(super) fn remove_record(&mut self, name: &Name) -> Result<(), Error> {
        let epoch = self.next_epoch()?;
        self.rows.put(Key::of(name), Removal(epoch));
        self.rows.remove(Key::<Peer>::of(name));
        self.withdraw_stock(name);
        self.sign_pause(Some(name), None);
        self.void_tokens(name)
    }

    pub(super) fn finish_removal(&mut self, name: &Name, epoch: Epoch) -> Result<(), Error> {
        if self.removal(name)? == Some(epoch) {
            self.rows.remove(Key::<Removal>::of(name));
        }
        Ok(())
    }

    /// Once for each removal, since a late repeat would hit the name's next owner.
    pub(super) fn wipe(&mut self, name: &Name, epoch: Epoch) -> Result<Applied, Error> {
        if self.removal(name)? >= Some(epoch) {
            return Ok(Applied::Done);
        }
        self.rows.put(Key::of(name), Removal(epoch));
        let last_seq = self.outbox_row(name)?.last_seq;
        self.erase(name)?;
        self.wipe_channels(name)?;
        *self.outbox_mut(name)? = Outbox::after(last_seq);
        Ok(Applied::Done)
    }

    /// Frees an outbox's messages, and removes every row of it.
    pub(super) fn erase(&mut self, name: &Name) -> Result<(), Error> {
        self.settle(name, &(0..u64::MAX).into())?;
        self.clear_all(name, 0..u64::MAX)?;
        self.wipe_reports(name)?;
        self.revoke_leases(name, &(0..u64::MAX).into())?;
        self.rows.remove_all(&Key::<Mark>::of(name))?;
        self.rows.remove_all(&Key::<Keys>::of(name))?;
        self.rows.remove_all(&Key::<Share>::of(name))?;
        self.rows.remove_all(&Key::<Ending>::of(name))?;
        self.rows.remove(Key::<Outbox>::of(name));
        self.ledger.get_mut().set(name.clone(), None);
        Ok(())
    }
}
