//! Removes an address: first its record, then its outbox, on whichever node has that.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::timeout;
use waypost_storage::{
    Error,
    state::{AccessCommand, Applied, Command, DirectoryCommand, OutboxCommand},
    store::GroupId,
};
use waypost_transport::{Name, access::Epoch, call::Denial};

use crate::{
    directory,
    errand::{Errand, Unavailable},
    site::Site,
};

/// For the outbox's node to hear of the removal, and for its actor to finish what it has begun.
const QUIET_WITHIN: Duration = Duration::from_secs(10);

/// Asked again after an interruption, it does the rest.
pub(crate) async fn remove(site: &Arc<Site>, name: &Name) -> Result<Result<(), Denial>, Error> {
    let command = DirectoryCommand::Access(name.clone(), AccessCommand::Remove);
    if let Applied::Denied(denial) = directory::propose(site, command).await?
        && site.directory().read(|state| state.removal(name))?.is_none()
    {
        return Ok(Err(denial));
    }
    finish(site, std::slice::from_ref(name)).await
}

/// Frees those of `names` whose removal is unfinished.
pub(crate) async fn finish(site: &Arc<Site>, names: &[Name]) -> Result<Result<(), Denial>, Error> {
    for name in names {
        let Some(epoch) = site.directory().read(|state| state.removal(name))? else { continue };
        if site.ask_leader(GroupId::of(name), Errand::Wipe(name.clone(), epoch), Bytes::new()).await.is_err()
        {
            return Ok(Err(Denial::Removing(name.clone())));
        }
        site.ask_all(Errand::Forget(name.clone())).await;
        directory::propose(site, DirectoryCommand::Removed(name.clone(), epoch)).await?;
    }
    Ok(Ok(()))
}

/// Finishes the removals that a crash cut short, so that their messages do not stay on the disk.
pub(crate) async fn resume(site: Arc<Site>) -> Result<(), Error> {
    for name in site.directory().read(|state| state.removals())? {
        site.await_leader(GroupId::of(&name)).await;
        // Whoever next adds or removes the name tries again.
        finish(&site, &[name]).await.ok();
    }
    Ok(())
}

/// Runs on the outbox's node. Its actor must have gone first, or a batch on its way would outlive the wipe.
pub(crate) async fn wipe(site: &Arc<Site>, name: Name, epoch: Epoch) -> Result<(), Unavailable> {
    let quiet = async {
        let mut revisions = site.grounds.gate.revisions();
        while site.directory().read(|state| state.last_epoch())? < epoch {
            revisions.changed().await.map_err(|_| Unavailable)?;
        }
        // If the name has a new owner, this removal was finished meanwhile.
        if site.peer(&name)?.is_none()
            && let Some(outbox) = site.router.outbox(&name)
        {
            site.revise();
            outbox.wake();
            outbox.cell().wait(None).await.ok();
        }
        Ok::<_, Unavailable>(())
    };
    timeout(QUIET_WITHIN, quiet).await.map_err(|_| Unavailable)??;
    site.shard_of(&name).apply(Command::Outbox(name, OutboxCommand::Wipe(epoch))).await?;
    site.relieve();
    Ok(())
}
