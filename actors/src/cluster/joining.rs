//! A new node trades its invite for a seat and the authority's key.

use std::{sync::Arc, time::Duration};

use quinn::Endpoint;
use tokio::time::{Instant, sleep, timeout_at};
use waypost_storage::state::{Applied, Command, RollChange};
use waypost_transport::{
    Timestamp,
    call::Denial,
    cluster::{Joined, Member},
    ending::{Ending, Hangup},
    frame::Hello,
    invite::Invite,
    secret::Secret,
    tls,
};

use super::{neighbour::dial, requests::check_quorums};
use crate::{StartError, directory, site::Site};

/// Long enough for the cluster to be started at the same time.
const PATIENCE: Duration = Duration::from_secs(30);

/// The new node's side.
pub(crate) async fn join(endpoint: &Endpoint, invite: &Invite, own: Member) -> Result<Joined, StartError> {
    let tls = Arc::new(tls::newcomer(invite.authority).map_err(|error| StartError::Join(error.to_string()))?);
    let (hello, deadline) = (Hello::Join(invite.secret.clone(), own), Instant::now() + PATIENCE);
    let mut failure = format!("no node answered at {} within {PATIENCE:?}", invite.relays.join(", "));
    while Instant::now() < deadline {
        let attempt = async {
            let mut link = dial(endpoint, &tls, &invite.relays, Duration::from_secs(1), &hello).await?;
            let joined = link.control.inlet.next().await?.head;
            Ending::Done.close(&link.connection, "it has joined");
            Ok::<_, Hangup>(joined)
        };
        match timeout_at(deadline.min(Instant::now() + PATIENCE / 6), attempt).await {
            Ok(Ok(joined)) => return Ok(joined),
            Ok(Err(Hangup::Lost(error))) if Ending::Denied.caused(&error) => {
                return Err(StartError::Join(Hangup::Lost(error).to_string()));
            }
            Ok(Err(hangup)) => failure = hangup.to_string(),
            Err(_) => {}
        }
        sleep(Duration::from_millis(200)).await;
    }
    Err(StartError::Join(failure))
}

/// The side of the node that is asked.
pub(crate) async fn admit(site: &Arc<Site>, secret: Secret, member: Member) -> Result<Joined, Hangup> {
    let (cluster, secret, at) = (&site.cluster, secret.fingerprint(), Timestamp::now());
    let roll = site.directory().read(|state| state.roll()).map_err(Hangup::restart)?;
    // Anyone can ask, so only a good invite may cost a write.
    if !roll.admits(secret, member.id, at) {
        return Err(match site.is_current() {
            true => Hangup::denied(
                "the invite is not a node's, has expired or was used: run `waypost cluster invite` for a new one",
            ),
            false => Hangup::restart("the cluster has no quorum"),
        });
    }
    let change = RollChange::Join(secret, member.clone(), at);
    let displaced = roll.seat_for(&member).map(|place| roll.seats[place].member.clone());
    if let Some(displaced) = displaced.filter(|displaced| displaced.id != member.id) {
        // One that was just stopped passes for up a moment longer, so this is no final refusal.
        if cluster.is_up(&cluster.picture(), displaced.id) {
            return Err(Hangup::restart(format!(
                "the node {} is up, and has that name or address",
                displaced.name
            )));
        }
        check_quorums(site, roll, &change, Some(member.id)).map_err(Hangup::restart)?;
    }
    match directory::commit(site, Command::Roll(change)).await.map_err(Hangup::restart)? {
        Applied::Denied(Denial::Unavailable) => return Err(Hangup::restart("the cluster has no quorum")),
        Applied::Denied(_) => return Err(Hangup::denied("another node has just used the invite")),
        _ => tracing::info!(node = %member.name, "a node has joined"),
    }
    let others = cluster.others().into_iter().filter(|other| other.name != member.name);
    let authority = &site.grounds.authority;
    Ok(Joined {
        authority: authority.certificate.clone(),
        key: authority.key(),
        members: others.chain([cluster.own.clone()]).collect(),
    })
}
