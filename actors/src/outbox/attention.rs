//! What a peer's attention keeps from its receiver, and the requests that change that.
//!
//! Held mail stays in the outbox like any other. Delivery steps over it, so it takes no slot in
//! the ack window, and comes back for it once it is pulled or the attention changes.

use std::{collections::HashMap, ops::Range};

use waypost_storage::{
    Error,
    state::{AttentionCommand, OutboxCommand, Slice},
};
use waypost_transport::{
    Kind, Seq, Seqs,
    attention::{AttentionRequest, ChannelMode, Focusing, Held, Pull},
    call::{Denial, Response},
    channel::Via,
};

use super::{Outbox, desk::Desk, served::Served, walk::Walk};
use crate::line::Line;

/// A pull. It lasts, because a full window keeps delivery from seeing all that is held.
struct Grant {
    pull: Pull,
    below: Seq,
    left: u64,
}

pub(super) struct Heed {
    pub(super) focusing: Focusing,
    /// What delivery has stepped over. It is never more than the outbox holds.
    held: HashMap<Via, Seqs>,
    /// What is to be delivered whatever the attention is.
    pulled: Seqs,
    grant: Option<Grant>,
}

pub(super) fn focusing(desk: &Desk) -> Result<Focusing, Error> {
    desk.read(|state, name| Ok(state.focusing(name)?.into_owned()))
}

impl Heed {
    pub(super) fn new(focusing: Focusing) -> Self {
        Self { focusing, held: HashMap::new(), pulled: Seqs::default(), grant: None }
    }

    /// Puts back what the new attention no longer holds.
    pub(super) fn refocus(&mut self, focusing: Focusing, walk: &mut Walk) {
        for (_, seqs) in self.held.extract_if(|via, _| focusing.holds(Some(via)).is_none()) {
            seqs.iter().for_each(|seqs| walk.put_back(seqs.clone()));
        }
        (self.focusing, self.grant) = (focusing, None);
    }

    /// Has `walk` step over a slice if it is held, and returns whether it is.
    pub(super) fn holds(&mut self, Slice { run, seqs }: &Slice, walk: &mut Walk) -> bool {
        let is_held =
            |via: &&Via| self.focusing.holds(Some(via)).is_some() && !self.pulled.contains(&seqs.start);
        let Some(via) = run.via.as_ref().filter(is_held) else { return false };
        self.held.entry(via.clone()).or_default().insert(seqs.clone());
        walk.pass(seqs.clone());
        self.release(walk);
        true
    }

    /// It replaces the last pull, and counts what that has yet to deliver.
    pub(super) fn pull(&mut self, pull: Pull, below: Seq, most: u64, walk: &mut Walk) {
        self.grant = Some(Grant { pull, below, left: most.saturating_sub(self.pulled.count()) });
        self.release(walk);
    }

    /// Puts back the oldest held messages that the grant covers.
    fn release(&mut self, walk: &mut Walk) {
        let Some(Grant { pull, below, left }) = &mut self.grant else { return };
        let is_asked = |via: &Via| match &*pull {
            Pull::Waiting => self.focusing.holds(Some(via)) == Some(Held::UntilRead),
            Pull::All => true,
            Pull::Channel(channel) => via.channel == *channel,
        };
        while *left > 0
            && let Some((first, seqs)) = (self.held.iter_mut().filter(|(via, _)| is_asked(via)))
                .filter_map(|(_, seqs)| Some((seqs.first()?.clone(), seqs)))
                .min_by_key(|(first, _)| first.start)
            && first.start < *below
        {
            let taken = first.start..first.end.min(*below).min(first.start.saturating_add(*left));
            *left -= taken.end - taken.start;
            seqs.remove(taken.clone());
            self.pulled.insert(taken.clone());
            walk.put_back(taken);
        }
    }

    pub(super) fn delivered(&mut self, seqs: Range<Seq>) {
        if !self.pulled.is_empty() {
            self.pulled.remove(seqs);
        }
    }

    pub(super) fn settled(&mut self, seqs: &Seqs) {
        seqs.iter().for_each(|seqs| self.delivered(seqs.clone()));
        self.held.retain(|_, held| {
            held.subtract(seqs);
            !held.is_empty()
        });
    }
}

impl Outbox {
    pub(super) fn attend(&mut self, line: &Line, request: AttentionRequest) -> Result<Served, Error> {
        let desk = &self.desk;
        let propose = |command| Served::Change(OutboxCommand::Attention(command));
        Ok(match request {
            _ if line.name != desk.name => Served::Deny(Denial::Forbidden),
            AttentionRequest::Get => Served::Answer(Response::Focusing(focusing(desk)?)),
            AttentionRequest::Set(attention) => propose(AttentionCommand::Set(attention)),
            AttentionRequest::Mode(name, _) if name.kind() != Kind::Channel => {
                Served::Deny(Denial::NotAChannel(name))
            }
            // The mode of a channel that has been removed can still be cleared.
            AttentionRequest::Mode(channel, mode)
                if mode != ChannelMode::Normal && desk.site.peer(&channel)?.is_none() =>
            {
                Served::Deny(Denial::UnknownPeer(channel))
            }
            AttentionRequest::Mode(channel, mode) => propose(AttentionCommand::Mode(channel, mode)),
            AttentionRequest::Pull(turn, pull, most) => {
                let below = desk.read(|state, name| state.outbox(name))?.last_seq + 1;
                let heard =
                    self.holds.delivery_to(line, turn).map(|delivery| delivery.pull(pull, below, most));
                Served::Answer(Response::Count(heard.is_some().into()))
            }
        })
    }
}
