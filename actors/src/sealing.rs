//! The relay's part in sealed messages: it keeps key packages and reports, and reads neither.

use std::sync::Arc;

use tokio::time::Instant;
use waypost_storage::{
    Error,
    state::{Applied, DirectoryCommand, KeyCommand},
};
use waypost_transport::{
    Kind, Name,
    bucket::Rate,
    call::{Denial, Response},
    sealing::{KeyRequest, Reply},
};

use crate::{directory::propose, line::Line, site::Site};

pub(crate) async fn answer(
    site: &Arc<Site>,
    line: &Line,
    request: KeyRequest,
) -> Result<Result<Response, Denial>, Error> {
    if let KeyRequest::Look(name) | KeyRequest::Claim(name) = &request {
        match site.peer(name)? {
            None => return Ok(Err(Denial::UnknownPeer(name.clone()))),
            Some((peer, _)) if *name == line.name || line.rights().may_send_to(name, &peer) => {}
            Some(_) => return Ok(Err(Denial::Forbidden)),
        }
    }
    // Every node keeps the directory, so no peer may write to it as fast as it likes.
    let may_write = || line.allowance.key_changes.lock().take(Instant::now(), Rate::STATUS, 1) == 1;
    let change =
        async |name: &Name, command| propose(site, DirectoryCommand::Keys(name.clone(), command)).await;
    let listing = |name| site.directory().read(|state| state.listing(name));
    let applied = match request {
        KeyRequest::Look(ref name) => return Ok(Ok(Response::Sealing(Reply::Listing(listing(name)?)))),
        KeyRequest::Claim(ref name) => {
            let package = if listing(name)?.is_some_and(|listing| listing.left > 0)
                && may_write()
                && let Applied::Claimed(Some(package)) = change(name, KeyCommand::Claim).await?
            {
                Some(package)
            } else {
                site.directory().read(|state| state.last_resort(name))?
            };
            return Ok(Ok(Response::Sealing(Reply::Bytes(package))));
        }
        KeyRequest::Publish(_, stock) if !stock.is_within_limits() => {
            return Ok(Err(Denial::SealingTooLarge));
        }
        KeyRequest::Publish(ref name, stock) if *name != line.name => {
            if !line.rights().is_operator() || name.kind() != Kind::Peer || listing(name)?.is_some() {
                return Ok(Err(Denial::Forbidden));
            }
            change(name, KeyCommand::Publish(stock)).await?
        }
        _ if !may_write() => return Ok(Err(Denial::KeysChangedTooOften)),
        KeyRequest::Publish(_, stock) => change(&line.name, KeyCommand::Publish(stock)).await?,
        KeyRequest::Require(required) => change(&line.name, KeyCommand::Require(required)).await?,
    };
    Ok(applied.granted().map(|()| Response::Done))
}
