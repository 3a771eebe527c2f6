//! The directory's answers about grants, tokens and revocation.

use std::sync::Arc;

use waypost_storage::{
    Error,
    state::{AccessCommand, Applied, DirectoryCommand, Peer},
};
use waypost_transport::{
    Kind, Name,
    access::{AccessRequest, Epoch},
    call::{Denial, Response},
    ending::Hangup,
    secret::Secret,
    token::Token,
};

use crate::{directory, line::Line, removal, site::Site};

pub(crate) async fn answer(
    site: &Arc<Site>,
    line: &Line,
    name: Name,
    request: AccessRequest,
) -> Result<Result<Response, Denial>, Error> {
    let rights = line.rights();
    let rules = || -> Result<_, Error> {
        let found = site.peer(&name)?.map(|(peer, _)| Response::Rules(peer.rules));
        Ok(found.ok_or_else(|| Denial::UnknownPeer(name.clone())))
    };
    let change = async |command| {
        directory::propose(site, DirectoryCommand::Access(name.clone(), command)).await.map(Applied::granted)
    };
    let (outcome, response, deed) = match request {
        AccessRequest::Rules if rights.may_inspect() || name == line.name => return rules(),
        AccessRequest::Rules => return Ok(Err(Denial::Forbidden)),
        _ if !rights.is_operator() => return Ok(Err(Denial::Forbidden)),
        _ if name == Name::admin() => return Ok(Err(Denial::Administrator)),
        _ if name.kind() != Kind::Peer => return Ok(Err(Denial::NotAPeer(name))),
        AccessRequest::Rule(rule) => {
            let deed = format!(
                "{} {} {}",
                if rule.allows { "granted" } else { "ungranted" },
                rule.grant.action,
                rule.grant.addresses
            );
            (change(AccessCommand::Rule(rule)).await?, rules()?, deed)
        }
        AccessRequest::Token => {
            let token = Token { name: name.clone(), secret: Secret::random() };
            let outcome = change(AccessCommand::Token(token.secret.fingerprint())).await?;
            (outcome, Ok(Response::Token(token)), "issued a token".into())
        }
        // The answer would be cut off with the session.
        _ if name == line.name => return Ok(Err(Denial::Oneself)),
        AccessRequest::Revoke => (change(AccessCommand::Revoke).await?, Ok(Response::Done), "revoked".into()),
        AccessRequest::Remove => (removal::remove(site, &name).await?, Ok(Response::Done), "removed".into()),
    };
    Ok(outcome.inspect(|()| tracing::info!(operator = %line.name, peer = %name, "{deed}")).and(response))
}

/// Turns away a certificate that was issued under an epoch other than its peer's present one.
/// `known` is the directory's last epoch before `peer` was read: a node that lags must not deny for good.
pub(crate) fn check_epoch(
    name: &Name,
    peer: Option<&Peer>,
    epoch: Epoch,
    known: Epoch,
) -> Result<(), Hangup> {
    match peer {
        Some(peer) if peer.epoch == epoch => Ok(()),
        _ if known >= epoch => Err(Hangup::denied(void(name))),
        _ => Err(Hangup::restart("this certificate is newer than the node's directory")),
    }
}

pub(crate) fn void(name: &Name) -> String {
    format!("{name} was revoked or removed: ask an operator for a new invite, and log in with a new home")
}
