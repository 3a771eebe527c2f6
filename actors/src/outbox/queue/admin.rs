//! The directory's part: adding, changing, listing and removing queues.

use std::sync::Arc;

use waypost_storage::{Error, state::DirectoryCommand};
use waypost_transport::{
    Kind, Name,
    call::{Denial, Response},
    queue::QueueChange,
};

use super::may_see;
use crate::{directory, line::Line, removal, site::Site};

/// The next page of the queues that `line` may see.
pub(crate) fn list(site: &Site, line: &Line, after: Option<Name>) -> Result<Response, Error> {
    let rights = line.rights();
    directory::list(site, Kind::Queue, after, |name, record| may_see(&rights, name, record))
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
    directory::enact(site, DirectoryCommand::Queue { name, edit, creates }).await
}
