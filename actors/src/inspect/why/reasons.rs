//! From evidence to sentences, each with the command that would help.

use std::{fmt::Display, time::Duration};

use bytesize::ByteSize;
use waypost_transport::{
    Kind, Lane, Load, Name, Refusal, Timestamp,
    inspect::{Cause, Reason, roughly},
    peer::Flow,
};

use super::{Evidence, Rebuff, Standing};

/// A shorter wait for the link, the disk or an acknowledgement is no cause.
const NOTICEABLE: Duration = Duration::from_secs(1);

/// A few names, and how many more there are.
pub(crate) fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a Name>) -> String {
    let more = names.len().saturating_sub(3);
    let listed = names.take(3).map(Name::as_str).collect::<Vec<_>>().join(", ");
    if more == 0 { listed } else { format!("{listed} and {more} more") }
}

pub(super) fn reason(cause: Cause, text: String, help: impl Display) -> Reason {
    Reason { cause, text, help: format!("waypost {help}") }
}

impl Evidence {
    /// The gravest first.
    pub(super) fn reasons(&self) -> Vec<Reason> {
        let mut reasons: Vec<_> = self.quorum().into_iter().chain(self.pauses()).collect();
        reasons.extend(self.standing.as_ref().and_then(|standing| self.damage(standing)));
        reasons.extend(match self.name.kind() {
            Kind::Peer => self.absence().or_else(|| self.reception()),
            Kind::Queue => self.standing.as_ref().and_then(|standing| self.workers(standing)),
            Kind::Channel | Kind::Reply => None,
        });
        reasons.extend(
            self.standing.iter().flat_map(|standing| standing.channels.reasons(&self.name, &standing.front)),
        );
        reasons.extend(self.refusals());
        reasons.extend(self.standing.iter().flat_map(|standing| self.set_aside(standing)));
        reasons.extend(self.standing.iter().flat_map(|standing| self.blocks(standing)));
        reasons
    }

    fn ago(&self, time: Timestamp) -> String {
        format!("{} ago", roughly(self.now.since(time)))
    }

    fn quorum(&self) -> Option<Reason> {
        let (name, shard) = (&self.name, self.shard());
        let mut text = match &self.standing {
            None if let Some(leader) = &self.leader => {
                format!(
                    "Shard {shard}, which holds {name}'s outbox, is led by {leader}, which does not answer."
                )
            }
            None => {
                format!("Shard {shard}, which holds {name}'s outbox, has no leader that a majority follows.")
            }
            Some(standing) => format!(
                "A write to shard {shard}, which holds {name}'s outbox, has waited {} for a majority of its \
                 nodes to have it on disk.",
                roughly(standing.writing.filter(|span| *span >= 2 * NOTICEABLE)?)
            ),
        };
        if !self.silent.is_empty() {
            text += &format!(" No answer from {}.", some_of(self.silent.iter()));
        }
        Some(reason(Cause::NoQuorum, text, "cluster status"))
    }

    fn pauses(&self) -> impl Iterator<Item = Reason> {
        let name = &self.name;
        let subjects =
            [(name.to_string(), format!("peer resume {name}")), ("The relay".into(), "resume".into())];
        self.pauses.iter().zip(subjects).filter_map(|((flow, pause), (subject, help))| {
            let effect = match flow {
                Flow::Open => return None,
                Flow::Held => "messages are stored, and not delivered",
                Flow::Refusing => "sends are refused, and nothing is delivered",
            };
            let by = pause
                .as_ref()
                .map_or("an operator".into(), |pause| format!("{} {}", pause.by, self.ago(pause.at)));
            Some(reason(Cause::Paused, format!("{subject} was paused by {by}: {effect}."), help))
        })
    }

    fn damage(&self, standing: &Standing) -> Option<Reason> {
        let (name, (first, last)) = (&self.name, standing.damaged?);
        let text = format!("Messages {first} to {last} are damaged on disk, and delivery stops at them.");
        Some(reason(Cause::Damaged, text, format_args!("ack {name}:{first}-{last}")))
    }

    fn absence(&self) -> Option<Reason> {
        if self.contacts.iter().any(|contact| contact.online) {
            return None;
        }
        let name = &self.name;
        let seen = self.contacts.iter().map(|contact| contact.left).fold(self.peer.last_seen, Option::max);
        let unless = match &self.silent[..] {
            [] => String::new(),
            silent => format!(", unless it is at {}", some_of(silent.iter())),
        };
        Some(match seen {
            Some(seen) => {
                let since = humantime::format_rfc3339_seconds(seen.into());
                let text = format!("{name} is offline since {since} ({}){unless}.", self.ago(seen));
                reason(Cause::Offline, text, format_args!("peek {name}"))
            }
            None => {
                let text = format!(
                    "{name} is offline and has never been seen{unless}. Start its receiver or, if it has no credentials, invite it."
                );
                reason(Cause::Offline, text, format_args!("peer invite {name}"))
            }
        })
    }

    fn reception(&self) -> Option<Reason> {
        let (name, standing) = (&self.name, self.standing.as_ref()?);
        if let Some(span) = self
            .contacts
            .iter()
            .filter_map(|contact| contact.stalled)
            .max()
            .filter(|span| *span >= NOTICEABLE)
        {
            let text = format!(
                "{name} has taken no bytes for {}: its process is stopped, or its link is down.",
                roughly(span)
            );
            return Some(reason(Cause::Stalled, text, format_args!("inspect session/{name}")));
        }
        let Some(receiver) = &standing.receiver else {
            let text = format!("{name} is connected, and has not asked for its messages.");
            return Some(reason(Cause::NotReceiving, text, format_args!("peek {name}")));
        };
        let (has, front) = (receiver.unacknowledged.count, &standing.front);
        // A receiver that had nothing has had nothing to acknowledge.
        let waited = standing.backlog.oldest.map_or(Duration::ZERO, |oldest| self.now.since(oldest));
        let quiet = Some(receiver.quiet.min(waited)).filter(|quiet| *quiet >= NOTICEABLE).map(roughly);
        let behind = standing.backlog.load.left_after(receiver.unacknowledged);
        let typical = Load::new(1, behind.bytes / behind.count.max(1));
        let is_full = has > 0 && (front.is_partial || front.ready > has) && !typical.fits(receiver.room);
        let (cause, text) = match (is_full, quiet) {
            (true, Some(quiet)) => (
                Cause::WindowFull,
                format!(
                    "{name}'s window is full and it is not acknowledging: it has {has} unacknowledged, and has acknowledged none for {quiet}."
                ),
            ),
            (true, None) => (
                Cause::WindowFull,
                format!(
                    "{name}'s window is full with {has} unacknowledged: it gets more as fast as it acknowledges."
                ),
            ),
            (false, Some(quiet)) if has > 0 => (
                Cause::NotAcknowledging,
                format!("{name} has {has} unacknowledged, and has acknowledged none for {quiet}."),
            ),
            (false, _) => return None,
        };
        Some(reason(cause, text, format_args!("peer kick {name}")))
    }

    fn workers(&self, Standing { front, work, .. }: &Standing) -> Option<Reason> {
        let (name, leased) = (&self.name, work.leased);
        let ready = Some(front.ready).filter(|ready| *ready > 0).map(|ready| front.count(ready))?;
        let (cause, text, help) = match (work.waiting, leased) {
            (0, 0) => (Cause::NoWorkers, "no worker asks for one".into(), format!("work {name} -- COMMAND")),
            (_, 1..) if leased >= work.most_leased => (
                Cause::LeaseLimit,
                format!("{leased} leased is as many as the queue allows"),
                format!("queue edit {name} --max-leased N"),
            ),
            (0, _) => (
                Cause::WorkersBusy,
                format!("its workers are busy with {leased}"),
                format!("work {name} --concurrency N -- COMMAND"),
            ),
            _ => return None,
        };
        Some(reason(cause, format!("Jobs wait in {name} ({ready}), and {text}."), help))
    }

    /// One for each reason and direction, naming the latest few.
    fn refusals(&self) -> Vec<Reason> {
        let name = &self.name;
        let is_empty = self.standing.as_ref().is_some_and(|standing| standing.held.count == 0);
        let mut rebuffs: Vec<_> = self.contacts.iter().flat_map(|contact| &contact.rebuffs).collect();
        // These no longer hold.
        rebuffs.retain(|Rebuff { to, reason, .. }| match reason {
            Refusal::OutboxFull => to != name || !is_empty,
            Refusal::UnknownRecipient => to != name,
            _ => true,
        });
        rebuffs.sort_by_key(|rebuff| (rebuff.to != *name, rebuff.reason as u8, std::cmp::Reverse(rebuff.at)));
        let groups = rebuffs.chunk_by(|a, b| (a.reason, a.to == *name) == (b.reason, b.to == *name));
        let mut reasons: Vec<_> = groups.filter_map(|group| self.refusal(group)).collect();
        if let Some(Standing { held, cap, .. }) = self.standing
            && (held.count >= cap.count || held.bytes >= cap.bytes)
            && !rebuffs.iter().any(|rebuff| rebuff.to == *name && rebuff.reason == Refusal::OutboxFull)
        {
            reasons.push(reason(
                Cause::OutboxFull,
                format!("Sends are refused: {}.", self.fullness(name)),
                raise_cap(name),
            ));
        }
        reasons
    }

    fn fullness(&self, outbox: &Name) -> String {
        match self.standing.as_ref().filter(|_| *outbox == self.name) {
            Some(Standing { held, cap, .. }) => format!(
                "the outbox, or a sender's share of it, is full at {} of {} messages and {} of {}",
                held.count,
                cap.count,
                ByteSize(held.bytes),
                ByteSize(cap.bytes)
            ),
            None => "that outbox, or the sender's share of it, is full".into(),
        }
    }

    fn refusal(&self, group: &[&Rebuff]) -> Option<Reason> {
        let Rebuff { from, to, reason: refusal, at, lane } = group[0];
        let (cause, meaning, help) = match refusal {
            Refusal::RateLimited => (
                Cause::RateLimited,
                "the sender is past its rate".into(),
                format!("rate {from} --peer --burst N --per-second N"),
            ),
            Refusal::OutboxFull => (Cause::OutboxFull, self.fullness(to), raise_cap(to)),
            Refusal::RelayFull => {
                (Cause::RelayFull, "the node's budget or its disk is used up".into(), "top".into())
            }
            Refusal::Forbidden if *lane == Some(Lane::Control) && to.kind() == Kind::Channel => {
                (Cause::Forbidden, "a channel has no control lane".into(), format!("send {to} TEXT"))
            }
            Refusal::Forbidden if *lane == Some(Lane::Control) => (
                Cause::Forbidden,
                "the sender has no right to the control lane there".into(),
                format!("grant {from} control {to}"),
            ),
            Refusal::Forbidden if *to == self.name && self.peer.sealed_only => (
                Cause::Forbidden,
                "it takes only sealed messages, from senders with the right".into(),
                format!("send {to} --sealed"),
            ),
            Refusal::Forbidden => (
                Cause::Forbidden,
                "the sender has no right to send there, or on that lane".into(),
                format!("grant {from} send {to}"),
            ),
            Refusal::TooLarge => {
                (Cause::TooLarge, "a message is past a size limit".into(), format!("peer info {to}"))
            }
            Refusal::UnknownRecipient => {
                (Cause::UnknownRecipient, "there was no such address".into(), "peer ls".into())
            }
            // The pause itself is named while it lasts.
            Refusal::Paused | Refusal::Unavailable => return None,
        };
        let (senders, recipients) = if *to == self.name {
            (some_of(group.iter().map(|rebuff| &rebuff.from)), to.to_string())
        } else {
            (from.to_string(), some_of(group.iter().map(|rebuff| &rebuff.to)))
        };
        Some(reason(
            cause,
            format!("Sends from {senders} to {recipients} were refused {}: {meaning}.", self.ago(*at)),
            help,
        ))
    }

    /// Messages that wait for a time, or for an operator.
    fn set_aside(&self, Standing { front, dead, .. }: &Standing) -> Vec<Reason> {
        let (name, mut reasons) = (&self.name, Vec::new());
        if let Some((seq, attempts)) = front.failing {
            let text = format!(
                "{name}:{seq} keeps failing, and is tried again after a pause. Attempts so far: {attempts}."
            );
            reasons.push(reason(Cause::Failing, text, format_args!("peek {name} --from {seq} --count 1")));
        }
        if let Some((due, seq)) = front.next_due {
            let (count, wait) = (front.count(front.delayed), roughly(due.since(self.now)));
            let text = format!("A delay holds {count} of its messages; the next is due in {wait}.");
            reasons.push(reason(Cause::Delayed, text, format_args!("trace {name}:{seq}")));
        }
        if *dead > 0 {
            let text = format!("{dead} of its messages ended as dead letters, which wait for an operator.");
            reasons.push(reason(Cause::DeadLetters, text, format_args!("dead ls {name}")));
        }
        reasons
    }

    fn blocks(&self, standing: &Standing) -> Option<Reason> {
        let (name, first) = (&self.name, &standing.blocks.first()?.sender);
        let senders = some_of(standing.blocks.iter().map(|block| &block.sender));
        let discarded: u64 = standing.blocks.iter().map(|block| block.discarded).sum();
        let text = format!("{name} blocks {senders}, which has discarded {discarded} so far.");
        Some(reason(Cause::Blocked, text, format_args!("unblock {first} --as {name}")))
    }
}

fn raise_cap(name: &Name) -> String {
    format!("peer edit {name} --max-backlog CAP")
}
