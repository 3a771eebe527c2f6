//! The `cluster` actor's work: keeps in touch with the nodes on the roll, sends this node's pulse,
//! and moves the groups that it leads to where they belong.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    convert::Infallible,
    sync::Arc,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until, timeout};
use waypost_storage::{
    Error,
    state::{Command, Roll, RollChange},
    store::GroupId,
};
use waypost_transport::{
    budget::Permit,
    cluster::{Duty, Member, NodeId},
    frame::RelayFrame,
};

use super::{
    Reign, neighbour,
    placement::{Nodes, Placement},
    pulse::{Lead, Pulse},
};
use crate::{directory, mailbox::Fault, site::Site};

/// A node is caught up if it has all that the leader had this many beats ago.
const LAG_BEATS: usize = 4;
/// It is given the lead after being caught up for this many.
const STEADY_BEATS: u32 = 5;

pub(crate) async fn run(site: Arc<Site>) -> Fault {
    let mut steward = Steward {
        book: site.cluster.others(),
        relays: site.cluster.relays(),
        site: site.clone(),
        histories: BTreeMap::new(),
        busy: HashSet::new(),
        chores: FuturesUnordered::new(),
        has_tidied: false,
    };
    tokio::select! {
        Err(fault) = steward.run() => fault,
        never = site.cluster.spending.share(&site) => match never {},
    }
}

/// Takes in what the roll says of the other nodes, and returns it.
pub(crate) fn heed_roll(site: &Site) -> Result<Roll, Error> {
    let (cluster, roll) = (&site.cluster, site.directory().read(|state| state.roll())?);
    cluster.picture.send_if_modified(|picture| {
        let mut is_news = !roll.retired.is_subset(&picture.retired);
        picture.retired.extend(&roll.retired);
        picture.is_removed |= roll.retired.contains(&cluster.own.id);
        picture.others.retain(|id, _| !roll.retired.contains(id));
        // A node's own word on its addresses is newer than the roll's.
        for seat in &roll.seats {
            is_news |= picture.others.get(&seat.member.id).is_none_or(|other| other.knocks == 0)
                && cluster.note(picture, &seat.member);
        }
        is_news | picture.find_leaders()
    });
    Ok(roll)
}

/// One at a time of each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Chore {
    Tend(NodeId),
    Move(GroupId),
    Roll,
}

/// What a leader remembers from beat to beat.
struct History {
    reign: Reign,
    lasts: VecDeque<Option<u64>>,
    /// For how many beats each node has been up and caught up.
    fit_for: BTreeMap<NodeId, u32>,
}

struct Steward {
    site: Arc<Site>,
    /// The other nodes, as the home has them.
    book: Vec<Member>,
    relays: Option<Vec<String>>,
    histories: BTreeMap<GroupId, History>,
    busy: HashSet<Chore>,
    chores: FuturesUnordered<BoxFuture<'static, Chore>>,
    has_tidied: bool,
}

impl Steward {
    async fn run(&mut self) -> Result<Infallible, Fault> {
        let site = self.site.clone();
        let (mut picture, mut editions, mut beat) =
            (site.cluster.watch(), site.editions.clone(), Instant::now());
        loop {
            let is_beat = Instant::now() >= beat;
            if is_beat {
                beat = Instant::now() + site.cluster.timeout / 3;
            }
            let revision = editions.borrow_and_update().revision;
            self.look(is_beat)?;
            tokio::select! {
                // A node that is alone has no cause to wake.
                () = sleep_until(beat), if !site.cluster.is_alone() => {}
                _ = picture.changed() => {}
                _ = editions.wait_for(|edition| edition.revision != revision).map(drop) => {}
                Some(chore) = self.chores.next() => drop(self.busy.remove(&chore)),
            }
        }
    }

    fn start(&mut self, chore: Chore, work: impl Future<Output: Sized> + Send + 'static) {
        if self.busy.insert(chore) {
            self.chores.push(work.map(move |_| chore).boxed());
        }
    }

    /// What fails is tried again, and no sooner than the next beat.
    fn attempt(&mut self, chore: Chore, work: impl Future<Output = bool> + Send + 'static) {
        let pause = self.site.cluster.timeout;
        self.start(chore, async move {
            if timeout(20 * pause, work).await != Ok(true) {
                tokio::time::sleep(pause / 3).await;
            }
        });
    }

    fn change_roll(&mut self, change: RollChange) {
        let site = self.site.clone();
        self.attempt(Chore::Roll, async move {
            matches!(
                directory::commit(&site, Command::Roll(change)).await,
                Ok(waypost_storage::state::Applied::Done)
            )
        });
    }

    fn look(&mut self, is_beat: bool) -> Result<(), Fault> {
        let site = self.site.clone();
        let (cluster, roll) = (&site.cluster, heed_roll(&site)?);
        if cluster.is_removed() {
            return Err("the node was removed from its cluster".into());
        }
        self.keep_book();
        if !roll.seats.iter().any(|seat| seat.member == cluster.own) && site.has_leader(GroupId::DIRECTORY) {
            self.change_roll(RollChange::Announce(cluster.own.clone()));
        }

        let is_leaving = cluster.is_leaving();
        let led = cluster.picture().led.clone();
        self.histories.retain(|id, history| led.get(id) == Some(&history.reign));
        let may_move = site.is_current() && !is_leaving;
        let leads =
            led.into_iter().map(|(id, reign)| (id, self.lead(id, reign, &roll, is_beat, may_move))).collect();
        let space = site.store.space(Instant::now())?;
        let pulse = Pulse {
            leads,
            reaches: GroupId::all().filter(|id| site.has_leader(*id)).collect(),
            is_leaving,
            directory: site.editions.borrow().applied,
            space: [space.free, space.usable],
            heard_at: 0,
        };
        cluster.pulse.send_replace(pulse);

        for id in GroupId::all() {
            let floor = cluster.picture().lead(id).map(|lead| lead.floor);
            floor.into_iter().for_each(|floor| site.store.group(id).set_floor(floor));
        }
        let leaving = roll.seats.iter().filter(|seat| seat.duty == Duty::Leaving).map(|seat| seat.member.id);
        for node in leaving.filter(|_| site.leads(GroupId::DIRECTORY)) {
            let is_free = |lead: Option<Lead>| lead.is_some_and(|lead| !lead.voters.contains(&node));
            if cluster.leads().into_iter().all(is_free) {
                self.change_roll(RollChange::Retire(node));
            }
        }
        if !self.has_tidied && !cluster.is_alone() && site.cluster_status()?.healthy {
            self.has_tidied = true;
            site.store.discard_damaged()?;
        }
        Ok(())
    }

    /// The home lists the other nodes, since the directory cannot be read until they are reached.
    fn keep_book(&mut self) {
        let site = self.site.clone();
        let (others, relays) = (site.cluster.others(), site.cluster.relays());
        site.store.log().set_replicated(!others.is_empty());
        for id in others.iter().map(|member| member.id) {
            self.start(Chore::Tend(id), neighbour::tend(site.clone(), id));
        }
        if others != self.book {
            match site.grounds.home.save_others(&others) {
                Ok(()) => self.book = others,
                Err(error) => tracing::error!("{error}"),
            }
        }
        if let Some(relays) = relays.filter(|relays| Some(relays) != self.relays.as_ref()) {
            for line in site.grounds.roster.lines(None).iter().filter(|line| !line.is_guest) {
                line.emit(RelayFrame::Relays(relays.clone()), Permit::unmetered());
            }
            self.relays = Some(relays);
        }
    }

    fn lead(&mut self, id: GroupId, reign: Reign, roll: &Roll, is_beat: bool, may_move: bool) -> Lead {
        let site = self.site.clone();
        let (cluster, group) = (&site.cluster, site.store.group(id).clone());
        let (view, placement) = (group.view(), Placement::of(id, roll));
        let fresh = || History { reign, lasts: [view.last].into(), fit_for: BTreeMap::new() };
        let history = self.histories.entry(id).or_insert_with(fresh);
        if is_beat {
            history.lasts.push_back(view.last);
            history.lasts.drain(..history.lasts.len().saturating_sub(LAG_BEATS));
        }
        let has_all =
            |(node, matched): (&NodeId, &Option<u64>)| (*matched >= history.lasts[0]).then_some(*node);
        let caught_up: BTreeSet<_> =
            view.matched.iter().filter_map(has_all).chain([cluster.own.id]).collect();
        let up: BTreeSet<_> = {
            let picture = cluster.picture();
            let stays = |node: &NodeId| picture.pulse(*node).is_some_and(|pulse| !pulse.is_leaving);
            picture.others.keys().copied().filter(stays).chain([cluster.own.id]).collect()
        };
        let fit = &caught_up & &up;
        history.fit_for = fit
            .iter()
            .map(|node| (*node, history.fit_for.get(node).unwrap_or(&0) + u32::from(is_beat)))
            .collect();
        let steady =
            history.fit_for.iter().filter(|(_, beats)| **beats >= STEADY_BEATS).map(|(node, _)| *node);
        let nodes = Nodes { steady: steady.collect(), up, fit };

        // A new voter must find this node after a restart, and this node it.
        let is_booked = cluster.others() == self.book;
        if let Some(step) = placement.next_move(cluster.own.id, &view.role, &nodes)
            && may_move
            && is_booked
            && view.role.leads.is_some()
            && !self.busy.contains(&Chore::Move(id))
        {
            tracing::debug!(group = %id, ?step, "moving");
            // A hand-over that fails stops the group for a while, and is not tried again at once.
            history.fit_for.clear();
            let (group, is_hand_over) =
                (group.clone(), matches!(step, waypost_storage::store::Move::HandOver(_)));
            self.attempt(Chore::Move(id), async move { group.make(step).await.is_ok() && !is_hand_over });
        }
        Lead {
            reign,
            voters: view.role.voters.iter().chain(view.role.outgoing.iter().flatten()).copied().collect(),
            nodes: view.role.nodes(),
            caught_up,
            is_settled: placement.is_met_by(&view.role),
            floor: group.floor(),
        }
    }
}
