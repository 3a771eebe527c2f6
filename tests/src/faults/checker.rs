//! Checks a history whose recipients have emptied their outboxes against docs/guarantees.md.

use std::collections::{HashMap, HashSet};

use waypost_client::{MessageId, Name, Outcome};

use super::{Entry, Message};

/// A broken promise.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Violation {
    /// It was stored and never delivered.
    Lost(Message),
    /// It was delivered, though it was never sent or each attempt was refused.
    NeverStored(Message),
    /// It has two ids, so two copies were stored.
    StoredTwice(Message),
    /// It has the id of another message.
    IdReused(Message),
    /// It came again, to the same receiver or without its mark.
    Repeated(Message),
    /// It came again after its acknowledgement was confirmed.
    CameBack(Message),
    /// It came after a later one from its sender.
    Reordered(Message),
}

/// Every violation, in the order that they show.
pub fn check(history: &[Entry]) -> Vec<Violation> {
    let mut violations = Vec::new();
    let (mut ids, mut named) =
        (HashMap::<&Message, &MessageId>::new(), HashMap::<&MessageId, &Message>::new());
    let (mut confirmed, mut last_receiver) = (HashSet::new(), HashMap::<&Message, u64>::new());
    // The latest number by sender and recipient: for one receiver, or with `None` for all first deliveries.
    let mut latest = HashMap::<(&Name, &Name, Option<u64>), u64>::new();
    let attempts = || {
        history.iter().filter_map(|entry| {
            if let Entry::Sent(sent, outcome) = entry { Some((sent, outcome)) } else { None }
        })
    };
    let may_be_kept: HashSet<_> = attempts()
        .filter(|(_, outcome)| !matches!(outcome, Outcome::Refused(_)))
        .map(|(message, _)| message)
        .collect();

    for entry in history {
        if let Entry::Sent(message, Outcome::Stored(id) | Outcome::Duplicate(id))
        | Entry::Delivered { message, id, .. } = entry
        {
            violations.extend(
                (*ids.entry(message).or_insert(id) != id).then(|| Violation::StoredTwice(message.clone())),
            );
            violations.extend(
                (*named.entry(id).or_insert(message) != message)
                    .then(|| Violation::IdReused(message.clone())),
            );
        }
        match entry {
            Entry::Confirmed(id) => drop(confirmed.insert(id)),
            Entry::Delivered { message, id, receiver, redelivered } => {
                let earlier = last_receiver.insert(message, *receiver);
                let mut is_late = |receiver| {
                    let latest = latest.entry((&message.from, &message.to, receiver)).or_default();
                    *latest = message.number.max(*latest);
                    message.number < *latest
                };
                let broken: Option<fn(Message) -> Violation> = match earlier {
                    _ if !may_be_kept.contains(message) => Some(Violation::NeverStored),
                    _ if confirmed.contains(id) => Some(Violation::CameBack),
                    Some(earlier) if earlier == *receiver || !redelivered => Some(Violation::Repeated),
                    _ if is_late(Some(*receiver)) | (earlier.is_none() && is_late(None)) => {
                        Some(Violation::Reordered)
                    }
                    _ => None,
                };
                violations.extend(broken.map(|broken| broken(message.clone())));
            }
            Entry::Sent(..) | Entry::Fault(_) => {}
        }
    }
    let stored =
        attempts().filter(|(_, outcome)| matches!(outcome, Outcome::Stored(_) | Outcome::Duplicate(_)));
    let lost = stored.filter(|(message, _)| !last_receiver.contains_key(message));
    violations.extend(lost.map(|(message, _)| Violation::Lost(message.clone())));
    violations
}
