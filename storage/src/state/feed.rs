//! A member's side of a channel: one copy of each message, or a dead letter for what it missed.
//!
//! The channel is the dedup stream. Its places are the numbers, and the mark is never swept.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use waypost_transport::{
    Lane, Name, Seq, Timestamp,
    channel::Via,
    dead::{Death, Reason},
    timing::Schedule,
};

use super::{
    Applied, State, StoredRun,
    rows::{Key, Row, Table},
};
use crate::{Error, log::Location};

/// Consecutive messages that one batch brought to a channel.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Piece {
    /// Their places in the channel.
    pub seqs: Range<Seq>,
    /// Their author.
    pub from: Name,
    /// When the channel took them.
    pub sent_at: Timestamp,
    /// When they are due, and when they expire.
    pub schedule: Schedule,
}

/// A piece as a member's outbox proposes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Copied {
    /// The channel.
    pub via: Via,
    /// The messages.
    pub piece: Piece,
    /// The piece proposed just before this one ends here, and must have been applied.
    pub after: Option<Seq>,
    /// Whether it has a body. Without one, it only moves the mark.
    pub wanted: bool,
    /// Whether a block applies to its author.
    pub blockable: bool,
}

/// Keyed by member and channel.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Feed {
    /// The first place in the channel that the member has neither a copy of nor a dead letter for.
    next: Seq,
    /// The member's latest dead letter for the channel, or 0.
    missed: Seq,
}

impl Row for Feed {
    const TABLE: Table = Table::Feeds;
}

impl State {
    /// How far a member has come in a channel.
    pub fn fed(&self, name: &Name, channel: &Name) -> Result<Seq, Error> {
        Ok(self.rows.get(&Key::<Feed>::of(name).name(channel))?.map_or(0, |feed| feed.next))
    }

    /// Moves the mark past `seqs`, and returns those that were new.
    fn feed(&mut self, name: &Name, channel: &Name, seqs: &Range<Seq>) -> Result<Range<Seq>, Error> {
        let Feed { next, .. } = self.rows.entry(&Key::of(name).name(channel))?;
        let new = seqs.start.max(*next)..seqs.end.max(*next);
        *next = new.end;
        Ok(new)
    }

    pub(super) fn copy(
        &mut self,
        name: &Name,
        copy: &Copied,
        body: Option<Location>,
    ) -> Result<Applied, Error> {
        let Copied { via, piece: Piece { seqs, from, sent_at, schedule }, .. } = copy;
        if let Some(after) = copy.after
            && let next = self.fed(name, &via.channel)?
            && next < after
        {
            return Ok(Applied::Fed(next));
        }
        let new = self.feed(name, &via.channel, seqs)?;
        if copy.blockable && self.share(name, from)?.blocked {
            self.change_share(name, from, |share| share.discarded += new.end - new.start)?;
        } else if let Some(body) = body.filter(|_| !new.is_empty()) {
            let run = StoredRun {
                first: self.outbox_row(name)?.last_seq + 1,
                count: (seqs.end - seqs.start) as u32,
                from: from.clone(),
                sent_at: *sent_at,
                body,
                schedule: *schedule,
                via: Some(via.clone()),
            };
            let live = run.first + (new.start - seqs.start)..run.seqs().end;
            self.outbox_mut(name)?.last_seq = live.end - 1;
            self.tally.count_copies(live.end - live.start);
            self.enqueue(name, Lane::Normal, run, &live.into())?;
        }
        Ok(Applied::Fed(new.end))
    }

    pub(super) fn miss(
        &mut self,
        name: &Name,
        channel: &Name,
        seqs: &Range<Seq>,
        at: Timestamp,
    ) -> Result<Applied, Error> {
        let new = self.feed(name, channel, seqs)?;
        if new.is_empty() {
            return Ok(Applied::Fed(new.end));
        }
        // A member that stays full has one dead letter, which grows.
        let key = Key::<Feed>::of(name).name(channel);
        let latest = self.rows.entry(&key)?.missed;
        if let Some(mut death) = self.death_of(name, latest)?
            && let Death { reason: Reason::Missed(_, missed), .. } = &mut death
            && missed.end == new.start
        {
            missed.end = new.end;
            self.dig(name, latest..latest + 1, death);
        } else {
            self.record_missed(name, channel, new.clone(), at)?;
            self.rows.entry(&key)?.missed = self.outbox_row(name)?.last_seq;
        }
        Ok(Applied::Fed(new.end))
    }
}
