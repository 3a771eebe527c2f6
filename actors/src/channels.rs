//! The directory's answers about which channels there are. All else is asked of a channel's outbox.

use std::sync::Arc;

use waypost_storage::{
    Error,
    state::{Applied, DirectoryCommand},
};
use waypost_transport::{
    Kind,
    call::{Denial, PAGE, Response},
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
        RegistryRequest::List(after) => {
            let page = site.directory().read(|state| state.records(Kind::Channel, after.as_ref(), PAGE))?;
            let next = page.get(PAGE - 1).map(|(name, _)| name.clone());
            let names = page.into_iter().map(|(name, _)| name);
            Ok(Response::Outboxes(
                names.filter(|name| rights.may_read(name) || rights.may_inspect()).collect(),
                next,
            ))
        }
        _ if !rights.is_operator() => Err(Denial::Forbidden),
        RegistryRequest::Add(name) | RegistryRequest::Remove(name) if name.kind() != Kind::Channel => {
            Err(Denial::NotAChannel(name))
        }
        RegistryRequest::Add(name) => {
            let names = vec![name];
            if let Err(denial) = removal::finish(site, &names).await? {
                return Ok(Err(denial));
            }
            match directory::propose(site, DirectoryCommand::Add(names, Profile::Service, Role::Member))
                .await?
            {
                Applied::Denied(denial) => Err(denial),
                _ => Ok(Response::Done),
            }
        }
        RegistryRequest::Remove(name) => removal::remove(site, &name).await?.map(|()| Response::Done),
    })
}
