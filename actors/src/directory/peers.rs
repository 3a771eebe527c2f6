//! Peers as others see them: the record, with presence and backlog from the nodes that know.

use std::{collections::BTreeMap, sync::Arc};

use waypost_storage::{
    Error,
    state::{Peer, Policy},
    store::GroupId,
};
use waypost_transport::{
    Load, Name, Timestamp,
    peer::{PeerDetails, PeerInfo},
};

use crate::{
    errand::{Errand, Finding},
    line::Line,
    site::Site,
};

/// A peer as `line` may see it, if at all.
pub(super) fn describe(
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

/// Adds what the nodes know of these peers' connections and backlogs.
pub(super) async fn with_presence(site: &Arc<Site>, peers: Vec<PeerInfo>) -> Vec<PeerInfo> {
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
