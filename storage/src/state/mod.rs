//! The replicated state of one Raft group: outboxes or the directory.
//!
//! Whatever must be exact is decided here, the same on every replica. Nothing in this module reads
//! a clock or touches the log.

mod access;
mod attention;
mod backlog;
mod channel;
mod command;
mod dedup;
mod directory;
mod ending;
mod expiry;
mod feed;
mod grave;
mod intake;
mod lease;
mod loss;
mod outbox;
mod page;
mod pause;
mod removal;
mod replies;
mod roll;
pub(crate) mod rows;
mod ruling;
mod sealing;
mod sweep;
mod tally;

use std::{cell::RefCell, collections::BTreeMap};

pub use access::AccessCommand;
pub use attention::AttentionCommand;
pub use backlog::Backlogs;
pub use channel::{Channel, ChannelCommand, Membership, Sponsor};
pub(crate) use command::Bodies;
pub use command::{Applied, Command, DirectoryCommand, Holder, Intake, OutboxCommand, Proposal, Shortfall};
pub use directory::{Peer, Policy};
pub use ending::Standing;
pub use expiry::EXPIRY_STEP;
pub use feed::{Copied, Piece};
pub use grave::Remains;
pub use lease::{Lease, Leases, Waiting};
pub use loss::Loss;
pub use outbox::{OutboxSummary, Share};
pub(crate) use page::bodies_in_row;
pub use page::{Slice, StoredRun};
pub use pause::Pause;
pub use roll::{Roll, RollChange, Seat};
use rows::Rows;
pub use ruling::{Ruling, Setback, Whereabouts};
pub use sealing::KeyCommand;

use crate::{
    Error,
    log::{Location, SegmentId},
};

/// At least what the log spends on the record that holds a body's copy.
const COPY_OVERHEAD: u64 = 20;

/// The bytes of live bodies.
#[derive(Debug, Clone, Default)]
pub(crate) struct Liveness {
    /// For each segment that has any, the bytes that copying them would take.
    pub(crate) by_segment: BTreeMap<SegmentId, u64>,
    pub(crate) total: u64,
}

impl Liveness {
    pub(crate) fn add(&mut self, body: Location) {
        *self.by_segment.entry(body.at.segment).or_default() += u64::from(body.len) + COPY_OVERHEAD;
        self.total += u64::from(body.len);
    }

    fn remove(&mut self, body: Location) {
        let bytes = self.by_segment.get_mut(&body.at.segment).expect("a live body was counted");
        *bytes -= u64::from(body.len) + COPY_OVERHEAD;
        self.total -= u64::from(body.len);
        if *bytes == 0 {
            self.by_segment.remove(&body.at.segment);
        }
    }
}

/// One group's rows, and what is derived from them.
pub struct State {
    pub(crate) rows: Rows,
    pub(crate) live: Liveness,
    /// Brought up to date by whoever reads it.
    ledger: RefCell<backlog::Ledger>,
    pub(crate) tally: tally::Tally,
}

impl State {
    pub(crate) fn new(rows: Rows, live: Liveness) -> Result<Self, Error> {
        let state = Self { rows, live, ledger: RefCell::default(), tally: tally::Tally::default() };
        state.rebuild_ledger().map(|()| state)
    }

    /// Applies the commands of one log entry.
    pub(crate) fn apply(&mut self, proposal: &Proposal) -> Result<Vec<Applied>, Error> {
        self.bound_ledger()?;
        let mut bodies = proposal.locations().iter().copied();
        let apply = |command: &Command| match command {
            Command::Outbox(name, command) => match command {
                OutboxCommand::Store(intake) => {
                    let body =
                        (intake.admitted > 0).then(|| bodies.next().expect("admitted messages have a body"));
                    self.take_in(name, intake, body)
                }
                OutboxCommand::Report(sender, report) => Ok(self.file_report(name, sender, report)),
                OutboxCommand::Ack(seqs) => self.acknowledge(name, seqs).map(|_| Applied::Done),
                OutboxCommand::Purge(at) => self.purge(name, *at),
                OutboxCommand::Wipe(epoch) => self.wipe(name, *epoch),
                OutboxCommand::Hold { holder, resume } => self.hold(name, *holder, *resume),
                OutboxCommand::Release { holder, delivered_below, at } => {
                    self.release(name, *holder, *delivered_below, *at)
                }
                OutboxCommand::Block(sender, blocked) => {
                    self.change_share(name, sender, |share| share.blocked = *blocked).map(|()| Applied::Done)
                }
                OutboxCommand::KeepReplies(owner, until) => self.keep_replies(name, owner, *until),
                OutboxCommand::EndReplies(now) => self.end_replies(name, *now),
                OutboxCommand::Rule(ruling) => self.rule(name, &ruling.seqs, ruling).map(Applied::Ended),
                OutboxCommand::Lease(lane, lease) => self.lease(name, *lane, lease),
                OutboxCommand::EndLease(worker, ruling) => self.end_lease(name, worker, ruling),
                OutboxCommand::Withdraw(seqs, reason, at) => {
                    self.withdraw(name, seqs, reason, *at).map(Applied::Ended)
                }
                OutboxCommand::Clear(span) => {
                    self.clear(name, span.clone()).map(|(count, rest)| Applied::Cleared(count, rest))
                }
                OutboxCommand::Revive(seqs, at) => {
                    self.revive(name, seqs, bodies.next().expect("a revival has a body"), *at)
                }
                OutboxCommand::Channel(command) => self.change_channel(name, command),
                OutboxCommand::Attention(command) => self.attend(name, command),
                OutboxCommand::Copy(copy) => self.copy(
                    name,
                    copy,
                    copy.wanted.then(|| bodies.next().expect("a wanted copy has a body")),
                ),
                OutboxCommand::Miss(channel, seqs, at) => self.miss(name, channel, seqs, *at),
            },
            Command::Directory(command) => self.apply_to_directory(command),
            Command::Sweep(now) => self.sweep(*now),
            Command::Expire(now) => self.expire(*now),
            Command::Roll(change) => self.change_roll(change),
            Command::Skip(name, recovery) => self.skip(name, *recovery),
        };
        let applied = proposal.commands.iter().map(apply).collect::<Result<_, _>>()?;
        self.erase_unleased(&proposal.commands)?;
        Ok(applied)
    }
}
