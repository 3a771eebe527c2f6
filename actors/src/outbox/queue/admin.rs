//! The directory's part: adding, changing, listing and removing queues.

use std::sync::Arc;

use waypost_storage::{
    Error,
    state::{Applied, DirectoryCommand},
};
use waypost_transport::{
    Kind, Name,
    call::{Denial, PAGE, Response},
    queue::QueueChange,
};

use super::may_see;
use crate::{directory, line::Line, removal, site::Site};

/// The next page of the queues that `line` may see.
pub(crate) fn list(site: &Site, line: &Line, after: Option<Name>) -> Result<Response, Error> {
    let page = site.directory().read(|state| state.records(Kind::Queue, after.as_ref(), PAGE))?;
    let (next, rights) = (page.get(PAGE - 1).map(|(name, _)| name.clone()), line.rights());
    let seen = page.into_iter().filter(|(name, record)| may_see(&rights, name, record));
    Ok(Response::Outboxes(seen.map(|(name, _)| name).collect(), next))
}

pub(crate) async fn change(
    site: &Arc<Site>,
    name: Name,
    change: QueueChange,
) -> Result<Result<Response, Denial>, Error> {
    let (edit, creates) = match change {
        _ if name.kind() != Kind::Queue => return Ok(Err(Denial::NotAQueue(name))),
        QueueChange::Remove => return Ok(removal::remove(site, &name).await?.map(|()| Response::Done)),
        QueueChange::Add(edit) => (edit, true),
        QueueChange::Edit(edit) => (edit, false),
    };
    if let Err(invalid) = edit.check() {
        return Ok(Err(Denial::InvalidTerm(invalid)));
    }
    if creates && let Err(denial) = removal::finish(site, std::slice::from_ref(&name)).await? {
        return Ok(Err(denial));
    }
    let applied = directory::propose(site, DirectoryCommand::Queue { name, edit, creates }).await?;
    Ok(if let Applied::Denied(denial) = applied { Err(denial) } else { Ok(Response::Done) })
}
