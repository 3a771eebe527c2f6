//! Why an address gets no messages. This gathers the evidence; `reasons` weighs it.

mod channels;
mod front;
mod reasons;

use std::{sync::Arc, time::Duration};

use channels::Channels;
use front::Front;
use futures_util::future::{join, join_all};
pub(super) use reasons::some_of;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use waypost_storage::{
    Error,
    log::Unreadable,
    state::{Pause, Peer},
    store::GroupId,
};
use waypost_transport::{
    Kind, Lane, Load, Name, Refusal, Seq, Timestamp,
    call::PAGE,
    inspect::{Backlog, Diagnosis},
    peer::{Block, Flow},
};

use super::{PATIENCE, Question, Testimony, Work, observer::Rebuff, peek};
use crate::{rights::Rights, site::Site};

/// The most refusals and blocks that a node tells of.
const MOST_LISTED: usize = 32;

/// What one node has seen of a peer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Contact {
    online: bool,
    left: Option<Timestamp>,
    /// The longest that output to it has made no progress.
    stalled: Option<Duration>,
    rebuffs: Vec<Rebuff>,
}

/// An outbox as its shard's leader sees it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Standing {
    backlog: Backlog,
    front: Front,
    dead: u64,
    /// What counts against its cap.
    held: Load,
    cap: Load,
    receiver: Option<Receiver>,
    work: Work,
    channels: Channels,
    /// For how long no write has come back.
    writing: Option<Duration>,
    /// The first and last of the next messages, if they cannot be read.
    damaged: Option<(Seq, Seq)>,
    blocks: Vec<Block>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Receiver {
    /// What its window holds of the normal lane.
    unacknowledged: Load,
    /// What more it would take.
    room: Load,
    /// Since its last acknowledgement, or since it began.
    quiet: Duration,
}

struct Evidence {
    name: Name,
    now: Timestamp,
    peer: Peer,
    /// Its own and the relay's, with who made each.
    pauses: [(Flow, Option<Pause>); 2],
    contacts: Vec<Contact>,
    /// The nodes that did not answer.
    silent: Vec<Name>,
    /// The node that is thought to lead its shard.
    leader: Option<Name>,
    /// Unless its shard has no leader that answers.
    standing: Option<Standing>,
}

pub(super) fn contact(site: &Site, name: &Name) -> Contact {
    let ((online, left), now) = (site.grounds.roster.presence(name), Instant::now());
    let sessions = site.actors_at(&format!("session/{name}"));
    let stalled = sessions.iter().filter_map(|actor| actor.vitals.session()?.stalled(now)).max();
    let mut rebuffs = site.observer().rebuffs(name, MOST_LISTED);
    // Only a shard's leader sees the send that ends a refusal.
    rebuffs
        .retain(|rebuff| rebuff.reason == Refusal::UnknownRecipient || site.leads(GroupId::of(&rebuff.to)));
    rebuffs.retain(|rebuff| rebuff.lane != Some(Lane::Normal) || !passes_now(site, rebuff));
    Contact { online, left, stalled, rebuffs }
}

/// Whether the normal lane would now take what was forbidden. If so, it was refused on the control lane, or
/// a grant has mended it.
fn passes_now(site: &Site, Rebuff { from, to, reason, .. }: &Rebuff) -> bool {
    let [Ok(Some((sender, policy))), Ok(Some((recipient, _)))] = [from, to].map(|name| site.peer(name))
    else {
        return false;
    };
    let may_send = Rights::of(from, &sender, &policy).may_send_to(to, &recipient);
    *reason == Refusal::Forbidden && may_send && !recipient.sealed_only
}

pub(super) async fn standing(site: &Site, name: &Name) -> Result<Standing, Error> {
    let (card, now) = (site.outbox_card(name), Instant::now());
    let (backlog, (front, next), dead, (mut blocks, _)) = site.shard_of(name).read(|state| {
        let dead = state.outbox(name)?.dead.iter().map(|lane| lane.count).sum();
        Ok((
            state.backlog(name)?,
            Front::of(state, name, Timestamp::now())?,
            dead,
            state.blocks(name, None, PAGE)?,
        ))
    })?;
    blocks.truncate(MOST_LISTED);
    let (held, cap) = super::tree::admission(site, name)?.unwrap_or((Load::ZERO, Load::UNLIMITED));
    let receiver = card.as_ref().and_then(|card| {
        let reception = card.reception.as_ref()?;
        let window = &reception.window.upgrade()?[Lane::Normal as usize];
        let quiet = now - card.acknowledged.map_or(reception.since, |at| at.max(reception.since));
        Some(Receiver { unacknowledged: window.used(), room: window.room(), quiet })
    });
    let mut damaged = None;
    // Damage ends a hold, so a receiver that has one has met none. A slow disk must not cost the answer.
    if let Some(next) = next.filter(|_| receiver.is_none() && name.kind() == Kind::Peer)
        && let Ok(Ok(Err(Unreadable::Damaged(_)))) =
            timeout(PATIENCE / 2, peek::body(site, next.run.body)).await
    {
        damaged = Some((next.seqs.start, next.seqs.end - 1));
    }
    // A queue that has neither workers nor leases needs no actor.
    let work = card.as_ref().and_then(|card| card.work).unwrap_or_default();
    let channels = site.shard_of(name).read(|state| Channels::of(state, name, &front, card.as_ref()))?;
    let writing = card.and_then(|card| card.writing_since).map(|since| now - since);
    Ok(Standing { backlog, front, dead, held, cap, receiver, work, channels, writing, damaged, blocks })
}

pub(super) async fn diagnose(site: &Arc<Site>, name: &Name, sees_blocks: bool) -> Option<Diagnosis> {
    let (peer, policy) = site.peer(name).ok()??;
    let signed = site.directory().read(|state| Ok([state.pause(Some(name))?, state.pause(None)?]));
    let [own, relay] = signed.ok()?;
    let pauses = [(peer.flow(&Default::default()), own), (Peer::default().flow(&policy), relay)];

    let nodes = site.nodes();
    let contacts =
        join_all(nodes.iter().map(|node| super::ask(site, node, Question::Contact(name.clone()), PATIENCE)));
    let standing = super::ask_leader(site, name, Question::Standing(name.clone()), PATIENCE);
    let (answers, standing) = join(contacts, standing).await;
    let (mut contacts, mut silent) = (Vec::new(), Vec::new());
    for (node, answer) in nodes.into_iter().zip(answers) {
        match answer {
            Some(Testimony::Contact(contact)) => contacts.push(contact),
            _ => silent.push(node),
        }
    }
    for rebuff in contacts.iter_mut().flat_map(|contact| &mut contact.rebuffs) {
        rebuff.lane = rebuff.lane.or_else(|| passes_now(site, rebuff).then_some(Lane::Control));
    }
    let standing = match standing {
        Some(Testimony::Standing(standing)) if sees_blocks => Some(*standing),
        Some(Testimony::Standing(standing)) => Some(Standing { blocks: Vec::new(), ..*standing }),
        _ => None,
    };
    let leader = site.leader_name(GroupId::of(name));
    let evidence = Evidence {
        name: name.clone(),
        now: Timestamp::now(),
        peer,
        pauses,
        contacts,
        silent,
        leader,
        standing,
    };
    let backlog = evidence.standing.as_ref().map(|standing| standing.backlog);
    Some(Diagnosis { backlog, reasons: evidence.reasons() })
}

impl Evidence {
    fn shard(&self) -> usize {
        GroupId::of(&self.name).index()
    }
}
