//! The directory's answers about which channels there are. All else is asked of a channel's outbox.

use std::sync::Arc;

use waypost_storage::Error;
use waypost_transport::{
    Kind,
    call::{Denial, Response},
    channel::RegistryRequest,
    peer::{Profile, Role},
};

use crate::{directory, line::Line, removal, site::Site};

pub(crate) async fn answer(
    site: &Arc<Site>,
    line: &Line,
    request: RegistryRequest,
) -> Result<Result<Response, Denial>, Error> {
    let rights = line.rights();
    Ok(match request {
        RegistryRequest::List(after) => Ok(directory::list(site, Kind::Channel, after, |name, _| {
            rights.may_read(name) || rights.may_inspect()
        })?),
        _ if !rights.is_operator() => Err(Denial::Forbidden),
        RegistryRequest::Add(name) | RegistryRequest::Remove(name) if name.kind() != Kind::Channel => {
            Err(Denial::NotAChannel(name))
        }
        RegistryRequest::Add(name) => {
            directory::add(site, vec![name], Profile::Service, Role::Member).await?
        }
        RegistryRequest::Remove(name) => removal::remove(site, &name).await?.map(|()| Response::Done),
    })
}
