//! The directory actor: peers, invites, pauses, rates and presence.

mod peers;
mod requests;

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use requests::answer;
pub(crate) use requests::{add, enact, list};
use tokio::{sync::oneshot, time::Instant};
use waypost_storage::{
    Error,
    state::{Applied, Command, DirectoryCommand},
    store::GroupId,
};
use waypost_transport::{
    Name, Timestamp,
    access::Epoch,
    budget::Permit,
    call::{CallId, Denial, DirectoryRequest},
    cluster::ClusterRequest,
    codec,
    ending::Ending,
    frame::RelayFrame,
    secret::Fingerprint,
};

use crate::{
    access,
    errand::{Errand, Finding},
    line::{Caller, Line},
    mailbox::{Behavior, Fault, Next},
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
