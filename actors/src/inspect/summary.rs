//! A node in numbers. Backlogs come from the shards' totals, and only running actors are visited.

use std::collections::HashMap;

use tokio::time::Instant;
use waypost_storage::{
    Error,
    state::{Peer, State},
    store::GroupId,
};
use waypost_transport::{
    Name,
    inspect::{Backlog, Order, OutboxRow, Stage, Summary},
};

use super::OutboxCard;
use crate::site::Site;

/// The most outboxes in one reply.
const MOST_ROWS: usize = 200;

pub(super) fn counted(site: &Site, count: impl Fn(&State) -> u64) -> Result<u64, Error> {
    GroupId::all().map(|id| site.store.group(id).read(|state| Ok(count(state)))).sum()
}

fn row(name: Name, backlog: Backlog, card: Option<&OutboxCard>, now: Instant) -> OutboxRow {
    let [incoming, outgoing] =
        card.map_or([0.0; 2], |card| [card.incoming, card.outgoing].map(|pace| pace.per_second(now)));
    OutboxRow { name, backlog, unacknowledged: card.and_then(OutboxCard::unacknowledged), incoming, outgoing }
}

pub(super) fn summary(site: &Site, order: Order, most: usize) -> Result<Summary, Error> {
    let (now, most, observer) = (Instant::now(), most.min(MOST_ROWS), site.observer());
    let shards = site.led_shards().map(|id| site.store.group(id).read(|state| state.backlogs(most)));
    let shards = shards.collect::<Result<Vec<_>, _>>()?;
    let actors = site.grounds.census.entries(|_| true);

    let mut outboxes = Vec::new();
    if most > 0 {
        let cards =
            actors.iter().filter_map(|actor| actor.vitals.outbox(|card| (card.name.clone(), card.clone())));
        let cards: HashMap<_, _> = cards.collect();
        let worst =
            shards.iter().flat_map(|shard| if order == Order::Age { &shard.oldest } else { &shard.largest });
        let mut listed: HashMap<_, _> = worst.cloned().collect();
        // The busiest too, which hold nothing if their receivers keep up.
        let mut busiest: Vec<_> =
            cards.values().map(|card| row(card.name.clone(), Backlog::default(), Some(card), now)).collect();
        Order::Rate.sort(&mut busiest);
        for OutboxRow { name, .. } in busiest.into_iter().take(most) {
            let backlog = site.shard_of(&name).read(|state| state.backlog(&name))?;
            listed.insert(name, backlog);
        }
        outboxes
            .extend(listed.iter().map(|(name, backlog)| row(name.clone(), *backlog, cards.get(name), now)));
        order.sort(&mut outboxes);
        outboxes.truncate(most);
    }

    let stuck = actors
        .iter()
        .filter_map(|actor| Some((actor, actor.vitals.stuck(now)?)))
        .max_by_key(|(_, span)| *span);
    let (space, settings) = (site.store.space(now)?, site.settings());
    Ok(Summary {
        version: env!("CARGO_PKG_VERSION").into(),
        uptime: now - observer.started,
        leads: shards.len() as u64,
        leaderless: GroupId::all().filter(|id| !site.has_leader(*id)).map(|id| id.to_string()).collect(),
        unsettled: site.cluster_status()?.problems,
        flow: Peer::default().flow(&site.directory().read(|state| state.policy())?),
        connections: super::tree::connections(&actors),
        backlogged: shards.iter().map(|shard| shard.outboxes).sum(),
        backlog: shards.iter().map(|shard| shard.total).sum(),
        dead: shards.iter().map(|shard| shard.dead).sum(),
        stored: observer.meters.stored.get(),
        acknowledged: counted(site, |state| state.ended(Stage::Acknowledged))?,
        refusals: observer.meters.refusals.iter().map(|count| count.get()).sum(),
        free: space.free,
        is_full: space.free <= settings.min_free.0
            || site.store.live_bytes() >= settings.node_budget(space) / 3 * 2,
        stuck: stuck.map(|(actor, span)| (actor.path.clone(), span)),
        failed: site.grounds.census.failures().into_iter().max_by_key(|(_, failure)| failure.at),
        outboxes,
    })
}
