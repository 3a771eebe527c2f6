//! Follows one Raft group, and serves it while this node leads it with a majority behind it.

use std::{convert::Infallible, sync::Arc};

use futures_util::future::join_all;
use ractor::ActorCell;
use tokio::time::{sleep, timeout};
use waypost_storage::{
    Error,
    store::{Group, GroupId, Move, Role},
};

use super::{Picture, Reign};
use crate::{
    errand::{Errand, Finding},
    mailbox::{self, Fault},
    shard::Shard,
    site::Site,
};

/// `own` is this actor, under which the shard's runs.
pub(crate) async fn pilot(site: Arc<Site>, id: GroupId, own: ActorCell) -> Fault {
    let Err(error) = fly(&site, site.store.group(id), own).await;
    error.into()
}

async fn fly(site: &Arc<Site>, group: &Group, own: ActorCell) -> Result<Infallible, Error> {
    let (cluster, id, mut role) = (&site.cluster, group.id(), Role::default());
    // What a restarted node knows of peers may be older than their revocation.
    if id != GroupId::DIRECTORY {
        while !site.is_current() {
            tokio::select! {
                () = site.until(|| site.is_current()) => break,
                changed = group.role_after(&role) => role = changed?,
            }
        }
    }
    loop {
        if let Some(term) = role.leads {
            let reign = Reign { term, serial: rand::random(), node: cluster.own.id };
            serve(site, group, &own, reign, &mut role).await?;
            continue;
        }
        let is_surplus = |picture: &Picture| {
            let excludes = picture.lead(id).is_some_and(|lead| !lead.nodes.contains(&cluster.own.id));
            excludes && id != GroupId::DIRECTORY && !role.voters.is_empty()
        };
        let confirmed = async {
            cluster.until(is_surplus).await;
            while !is_excluded(site, id).await {
                sleep(cluster.timeout).await;
                cluster.until(is_surplus).await;
            }
        };
        let changed = tokio::select! {
            changed = group.role_after(&role) => Some(changed?),
            () = confirmed => None,
        };
        if changed.is_none() && group.give_up(is_excluded(site, id)).await? {
            tracing::info!("gave up its copy of {id}, which other nodes now hold");
        }
        role = changed.unwrap_or_default();
    }
}

async fn is_excluded(site: &Arc<Site>, id: GroupId) -> bool {
    let asked = site.ask_leader(id, Errand::Excludes(id, site.cluster.own.id), Default::default());
    matches!(timeout(2 * site.cluster.timeout, asked).await, Ok(Ok((Finding::Excluded(true), _))))
}

/// Stops serving when it is dropped, which a kill of the pilot does too.
struct Serving<'a>(&'a Site, GroupId, Option<ActorCell>);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        let Self(site, id, shard) = self;
        site.cluster.change(|picture| _ = picture.led.remove(id));
        site.router.set_shard(*id, None);
        shard.iter().for_each(|shard| shard.stop(None));
    }
}

/// Serves the group for one reign at most, and keeps `role` up to date.
async fn serve(
    site: &Arc<Site>,
    group: &Group,
    own: &ActorCell,
    reign: Reign,
    role: &mut Role,
) -> Result<(), Error> {
    let (cluster, id, leads) = (&site.cluster, group.id(), role.leads);
    let (quorate, mut has_quorum) = tokio::sync::watch::channel(false);
    let mut lacks_quorum = has_quorum.clone();
    let watching = async {
        let mut picture = cluster.watch();
        while role.leads == leads {
            let seen = picture.borrow_and_update().others.keys().copied().collect::<Vec<_>>();
            let up: Vec<_> =
                seen.into_iter().filter(|node| cluster.is_up(&cluster.picture(), *node)).collect();
            quorate.send_replace(role.has_quorum(|node| node == reign.node || up.contains(&node)));
            tokio::select! {
                changed = group.role_after(role) => *role = changed?,
                _ = picture.changed() => {}
            }
        }
        Ok(())
    };
    let serving = async {
        has_quorum.wait_for(|has| *has).await.ok();
        let reigning = async {
            group.catch_up().await?;
            let shard = (id != GroupId::DIRECTORY).then(|| {
                let place = site.grounds.under(own.clone(), format!("shard/{}", id.index()));
                mailbox::spawn(place, |_| Shard::new(site.clone(), group.clone()))
            });
            let serving = Serving(site, id, shard.as_ref().map(|shard| shard.cell()));
            site.router.set_shard(id, shard);
            if id != GroupId::DIRECTORY {
                site.resume_timed_outboxes(id);
            }
            cluster.change(|picture| _ = picture.led.insert(id, reign));
            tracing::debug!(group = %id, term = reign.term, "serving");
            site.observer().note(
                waypost_transport::inspect::EventKind::Leading,
                id,
                format_args!("in term {}", reign.term),
            );
            match &serving.2 {
                Some(shard) => drop(shard.wait(None).await),
                None => std::future::pending().await,
            }
            Ok(())
        };
        let ended = tokio::select! {
            ended = reigning => ended,
            _ = lacks_quorum.wait_for(|has| !has) => Ok(()),
        };
        match ended {
            // Raft refuses proposals while it hands over, or has not heard from a majority.
            Ok(()) | Err(Error::Deposed) => sleep(cluster.timeout / 30).await,
            Err(error) => return Err(error),
        }
        Ok(())
    };
    tokio::select! {
        biased;
        watched = watching => watched,
        served = serving => served,
    }
}

/// Passes on what this node leads, so that its stop costs no election timeout.
pub(crate) async fn hand_over(site: &Site) {
    let cluster = &site.cluster;
    cluster.change(|picture| picture.is_leaving = true);
    let pass_on = async |id| {
        let group = site.store.group(id);
        let view = group.view();
        let is_heir = |node: &_| cluster.picture().pulse(*node).is_some_and(|pulse| !pulse.is_leaving);
        let mut heirs: Vec<_> = view.role.voters.iter().copied().filter(is_heir).collect();
        // Among equals, groups take turns.
        let turn = id.index() % heirs.len().max(1);
        heirs.rotate_left(turn);
        if let Some(heir) = heirs.into_iter().max_by_key(|node| view.matched.get(node))
            && view.role.leads.is_some()
            && group.make(Move::HandOver(heir)).await.is_ok()
        {
            cluster
                .until(|picture| picture.leader(id).is_some_and(|reign| reign.node != cluster.own.id))
                .await;
        }
    };
    timeout(2 * cluster.timeout, join_all(GroupId::all().map(pass_on))).await.ok();
}
