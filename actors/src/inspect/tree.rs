//! The supervision tree, with the worst few of each large family.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use ractor::ActorId;
use tokio::time::Instant;
use waypost_storage::{Error, state::Backlogs, store::GroupId};
use waypost_transport::{
    Lane, Load, Name,
    inspect::{ActorRow, Failure, Family},
};

use super::vitals::usage;
use crate::{census::Entry, site::Site};

/// The most of one family in a reply.
const MOST_LISTED: usize = 20;

/// Clients that are connected to this node.
pub(super) fn connections(actors: &[Arc<Entry>]) -> u64 {
    actors.iter().filter(|actor| actor.vitals.session().is_some_and(|card| card.link.is_some())).count()
        as u64
}

/// An outbox's normal lane, dead letters included, against its cap, which is what admission goes by.
pub(super) fn admission(site: &Site, name: &Name) -> Result<Option<(Load, Load)>, Error> {
    let outbox = site.shard_of(name).read(|state| state.outbox(name))?;
    let held = outbox.load[Lane::Normal as usize] + outbox.dead[Lane::Normal as usize];
    Ok(site.peer(name)?.map(|(peer, _)| (held, peer.max_backlog(site.settings().outbox_cap()))))
}

/// What the outboxes of the shard at `path` hold, if it is one that this node leads.
pub(super) fn backlogs(site: &Site, path: &str, most: usize) -> Result<Option<Backlogs>, Error> {
    let is_it = |id: &GroupId| path.strip_prefix("shard/") == Some(&id.index().to_string());
    site.led_shards()
        .find(is_it)
        .map(|id| site.store.group(id).read(|state| state.backlogs(most)))
        .transpose()
}

/// The budget that bounds an actor's work.
pub(super) fn budget(site: &Site, actor: &Entry) -> Result<Option<(Load, Load)>, Error> {
    if let Some(name) = actor.vitals.outbox(|card| card.name.clone()) {
        return admission(site, &name);
    }
    let (settings, pools) = (site.settings(), &site.grounds.pools);
    Ok(match actor.path.as_str() {
        "log" => {
            let limit = settings.node_budget(site.store.space(Instant::now())?);
            Some((Load::new(0, site.store.live_bytes()), Load::new(u64::MAX, limit)))
        }
        "sessions" => Some(pools.windows.usage()),
        "listener" => {
            let open = connections(&site.grounds.census.entries(|_| true));
            Some((Load::new(open, 0), Load::new(settings.max_connections as u64, u64::MAX)))
        }
        path => match backlogs(site, path, 0)? {
            Some(shard) => Some((shard.total.load, Load::UNLIMITED)),
            None => actor.vitals.session().and_then(|card| usage(&card.window)),
        },
    })
}

struct Sketch<'a> {
    site: &'a Site,
    now: Instant,
    most: usize,
    children: HashMap<ActorId, Vec<Arc<Entry>>>,
    failures: HashMap<String, Failure>,
    rows: Vec<ActorRow>,
}

pub(super) fn tree(site: &Site, most: usize) -> Result<Vec<ActorRow>, Error> {
    let census = &site.grounds.census;
    let (actors, mut children) = (census.entries(|_| true), HashMap::<_, Vec<_>>::new());
    let listed: HashSet<_> = actors.iter().map(|actor| actor.cell.get_id()).collect();
    let (below, mut roots): (Vec<_>, _) =
        actors.into_iter().partition(|actor| listed.contains(&actor.parent.get_id()));
    below.into_iter().for_each(|actor| children.entry(actor.parent.get_id()).or_default().push(actor));
    // One whose supervisor has just gone is about to follow it.
    roots.retain(|actor| actor.parent.get_status() < ractor::ActorStatus::Stopping);
    roots.sort_by_key(|actor| actor.cell.get_id().pid());
    let (now, most) = (Instant::now(), most.min(MOST_LISTED));
    let mut sketch = Sketch { site, now, most, children, failures: census.failures(), rows: Vec::new() };
    roots.iter().try_for_each(|actor| sketch.add(actor, 0))?;
    Ok(sketch.rows)
}

impl Sketch<'_> {
    fn row(&self, path: String, depth: usize) -> ActorRow {
        ActorRow { failure: self.failures.get(&path).cloned(), path, depth, ..ActorRow::default() }
    }

    fn add(&mut self, actor: &Entry, depth: usize) -> Result<(), Error> {
        let family = self.children.remove(&actor.cell.get_id()).unwrap_or_default();
        let shard = backlogs(self.site, &actor.path, self.most)?.unwrap_or_default();
        let largest: HashMap<_, _> =
            shard.largest.iter().map(|(name, backlog)| (name, backlog.load.count)).collect();
        let mut asleep: Vec<_> = shard.largest.iter().collect();
        let mut weigh = |child: &Arc<Entry>| match child.vitals.outbox(|card| card.name.clone()) {
            Some(name) => {
                asleep.retain(|(other, _)| *other != name);
                largest.get(&name).copied()
            }
            None => child.vitals.session().and_then(|card| usage(&card.window)).map(|(used, _)| used.count),
        };
        let mut ranked: Vec<_> = family
            .iter()
            .map(|child| {
                let trouble = (child.vitals.stuck(self.now), self.failures.contains_key(&child.path));
                (
                    Reverse((trouble, child.vitals.mailbox() + weigh(child).unwrap_or(0))),
                    &child.path[..],
                    Member::Running(child),
                )
            })
            .collect();
        ranked.extend(asleep.iter().map(|(name, backlog)| {
            let trouble = (None, self.failures.contains_key(&format!("outbox/{name}")));
            (Reverse((trouble, backlog.load.count)), name.as_str(), Member::Asleep(name))
        }));
        ranked.sort_unstable_by(|a, b| (a.0, a.1).cmp(&(b.0, b.1)));
        // A group's one child is its shard, which is no family.
        let most = if actor.path.starts_with("group/") { 1 } else { self.most };
        let rest = ranked.split_off(most.min(ranked.len()));

        let mut unlisted = Family::default();
        for (.., member) in rest {
            if let Member::Running(child) = member {
                unlisted.running += 1;
                unlisted.mailbox += child.vitals.mailbox();
            }
        }
        let place = self.rows.len();
        self.rows.push(ActorRow {
            running: true,
            mailbox: actor.vitals.mailbox(),
            budget: budget(self.site, actor)?,
            stuck: actor.vitals.stuck(self.now),
            ..self.row(actor.path.clone(), depth)
        });
        for (.., member) in ranked {
            match member {
                Member::Running(child) => self.add(child, depth + 1)?,
                Member::Asleep(name) => {
                    let budget = admission(self.site, name)?;
                    self.rows.push(ActorRow { budget, ..self.row(format!("outbox/{name}"), depth + 1) });
                }
            }
        }
        let shown =
            self.rows[place + 1..].iter().filter(|row| row.budget.is_some_and(|(held, _)| held.count > 0));
        unlisted.backlogged = shard.outboxes.saturating_sub(shown.count() as u64);
        self.rows[place].unlisted = unlisted;
        Ok(())
    }
}

enum Member<'a> {
    Running(&'a Entry),
    /// An outbox that holds messages and has no actor.
    Asleep(&'a Name),
}
