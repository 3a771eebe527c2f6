//! What an outbox remembers in order to store each message once: a mark for each run of each
//! sending client, and the keys that senders gave.

use serde::{Deserialize, Serialize};
use waypost_transport::{Name, Seq, Timestamp, frame::MAX_UNANSWERED, message};

use super::{
    Intake, State,
    rows::{Key, Row, Rows, Table},
};
use crate::Error;

/// Keys that end in a counter share a row with this many neighbours.
const KEYS_PER_ROW: u64 = 512;

/// Consecutive numbers that have consecutive places in the outbox.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Placed {
    pub(super) number: u64,
    pub(super) count: u32,
    pub(super) seq: Seq,
}

impl Placed {
    fn end(&self) -> u64 {
        self.number + u64::from(self.count)
    }
}

/// `placed` is ordered by number.
fn place_of(placed: &[Placed], number: u64) -> Option<Seq> {
    let found = placed.get(placed.partition_point(|placed| placed.end() <= number))?;
    number.checked_sub(found.number).map(|offset| found.seq + offset)
}

/// How far one client's messages to one lane have come.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    /// The first number that was not kept.
    pub(super) next: u64,
    /// Batches whose answers the client may not have, so that a resend gets the same ids.
    unconfirmed: Vec<Placed>,
    pub(super) touched: Timestamp,
}

impl Row for Mark {
    const TABLE: Table = Table::Marks;
}

impl Mark {
    pub(super) fn key(outbox: &Name, intake: &Intake) -> Key<Self> {
        Key::of(outbox).name(&intake.from).bytes(&intake.incarnation.0).bytes(&[intake.lane as u8])
    }

    pub(super) fn place_of(&self, number: u64) -> Option<Seq> {
        place_of(&self.unconfirmed, number)
    }

    pub(super) fn advance(&mut self, intake: &Intake, batch: Placed) {
        let confirmed = self.unconfirmed.partition_point(|placed| placed.end() <= intake.oldest);
        self.unconfirmed.drain(..confirmed.max((self.unconfirmed.len() + 1).saturating_sub(MAX_UNANSWERED)));
        self.unconfirmed.push(batch);
        (self.next, self.touched) = (batch.end(), intake.at);
    }
}

/// The places of one key, or of neighbouring keys that differ only in a final counter.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Keys {
    placed: Vec<Placed>,
    pub(super) touched: Timestamp,
}

impl Row for Keys {
    const TABLE: Table = Table::Keys;
}

impl Keys {
    fn key(outbox: &Name, from: &Name, (stem, group): (&str, Option<u64>)) -> Key<Self> {
        Key::of(outbox).name(from).bytes(stem.as_bytes()).number(group.unwrap_or(u64::MAX))
    }
}

/// Splits `import:17` into `import:` and 17. Digits that another spelling could share stay in the stem.
fn split(key: &str) -> (&str, Option<u64>) {
    let digits = key.bytes().rev().take_while(u8::is_ascii_digit).count().min(18);
    let counter = key[key.len() - digits..].trim_start_matches('0');
    (&key[..key.len() - counter.len()], counter.parse().ok())
}

/// Looks up and records one batch's keys. It keeps the row at hand, since a batch's keys tend to share one.
pub(super) struct KeyBook<'a> {
    outbox: &'a Name,
    intake: &'a Intake,
    open: Option<OpenRow<'a>>,
    /// Rows that did not exist before.
    added: u64,
}

struct OpenRow<'a> {
    id: (&'a str, Option<u64>),
    key: Key<Keys>,
    row: Keys,
    changed: bool,
}

impl<'a> KeyBook<'a> {
    pub(super) fn new(outbox: &'a Name, intake: &'a Intake) -> Self {
        Self { outbox, intake, open: None, added: 0 }
    }

    fn turn_to(&mut self, rows: &mut Rows, key: &'a message::Key) -> Result<(&mut OpenRow<'a>, u64), Error> {
        let (stem, counter) = split(key.as_str());
        let id = (stem, counter.map(|counter| counter / KEYS_PER_ROW));
        if self.open.as_ref().is_none_or(|open| open.id != id) {
            self.put_back(rows);
            let key = Keys::key(self.outbox, &self.intake.from, id);
            let row = rows.get(&key)?.unwrap_or_default().into_owned();
            self.open = Some(OpenRow { id, key, row, changed: false });
        }
        Ok((self.open.as_mut().expect("just opened"), counter.unwrap_or(0)))
    }

    pub(super) fn place_of(&mut self, rows: &mut Rows, key: &'a message::Key) -> Result<Option<Seq>, Error> {
        let (open, number) = self.turn_to(rows, key)?;
        Ok(place_of(&open.row.placed, number))
    }

    /// Records a key that has no place yet.
    pub(super) fn record(&mut self, rows: &mut Rows, key: &'a message::Key, seq: Seq) -> Result<(), Error> {
        let at = self.intake.at;
        let (open, number) = self.turn_to(rows, key)?;
        (open.changed, open.row.touched) = (true, at);
        let placed = &mut open.row.placed;
        let (was_empty, index) = (placed.is_empty(), placed.partition_point(|placed| placed.number < number));
        match placed[..index].last_mut() {
            Some(before) if before.end() == number && before.seq + u64::from(before.count) == seq => {
                before.count += 1
            }
            _ => placed.insert(index, Placed { number, count: 1, seq }),
        }
        self.added += u64::from(was_empty);
        Ok(())
    }

    fn put_back(&mut self, rows: &mut Rows) {
        if let Some(open) = self.open.take().filter(|open| open.changed) {
            rows.put(open.key, open.row);
        }
    }

    /// Returns how many rows it added.
    pub(super) fn close(mut self, rows: &mut Rows) -> u64 {
        self.put_back(rows);
        self.added
    }
}

impl State {
    /// Whether a sender's message with this key is stored in the outbox, or was.
    pub fn knows_key(&self, outbox: &Name, from: &Name, key: &message::Key) -> Result<bool, Error> {
        let (stem, counter) = split(key.as_str());
        let row =
            self.rows.get(&Keys::key(outbox, from, (stem, counter.map(|counter| counter / KEYS_PER_ROW))))?;
        Ok(row.is_some_and(|row| place_of(&row.placed, counter.unwrap_or(0)).is_some()))
    }
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn keys_that_differ_in_spelling_stay_apart() {
        assert_eq!(split("import:17"), ("import:", Some(17)));
        assert_eq!(split("import:017"), ("import:0", Some(17)));
        assert_eq!(split("import:0"), ("import:0", None));
        assert_eq!(split("é"), ("é", None));
        assert_eq!(split("99999999999999999999"), ("99", Some(999_999_999_999_999_999)));
    }
}
