//! Expiry. Each page that holds a message with a time to live has one timer, so an outbox whose
//! recipient keeps up writes no row for it, and a long backlog is never searched.

use serde::{Deserialize, Serialize};
use waypost_transport::{Kind, Lane, Name, Seq, Seqs, Timestamp, dead::Reason};

use super::{
    Applied, State,
    ending::Cause,
    page::Page,
    rows::{Key, Row, Table},
};
use crate::Error;

/// The most pages that one [`Command::Expire`](super::Command::Expire) looks at.
pub const EXPIRY_STEP: usize = 32;

/// Nothing in a page expires before `at`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Alarm {
    pub(super) at: Timestamp,
    /// A place that the page holds or has held, by which it is found.
    pub(super) place: Seq,
}

/// Keyed by time first.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Timer {
    name: Name,
    lane: Lane,
    alarm: Alarm,
}

impl Row for Timer {
    const TABLE: Table = Table::Timers;
}

/// No timer is earlier. A search from here need not step over all that were removed.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Horizon(Timestamp);

impl Row for Horizon {
    const TABLE: Table = Table::Horizon;
}

fn timer_key(name: &Name, alarm: Alarm) -> Key<Timer> {
    Key::table().number(alarm.at.0).name(name).number(alarm.place)
}

impl State {
    /// When [`Command::Expire`](super::Command::Expire) is next worth proposing.
    pub fn next_expiry(&self) -> Result<Option<Timestamp>, Error> {
        Ok(self.rows.get(&Key::<Horizon>::table())?.map(|horizon| horizon.0))
    }

    pub(super) fn start_timer(&mut self, name: &Name, lane: Lane, alarm: Alarm) -> Result<(), Error> {
        self.rows.put(timer_key(name, alarm), Timer { name: name.clone(), lane, alarm });
        if self.next_expiry()?.is_none_or(|horizon| alarm.at < horizon) {
            self.rows.put(Key::table(), Horizon(alarm.at));
        }
        Ok(())
    }

    pub(super) fn stop_timer(&mut self, name: &Name, alarm: Option<Alarm>) {
        alarm.into_iter().for_each(|alarm| self.rows.remove(timer_key(name, alarm)));
    }

    pub(super) fn expire(&mut self, now: Timestamp) -> Result<Applied, Error> {
        let mut ended = Vec::new();
        for _ in 0..EXPIRY_STEP {
            let Some(horizon) = self.next_expiry()? else { break };
            let first = self.rows.first(&Key::<Timer>::table(), Key::table().number(horizon.0))?;
            let Some(Timer { name, lane, alarm }) = first.map(|(_, timer)| timer.into_owned()) else {
                self.rows.remove(Key::<Horizon>::table());
                break;
            };
            self.rows.put(Key::table(), Horizon(alarm.at));
            if alarm.at > now {
                break;
            }
            self.stop_timer(&name, Some(alarm));
            let expired = self.ring(&name, lane, alarm, now)?;
            ended.extend((!expired.is_empty()).then_some((name, expired)));
        }
        Ok(Applied::Expired(ended))
    }

    /// Ends what has expired in one page.
    fn ring(&mut self, name: &Name, lane: Lane, alarm: Alarm, now: Timestamp) -> Result<Seqs, Error> {
        let Some(page) = self.page_with(name, lane, alarm)? else { return Ok(Seqs::default()) };
        let expired = page.expire(now);
        if let Some(next) = page.alarm {
            self.start_timer(name, lane, next)?;
        }
        if name.kind() != Kind::Reply {
            return self.withdraw(name, &expired, &Reason::Expired, now);
        }
        // Whoever asked has stopped waiting, and nobody else may read a reply.
        self.settle(name, &expired)?;
        expired.iter().for_each(|seqs| self.record_ending(name, seqs.clone(), Cause::Expired, now));
        Ok(expired)
    }

    fn page_with(&mut self, name: &Name, lane: Lane, alarm: Alarm) -> Result<Option<&mut Page>, Error> {
        if self.outbox_row(name)?.lanes[lane as usize].tail.alarm == Some(alarm) {
            return Ok(Some(&mut self.outbox_mut(name)?.lanes[lane as usize].tail));
        }
        let prefix = Page::lane_key(name, lane);
        let found = self.rows.first(&prefix, prefix.clone().number(alarm.place))?;
        let key = found.filter(|(_, page)| page.alarm == Some(alarm)).map(|(key, _)| key);
        key.map(|key| self.rows.entry(&key)).transpose()
    }
}
