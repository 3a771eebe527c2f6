//! The directory actor: peers, invites, pauses, rates and presence.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{sync::oneshot, time::Instant};
use waypost_storage::{
    Error,
    state::{Applied, Command, DirectoryCommand, Peer, Policy},
    store::GroupId,
};
use waypost_transport::{
    Kind, Load, Name, Timestamp,
    access::Epoch,
    bucket::Rate,
    budget::Permit,
    call::{CallId, Denial, DirectoryRequest, PAGE, Response},
    cluster::ClusterRequest,
    codec,
    ending::Ending,
    frame::RelayFrame,
    invite::Invite,
    peer::{PeerDetails, PeerInfo, Role, Status},
    secret::{Fingerprint, Secret},
};

use crate::{
    access,
    errand::{Errand, Finding},
    line::{Caller, Line},
    mailbox::{Behavior, Fault, Next},
    outbox::queue,
    removal,
    rights::Rights,
    site::Site,
};

/// When a peer was last seen is written to disk no more often than this.
const SEEN_PRECISION: Duration = Duration::from_secs(60);

pub(crate) enum ToDirectory {
    Call(Caller, CallId, DirectoryRequest),
    Cluster(Caller, CallId, ClusterRequest),
    /// The fingerprints of an invite's secret and of a key. Answered with who was invited.
    Redeem(Fingerprint, Fingerprint, oneshot::Sender<Option<(Name, Epoch)>>),
    /// A peer's session ended.
    Left(Name, Timestamp),
}

pub(crate) struct Directory {
    site: Arc<Site>,
    /// Each holds the permit of the message that started it.
    work: FuturesUnordered<BoxFuture<'static, Result<(), Error>>>,
}

impl Directory {
    pub(crate) fn new(site: Arc<Site>) -> Self {
        Self {
            work: [follow(site.clone()).boxed(), removal::resume(site.clone()).boxed()].into_iter().collect(),
            site,
        }
    }
}

impl Behavior for Directory {
    type Message = ToDirectory;

    fn handle(&mut self, _: Instant, message: ToDirectory, permit: Permit) -> Result<(), Fault> {
        self.work.push(serve(self.site.clone(), message, permit).boxed());
        Ok(())
    }

    fn advance(&mut self, cx: &mut Context, _: Instant) -> Result<Next, Fault> {
        while let Poll::Ready(Some(outcome)) = self.work.poll_next_unpin(cx) {
            // After a change of leader the caller's session has ended, and its client asks again.
            outcome.or_else(|error| if matches!(error, Error::Deposed) { Ok(()) } else { Err(error) })?;
        }
        Ok(Next::Wait(None))
    }
}

pub(crate) async fn propose(site: &Arc<Site>, command: DirectoryCommand) -> Result<Applied, Error> {
    commit(site, Command::Directory(command)).await
}

/// Has the directory's leader apply a command, and returns when the nodes that are up have acted on
/// it too. So whoever is told of a change finds it on any node.
pub(crate) async fn commit(site: &Arc<Site>, command: Command) -> Result<Applied, Error> {
    if tokio::time::timeout(5 * site.cluster.timeout, site.await_leader(GroupId::DIRECTORY)).await.is_err() {
        return Ok(Applied::Denied(Denial::Unavailable));
    }
    let asked = site.ask_leader(GroupId::DIRECTORY, Errand::Commit, codec::encode(&command).into()).await;
    let Ok((Finding::Committed(applied, index), _)) = asked else { return Err(Error::Deposed) };
    if !matches!(command, Command::Directory(DirectoryCommand::Seen(.., None))) {
        site.ask_all(Errand::CatchUp(index)).await;
    }
    Ok(applied)
}

async fn follow(site: Arc<Site>) -> Result<(), Error> {
    let mut editions = site.editions.clone();
    while editions.changed().await.is_ok() {
        notice(&site)?;
    }
    Ok(())
}

/// Runs [`revised`] if the directory has changed since it last ran.
pub(crate) fn notice(site: &Site) -> Result<(), Error> {
    let (mut noticed, revision) = (site.noticed.lock(), site.editions.borrow().revision);
    if std::mem::replace(&mut *noticed, revision) != revision {
        revised(site)?;
    }
    Ok(())
}

/// Acts on a change to the directory. It runs on every node, and must be safe to repeat.
pub(crate) fn revised(site: &Site) -> Result<(), Error> {
    site.revise();
    site.grounds.roster.lines(None).iter().try_for_each(|line| inform(site, line))?;
    // A sender may be waiting at any outbox for the rate that has just changed. One that noticed
    // the revision above may have looked before the sender's rights were up to date.
    site.revise();
    site.router.wake_all_outboxes();
    site.grounds.gate.revised();
    Ok(())
}

/// Brings a session's rights up to date. A new profile means a new window and timeouts, and so a new session.
pub(crate) fn inform(site: &Site, line: &Line) -> Result<(), Error> {
    let mut rights = line.rights.lock();
    let Some((peer, policy)) = site.peer(&line.name)?.filter(|(peer, _)| peer.epoch == rights.epoch) else {
        line.end(Ending::Denied, &access::void(&line.name));
        return Ok(());
    };
    if rights.profile != peer.profile {
        line.end(Ending::Restart, "the peer's profile has changed");
    }
    *rights = Rights::of(&line.name, &peer, &policy);
    Ok(())
}

async fn serve(site: Arc<Site>, message: ToDirectory, permit: Permit) -> Result<(), Error> {
    match message {
        ToDirectory::Call(caller, id, request) => {
            let deed = crate::inspect::Deed::of(&request);
            let outcome = answer(&site, &caller.line, request).await?;
            if let Some(deed) = deed.filter(|_| outcome.is_ok()) {
                deed.record(&site, &caller.line.name).await?;
            }
            caller.answer(RelayFrame::Reply(id, outcome), permit);
        }
        ToDirectory::Cluster(caller, id, request) => {
            let outcome = crate::cluster::answer(&site, &caller.line, request).await?;
            caller.answer(RelayFrame::Reply(id, outcome), permit);
        }
        ToDirectory::Redeem(secret, key, reply) => {
            let at = Timestamp::now();
            // Anyone can ask, so only a good invite may cost a write.
            let mut invited = site.directory().read(|state| state.invited(secret, key, at))?;
            if invited.is_some() {
                let redeemed = propose(&site, DirectoryCommand::Redeem { secret, key, at }).await?;
                let Applied::Redeemed(decided) = redeemed else { return Err(Error::Deposed) };
                invited = decided;
            } else if !site.is_current() {
                return Err(Error::Deposed);
            }
            reply.send(invited).ok();
        }
        ToDirectory::Left(name, at) => {
            let recorded = site.peer(&name)?.and_then(|(peer, _)| peer.last_seen);
            if recorded.is_none_or(|recorded| at.since(recorded) >= SEEN_PRECISION) {
                propose(&site, DirectoryCommand::Seen(name, at, None)).await?;
            }
        }
    }
    Ok(())
}

async fn answer(
    site: &Arc<Site>,
    line: &Line,
    request: DirectoryRequest,
) -> Result<Result<Response, Denial>, Error> {
    use DirectoryRequest::{Add, Edit, Info, Kick, List, SetFlow, SetStatus, SetThrottle};
    let change = async |command| {
        Ok(match propose(site, command).await? {
            Applied::Denied(denial) => Err(denial),
            _ => Ok(Response::Done),
        })
    };
    if let Some(name) = stranger(&request) {
        return Ok(Err(Denial::NotAPeer(name.clone())));
    }
    match request {
        List(after) => {
            let (page, policy) =
                site.directory().read(|state| Ok((state.peers(after.as_ref(), PAGE)?, state.policy()?)))?;
            let next = page.get(PAGE - 1).map(|(name, _)| name.clone());
            let seen = page
                .into_iter()
                .filter_map(|(name, peer)| describe(site, line, name, peer, &policy).transpose());
            let seen = seen.collect::<Result<_, _>>()?;
            Ok(Ok(Response::Peers(with_presence(site, seen).await, next)))
        }
        Info(name) if name.kind() == Kind::Reply => Ok(Err(Denial::NotAPeer(name))),
        Info(name) => {
            let found = site.peer(&name)?.map(|(peer, policy)| describe(site, line, name, peer, &policy));
            let found = found.transpose()?.flatten().into_iter().collect();
            Ok(Ok(Response::Peers(with_presence(site, found).await, None)))
        }
        SetStatus(status) if status.line.len() > Status::MAX_LINE => Ok(Err(Denial::StatusTooLong)),
        SetStatus(_) if line.allowance.statuses.lock().take(Instant::now(), Rate::STATUS, 1) == 0 => {
            Ok(Err(Denial::RateLimited))
        }
        SetStatus(status) => {
            change(DirectoryCommand::Seen(line.name.clone(), Timestamp::now(), Some(status))).await
        }
        DirectoryRequest::Access(name, request) => access::answer(site, line, name, request).await,
        DirectoryRequest::Keys(request) => crate::sealing::answer(site, line, request).await,
        DirectoryRequest::Queues(after) => queue::admin::list(site, line, after).map(Ok),
        DirectoryRequest::Channels(request) => crate::channels::answer(site, line, request).await,
        _ if !line.rights().is_operator() => Ok(Err(Denial::Forbidden)),
        Add(names, profile, role) => match removal::finish(site, &names).await? {
            Ok(()) => change(DirectoryCommand::Add(names, profile, role)).await,
            Err(denial) => Ok(Err(denial)),
        },
        DirectoryRequest::Invite(name) if name == Name::admin() => Ok(Err(Denial::Administrator)),
        DirectoryRequest::Invite(name) => {
            let (secret, grounds) = (Secret::random(), &site.grounds);
            let recorded =
                change(DirectoryCommand::Invite(name, secret.fingerprint(), Timestamp::now())).await?;
            let invite = Invite {
                relays: site.cluster.addresses(),
                authority: grounds.authority.fingerprint(),
                secret,
            };
            Ok(recorded.map(|_| Response::Invite(invite)))
        }
        Edit(name, edit) if name == Name::admin() && edit.role.is_some_and(|role| role != Role::Operator) => {
            Ok(Err(Denial::Administrator))
        }
        Edit(name, edit) => change(DirectoryCommand::Edit(name, edit)).await,
        DirectoryRequest::WithDead(after) => Ok(crate::outbox::with_dead(site, after).await),
        SetFlow(flow) => change(DirectoryCommand::SetFlow(flow)).await,
        SetThrottle(profile, throttle) => change(DirectoryCommand::SetThrottle(profile, throttle)).await,
        DirectoryRequest::Queue(name, change) => queue::admin::change(site, name, change).await,
        Kick(name) if site.peer(&name)?.is_none() => Ok(Err(Denial::UnknownPeer(name))),
        Kick(name) => {
            let findings = site.ask_all(Errand::Kick(name, line.incarnation)).await;
            let count = |(_, finding)| if let Ok(Finding::Count(count)) = finding { count } else { 0 };
            Ok(Ok(Response::Count(findings.into_iter().map(count).sum())))
        }
    }
}

/// Adds each peer's backlog, which only its shard's leader knows. Without one, it has no details.
async fn with_backlogs(site: &Arc<Site>, mut peers: Vec<PeerInfo>) -> Vec<PeerInfo> {
    let mut by_shard = BTreeMap::<_, Vec<_>>::new();
    for peer in peers.iter_mut().filter(|peer| peer.details.is_some()) {
        by_shard.entry(GroupId::of(&peer.name)).or_default().push(peer);
    }
    let mut asked = Vec::new();
    for (id, peers) in by_shard {
        asked.push(async move {
            tokio::time::timeout(site.cluster.timeout, site.await_leader(id)).await.ok();
            let errand = Errand::Backlogs(peers.iter().map(|peer| peer.name.clone()).collect());
            let mut loads = match site.ask_leader(id, errand, Default::default()).await {
                Ok((Finding::Backlogs(loads), _)) => loads.into_iter(),
                _ => Default::default(),
            };
            for peer in peers {
                peer.details = peer
                    .details
                    .take()
                    .zip(loads.next())
                    .map(|(details, backlog)| PeerDetails { backlog, ..details });
            }
        });
    }
    futures_util::future::join_all(asked).await;
    peers
}

/// Adds what the nodes know of these peers' connections and backlogs.
async fn with_presence(site: &Arc<Site>, peers: Vec<PeerInfo>) -> Vec<PeerInfo> {
    let mut peers = with_backlogs(site, peers).await;
    let names = peers.iter().map(|peer| peer.name.clone()).collect();
    for (_, finding) in site.ask_all(Errand::Presence(names)).await {
        let Ok(Finding::Presence(found)) = finding else { continue };
        for (peer, (online, left)) in peers.iter_mut().zip(found) {
            peer.online |= online;
            peer.last_seen = peer.last_seen.max(if online { Some(Timestamp::now()) } else { left });
        }
    }
    peers
}

/// A name of another kind, in a request that only suits peers.
fn stranger(request: &DirectoryRequest) -> Option<&Name> {
    let names = match request {
        DirectoryRequest::Add(names, ..) => names,
        DirectoryRequest::Invite(name) | DirectoryRequest::Kick(name) | DirectoryRequest::Access(name, _) => {
            std::slice::from_ref(name)
        }
        DirectoryRequest::Edit(name, edit) if edit.profile.is_some() || edit.role.is_some() => {
            std::slice::from_ref(name)
        }
        _ => &[],
    };
    names.iter().find(|name| name.kind() != Kind::Peer)
}

/// A peer as `line` may see it, if at all.
fn describe(
    site: &Site,
    line: &Line,
    name: Name,
    peer: Peer,
    policy: &Policy,
) -> Result<Option<PeerInfo>, Error> {
    let rights = line.rights();
    let sees_details = rights.may_inspect() || line.name == name;
    if !sees_details
        && !rights.may_send_to(&name, &peer)
        && !rights.may_read(&name)
        && !rights.may_control(&name)
    {
        return Ok(None);
    }
    let details = sees_details.then(|| PeerDetails {
        backlog: Load::ZERO,
        max_backlog: peer.max_backlog(site.settings().outbox_cap()),
        flow: peer.flow(policy),
        rate: peer.rate(policy),
    });
    Ok(Some(PeerInfo {
        name,
        profile: peer.profile,
        role: peer.role,
        online: false,
        status: peer.status,
        last_seen: peer.last_seen,
        details,
    }))
}
