//! Forgets marks, keys, endings and invites after 24 hours, a bounded number of rows at a time.

use serde::{Deserialize, Serialize};
use waypost_transport::{Timestamp, frame::MEMORY_SPAN};

use super::{
    Applied, State,
    dedup::{Keys, Mark},
    directory::Invitation,
    ending::Ending,
    rows::{Key, RawKey, Row, Table},
};
use crate::Error;

const ROWS_PER_STEP: usize = 512;

/// The key at which the sweep goes on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Cursor(RawKey);

impl Row for Cursor {
    const TABLE: Table = Table::Sweep;
}

trait Expiring: Row {
    fn since(&self) -> Timestamp;

    /// Tidies up after the row.
    fn forget(&self, state: &mut State, key: &Key<Self>) -> Result<(), Error> {
        state.change_share(&key.name_at(0)?, &key.name_at(1)?, |share| share.remembered -= 1)
    }
}

impl Expiring for Mark {
    fn since(&self) -> Timestamp {
        self.touched
    }
}

impl Expiring for Keys {
    fn since(&self) -> Timestamp {
        self.touched
    }
}

impl Expiring for Ending {
    fn since(&self) -> Timestamp {
        self.at
    }

    fn forget(&self, state: &mut State, key: &Key<Self>) -> Result<(), Error> {
        let outbox = state.outbox_mut(&key.name_at(0)?)?;
        outbox.forgotten_below = outbox.forgotten_below.max(self.seqs.end);
        Ok(())
    }
}

impl Expiring for Invitation {
    fn since(&self) -> Timestamp {
        self.made
    }

    fn forget(&self, _: &mut State, _: &Key<Self>) -> Result<(), Error> {
        Ok(())
    }
}

impl State {
    pub(super) fn sweep(&mut self, now: Timestamp) -> Result<Applied, Error> {
        let Cursor(from) = self.rows.get(&Key::<Cursor>::table())?.unwrap_or_default().into_owned();
        // In the order of their tables.
        let steps = [Self::step::<Mark>, Self::step::<Keys>, Self::step::<Ending>, Self::step::<Invitation>];
        for step in steps {
            if let Some(next) = step(self, &from, now)? {
                self.rows.put(Key::table(), Cursor(next));
                return Ok(Applied::Swept(false));
            }
        }
        self.rows.remove(Key::<Cursor>::table());
        Ok(Applied::Swept(true))
    }

    /// Returns where to go on, if the table has more.
    fn step<V: Expiring>(&mut self, from: &RawKey, now: Timestamp) -> Result<Option<RawKey>, Error> {
        let table = Key::<V>::table();
        let mut from = Key::from_raw(from.max(&table.0));
        for _ in 0..ROWS_PER_STEP {
            let Some((key, row)) = self.rows.first(&table, from)? else { return Ok(None) };
            if now.since(row.since()) >= MEMORY_SPAN {
                row.into_owned().forget(self, &key)?;
                self.rows.remove(key.clone());
            }
            from = key.successor();
        }
        Ok(Some(from.0))
    }
}
