//! What every part of an outbox works with: its peer's record, its shard and its applied state.

use std::sync::Arc;

use tokio::time::Instant;
use waypost_storage::{
    Error,
    log::Body,
    state::{Command, OutboxCommand, Peer, Policy, State},
};
use waypost_transport::{Kind, Load, Name, bucket::Rate, budget::Permit, peer::Flow};

use super::{Sequel, ToOutbox, channel::is_member};
use crate::{line::Line, mailbox::Mailbox, rights::Rights, shard::Submission, site::Site};

pub(super) struct Desk {
    pub(super) site: Arc<Site>,
    pub(super) name: Name,
    pub(super) own: Mailbox<ToOutbox>,
    pub(super) peer: Peer,
    policy: Policy,
    revision: u64,
    shard: Mailbox<Submission>,
    /// Each comes back unless the shard fails, which ends this actor too.
    submissions: usize,
    /// Its address was removed.
    pub(super) is_orphan: bool,
}

impl Desk {
    pub(super) fn new(
        site: Arc<Site>,
        name: Name,
        own: Mailbox<ToOutbox>,
        shard: Mailbox<Submission>,
        (peer, policy): (Peer, Policy),
        revision: u64,
    ) -> Self {
        Self { site, name, own, peer, policy, revision, shard, submissions: 0, is_orphan: false }
    }

    /// Returns whether the directory had changed.
    pub(super) fn refresh(&mut self) -> Result<bool, Error> {
        let revision = self.site.revision();
        let changed = std::mem::replace(&mut self.revision, revision) != revision;
        if changed {
            match self.site.peer(&self.name)?.filter(|(peer, _)| peer.born == self.peer.born) {
                Some(record) => (self.peer, self.policy) = record,
                None => self.is_orphan = true,
            }
        }
        Ok(changed)
    }

    pub(super) fn flow(&self) -> Flow {
        self.peer.flow(&self.policy)
    }

    pub(super) fn cap(&self) -> Load {
        self.peer.max_backlog(self.site.settings().outbox_cap())
    }

    /// Whether a peer may send to the normal lane.
    pub(super) fn takes_from(&self, sender: &Name, rights: &Rights) -> Result<bool, Error> {
        Ok(rights.may_send_to(&self.name, &self.peer)
            || (self.name.kind() == Kind::Channel
                && rights.may_send_to_joined(&self.name)
                && is_member(self, sender)?))
    }

    /// Takes up to `wanted` of a sender's tokens, and has the other nodes told.
    pub(super) fn spend(&self, line: &Line, now: Instant, rate: Rate, wanted: u64) -> u64 {
        let tokens = line.allowance.sends.lock().take(now, rate, wanted);
        if tokens > 0 && !self.site.cluster.is_alone() {
            self.site.cluster.spending.note(&line.name, tokens);
        }
        tokens
    }

    pub(super) fn blocks(&self, sender: &Name) -> Result<bool, Error> {
        self.read(|state, name| Ok(state.share(name, sender)?.blocked))
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&State, &Name) -> Result<T, Error>) -> Result<T, Error> {
        self.site.shard_of(&self.name).read(|state| read(state, &self.name))
    }

    pub(super) fn submit(
        &mut self,
        command: OutboxCommand,
        body: Option<Body>,
        sequel: Sequel,
        permit: Permit,
    ) {
        self.submissions += 1;
        let command = Command::Outbox(self.name.clone(), command);
        self.shard.post(Submission { command, body, outbox: self.own.clone(), sequel }, permit);
    }

    /// Submits what nobody asked for. The caller bounds it: one for each lease, say.
    pub(super) fn submit_own(&mut self, command: OutboxCommand, sequel: Sequel) {
        self.submit(command, None, sequel, Permit::unmetered());
    }

    pub(super) fn returned(&mut self) {
        self.submissions -= 1;
    }

    pub(super) fn has_submissions(&self) -> bool {
        self.submissions > 0
    }
}
