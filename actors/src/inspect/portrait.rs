//! One actor's state, as a list of facts.

use tokio::time::Instant;
use waypost_storage::{Error, store::GroupId};
use waypost_transport::{
    Lane, Name,
    inspect::{Fact, Portrait, Value},
};

use super::{OutboxCard, SessionCard, tree, vitals::usage};
use crate::{census::Entry, site::Site};

/// A peer may have a thousand sessions.
const MOST_ACTORS: usize = 16;

impl Site {
    pub(super) fn actors_at(&self, path: &str) -> Vec<std::sync::Arc<Entry>> {
        self.grounds.census.entries(|actor| actor.path == path)
    }

    pub(super) fn outbox_card(&self, name: &Name) -> Option<OutboxCard> {
        self.router.outbox_vitals(name)?.outbox(OutboxCard::clone)
    }
}

pub(super) fn portraits(site: &Site, path: &str) -> Result<Vec<Portrait>, Error> {
    let found = at(site, path)?;
    // A session's ack window is with its guest, if another node leads its outbox.
    let (name, kinds) = match path.strip_prefix("session/") {
        Some(name) => (name, &["guest"][..]),
        None if found.is_empty() => (path, &["outbox", "session", "guest"][..]),
        None => return Ok(found),
    };
    kinds.iter().try_fold(found, |found, kind| Ok([found, at(site, &format!("{kind}/{name}"))?].concat()))
}

fn at(site: &Site, path: &str) -> Result<Vec<Portrait>, Error> {
    let now = Instant::now();
    let mut all = Vec::new();
    for actor in site.actors_at(path).iter().take(MOST_ACTORS) {
        all.push(running(site, actor, now)?);
    }
    if let Some(name) = path.strip_prefix("outbox/").and_then(|name| name.parse().ok())
        && site.leads(GroupId::of(&name))
        && site.peer(&name)?.is_some()
    {
        let mut facts = all.pop().unwrap_or_else(|| vec![Fact::new("running", false)]);
        facts.extend(stored(site, &name)?);
        facts.extend(site.outbox_card(&name).into_iter().flat_map(|card| outbox(&card, now)));
        all.push(facts);
    }
    let failure = site.grounds.census.failures().remove(path);
    let finish = |mut facts: Vec<Fact>| {
        facts.push(Fact::new("restarts", failure.as_ref().map_or(0, |failure| failure.count)));
        if let Some(failure) = &failure {
            facts.extend([
                Fact::new("last_failure", failure.cause.clone()),
                Fact::new("failed_at", failure.at),
            ]);
        }
        Portrait { path: path.into(), facts }
    };
    Ok(all.into_iter().map(finish).collect())
}

fn running(site: &Site, actor: &Entry, now: Instant) -> Result<Vec<Fact>, Error> {
    let vitals = &actor.vitals;
    let mut facts = vec![
        Fact::new("running", true),
        Fact::new("uptime", now - vitals.started),
        Fact::new("mailbox", vitals.mailbox()),
        Fact::new("stuck_for", vitals.stuck(now)),
    ];
    if let Some(card) = vitals.session() {
        facts.extend(session(&card, now));
    } else if let Some(shard) = tree::backlogs(site, &actor.path, 0)? {
        facts.extend([
            Fact::new("backlogged_outboxes", shard.outboxes),
            Fact::new("backlog", shard.total.load),
            Fact::new("oldest_at", shard.total.oldest),
        ]);
    } else if vitals.outbox(|_| ()).is_none() {
        facts.extend(tree::budget(site, actor)?.map(|budget| Fact::new("budget", budget)));
    }
    if let Some(id) = GroupId::all().find(|id| actor.path == format!("group/{}", id.index())) {
        let view = site.store.group(id).view();
        let lag =
            view.matched.values().map(|has| view.last.unwrap_or(0).saturating_sub(has.unwrap_or(0))).max();
        facts.extend([
            Fact::new("leader", site.leader_name(id).map(|name| name.to_string())),
            Fact::new("voters", view.role.voters.len() as u64),
            Fact::new("last_entry", view.last),
            Fact::new("greatest_lag", lag),
        ]);
    }
    if actor.path == "log" {
        let log = site.store.log();
        let sizes = [
            ("size", log.disk_bytes()),
            ("written", log.appended_bytes()),
            ("disk_free", site.store.space(now)?.free),
        ];
        facts.extend(sizes.map(|(name, bytes)| Fact::new(name, Value::Bytes(bytes))));
        facts.push(Fact::new("segments", log.segments().len() as u64));
    }
    Ok(facts)
}

fn stored(site: &Site, name: &Name) -> Result<Vec<Fact>, Error> {
    let (summary, backlog, first) = site.shard_of(name).read(|state| {
        Ok((state.outbox(name)?, state.backlog(name)?, state.first_live(name, Lane::Normal, 0)?))
    })?;
    Ok(vec![
        Fact::new("shard", GroupId::of(name).index() as u64),
        Fact::new("flow", site.peer(name)?.map(|(peer, policy)| peer.flow(&policy).to_string())),
        Fact::new("budget", tree::admission(site, name)?),
        Fact::new("backlog", summary.load[Lane::Normal as usize]),
        Fact::new("control_backlog", summary.load[Lane::Control as usize]),
        Fact::new("dead_letters", summary.dead[0] + summary.dead[1]),
        Fact::new("last_seq", summary.last_seq),
        Fact::new("oldest_seq", first.map(|slice| slice.seqs.start)),
        Fact::new("oldest_at", backlog.oldest),
    ])
}

fn outbox(card: &OutboxCard, now: Instant) -> Vec<Fact> {
    let reception = card.reception.as_ref();
    let cursor = |lane: Lane| reception.map(|reception| reception.cursors[lane as usize]);
    let mut facts = vec![
        Fact::new("waiting_senders", card.waiting_senders as u64),
        Fact::new("stored_per_second", card.incoming.per_second(now).round() as u64),
        Fact::new("delivered_per_second", card.outgoing.per_second(now).round() as u64),
    ];
    match card.work {
        Some(work) => {
            facts.extend([Fact::new("leased", work.leased), Fact::new("waiting_workers", work.waiting)])
        }
        None => facts.extend([
            Fact::new("held_for", reception.map(|reception| now - reception.since)),
            Fact::new("window", reception.and_then(|reception| usage(&reception.window))),
            Fact::new("cursor", cursor(Lane::Normal)),
            Fact::new("control_cursor", cursor(Lane::Control)),
            Fact::new("since_last_ack", card.acknowledged.map(|at| now - at)),
            Fact::new("standby_receivers", card.standby as u64),
        ]),
    }
    facts
}

fn session(card: &SessionCard, now: Instant) -> Vec<Fact> {
    let line = &card.line;
    let mut facts = vec![
        Fact::new("profile", line.rights().profile.to_string()),
        Fact::new("window", usage(&card.window)),
        Fact::new("oldest_unacknowledged", card.oldest_unacknowledged),
        Fact::new("credit", line.allowance.credit.usage()),
        Fact::new("outbound", line.outbound[Lane::Normal as usize].usage()),
    ];
    if let Some((connection, _)) = &card.link {
        let stats = connection.stats();
        facts.extend([
            Fact::new("address", connection.remote_address().to_string()),
            Fact::new("stalled_for", card.stalled(now)),
            Fact::new("round_trip", stats.path.rtt),
            Fact::new("packets_sent", stats.path.sent_packets),
            Fact::new("packets_lost", stats.path.lost_packets),
            Fact::new("mtu", u64::from(stats.path.current_mtu)),
            Fact::new("congestion_window", Value::Bytes(stats.path.cwnd)),
            Fact::new("sent", Value::Bytes(stats.udp_tx.bytes)),
            Fact::new("received", Value::Bytes(stats.udp_rx.bytes)),
        ]);
    }
    facts
}
