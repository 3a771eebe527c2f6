//! Operators' requests about the cluster.

use std::sync::Arc;

use waypost_storage::{
    Error,
    state::{Command, Roll, RollChange},
    store::GroupId,
};
use waypost_transport::{
    Name, Timestamp,
    call::{Denial, Response},
    cluster::{ClusterRequest, Duty, NodeId},
    invite::Invite,
    secret::Secret,
};

use super::{placement::Placement, status::margin};
use crate::{directory, line::Line, site::Site};

pub(crate) async fn answer(
    site: &Arc<Site>,
    line: &Line,
    request: ClusterRequest,
) -> Result<Result<Response, Denial>, Error> {
    let (change, response) = match request {
        ClusterRequest::Status if line.rights().may_inspect() => {
            return Ok(Ok(Response::Cluster(site.cluster_status()?)));
        }
        ClusterRequest::Leader(outbox) if line.rights().may_inspect() => {
            return Ok(Ok(Response::Leader(site.leader_name(GroupId::of(&outbox)))));
        }
        _ if !line.rights().is_operator() => return Ok(Err(Denial::Forbidden)),
        ClusterRequest::Status | ClusterRequest::Leader(_) => return Ok(Err(Denial::Forbidden)),
        ClusterRequest::Invite if line.name != Name::admin() => return Ok(Err(Denial::NotAdministrator)),
        ClusterRequest::Invite => {
            let (secret, authority) = (Secret::random(), site.grounds.authority.fingerprint());
            let change = RollChange::Invite(secret.fingerprint(), Timestamp::now());
            (change, Response::Invite(Invite { relays: site.cluster.addresses(), authority, secret }))
        }
        ClusterRequest::Assign(name, duty) => {
            // An election under way is no reason to refuse.
            let led = site.until(|| site.is_current() && site.cluster.picture().serves_all());
            tokio::time::timeout(4 * site.cluster.timeout, led).await.ok();
            let roll = site.directory().read(|state| state.roll())?;
            let Some(id) = roll.named(&name).map(|seat| seat.member.id) else {
                return Ok(Err(Denial::UnknownNode(name)));
            };
            let change = RollChange::Assign(id, duty);
            if let Err(denial) = check_quorums(site, roll, &change, None)
                && duty != Duty::Serving
            {
                return Ok(Err(denial));
            }
            tracing::info!(operator = %line.name, node = %name, %duty, "changed a node's duty");
            (change, Response::Done)
        }
    };
    Ok(directory::commit(site, Command::Roll(change)).await?.granted().map(|()| response))
}

/// Whether every group has a majority up now, and would have where `change` puts it. A `newcomer`
/// counts as up.
pub(super) fn check_quorums(
    site: &Site,
    mut roll: Roll,
    change: &RollChange,
    newcomer: Option<NodeId>,
) -> Result<(), Denial> {
    roll.change(change)?;
    let cluster = &site.cluster;
    let is_up = |node| Some(node) == newcomer || cluster.is_up(&cluster.picture(), node);
    for id in GroupId::all() {
        let voters = Placement::of(id, &roll).voters.into_iter().collect();
        if !site.has_leader(id) {
            return Err(Denial::Quorum(format!("{id} has no leader, and cannot change its voters")));
        }
        if margin(&voters, is_up) < 0 {
            let down =
                roll.seats.iter().filter(|seat| voters.contains(&seat.member.id) && !is_up(seat.member.id));
            let down: Vec<_> = down.map(|seat| seat.member.name.as_str()).collect();
            return Err(Denial::Quorum(format!(
                "{id} would have no majority while {} is down",
                down.join(" and ")
            )));
        }
    }
    Ok(())
}
