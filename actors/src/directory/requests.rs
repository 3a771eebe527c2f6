//! The directory's answers to clients.

use std::sync::Arc;

use tokio::time::Instant;
use waypost_storage::{
    Error,
    state::{DirectoryCommand, Peer},
};
use waypost_transport::{
    Kind, Name, Timestamp,
    bucket::Rate,
    call::{Denial, DirectoryRequest, PAGE, Response},
    invite::Invite,
    peer::{Profile, Role, Status},
    secret::Secret,
};

use super::{
    peers::{describe, with_presence},
    propose,
};
use crate::{
    access,
    errand::{Errand, Finding},
    line::Line,
    outbox::queue,
    removal,
    site::Site,
};

pub(super) async fn answer(
    site: &Arc<Site>,
    line: &Line,
    request: DirectoryRequest,
) -> Result<Result<Response, Denial>, Error> {
    use DirectoryRequest::{Add, Edit, Info, Kick, List, SetFlow, SetStatus, SetThrottle};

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
            enact(site, DirectoryCommand::Seen(line.name.clone(), Timestamp::now(), Some(status))).await
        }
        DirectoryRequest::Access(name, request) => access::answer(site, line, name, request).await,
        DirectoryRequest::Keys(request) => crate::sealing::answer(site, line, request).await,
        DirectoryRequest::Queues(after) => queue::admin::list(site, line, after).map(Ok),
        DirectoryRequest::Channels(request) => crate::channels::answer(site, line, request).await,
        _ if !line.rights().is_operator() => Ok(Err(Denial::Forbidden)),
        Add(names, profile, role) => add(site, names, profile, role).await,
        DirectoryRequest::Invite(name) if name == Name::admin() => Ok(Err(Denial::Administrator)),
        DirectoryRequest::Invite(name) => {
            let (secret, grounds) = (Secret::random(), &site.grounds);
            let recorded =
                enact(site, DirectoryCommand::Invite(name, secret.fingerprint(), Timestamp::now())).await?;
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
        Edit(name, edit) => enact(site, DirectoryCommand::Edit(name, edit)).await,
        DirectoryRequest::WithDead(after) => Ok(crate::outbox::with_dead(site, after).await),
        SetFlow(flow) => enact(site, DirectoryCommand::SetFlow(flow)).await,
        SetThrottle(profile, throttle) => enact(site, DirectoryCommand::SetThrottle(profile, throttle)).await,
        DirectoryRequest::Queue(name, change) => queue::admin::change(site, name, change).await,
        Kick(name) if site.peer(&name)?.is_none() => Ok(Err(Denial::UnknownPeer(name))),
        Kick(name) => {
            let findings = site.ask_all(Errand::Kick(name, line.incarnation)).await;
            let count = |(_, finding)| if let Ok(Finding::Count(count)) = finding { count } else { 0 };
            Ok(Ok(Response::Count(findings.into_iter().map(count).sum())))
        }
    }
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

/// Applies a command that has no answer but its success.
pub(crate) async fn enact(
    site: &Arc<Site>,
    command: DirectoryCommand,
) -> Result<Result<Response, Denial>, Error> {
    Ok(propose(site, command).await?.granted().map(|()| Response::Done))
}

/// Adds all of these addresses or none, once the outboxes of their former owners are gone.
pub(crate) async fn add(
    site: &Arc<Site>,
    names: Vec<Name>,
    profile: Profile,
    role: Role,
) -> Result<Result<Response, Denial>, Error> {
    match removal::finish(site, &names).await? {
        Ok(()) => enact(site, DirectoryCommand::Add(names, profile, role)).await,
        Err(denial) => Ok(Err(denial)),
    }
}

/// The next page of addresses of one kind, less those that the asker may not see.
pub(crate) fn list(
    site: &Site,
    kind: Kind,
    after: Option<Name>,
    may_see: impl Fn(&Name, &Peer) -> bool,
) -> Result<Response, Error> {
    let page = site.directory().read(|state| state.records(kind, after.as_ref(), PAGE))?;
    let next = page.get(PAGE - 1).map(|(name, _)| name.clone());
    let seen = page.into_iter().filter(|(name, record)| may_see(name, record));
    Ok(Response::Outboxes(seen.map(|(name, _)| name).collect(), next))
}
