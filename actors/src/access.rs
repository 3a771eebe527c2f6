//! The directory's answers about grants, tokens and revocation.

use std::sync::Arc;

use waypost_storage::{
    Error,
    state::{AccessCommand, Applied, DirectoryCommand, Peer},
};
use waypost_transport::{
    Name,
    access::{AccessRequest, Epoch},
    call::{Denial, Response},
    ending::{Ending, Hangup},
    secret::Secret,
    token::Token,
};

use crate::{directory, line::Line, site::Site};

pub(crate) async fn answer(
    site: &Arc<Site>,
    line: &Line,
    name: Name,
    request: AccessRequest,
) -> Result<Result<Response, Denial>, Error> {
    let rights = line.rights();
    let rules = || {
        let found = site.peer(&name)?.map(|(peer, _)| Response::Rules(peer.rules));
        Ok(found.ok_or_else(|| Denial::UnknownPeer(name.clone())))
    };
    let (command, response) = match request {
        AccessRequest::Rules if rights.may_inspect() || name == line.name => return rules(),
        AccessRequest::Rules => return Ok(Err(Denial::Forbidden)),
        _ if !rights.is_operator() => return Ok(Err(Denial::Forbidden)),
        _ if name == Name::admin() => return Ok(Err(Denial::Administrator)),
        AccessRequest::Rule(rule) => (AccessCommand::Rule(rule), None),
        AccessRequest::Token => {
            let token = Token { name: name.clone(), secret: Secret::random() };
            (AccessCommand::Token(token.secret.fingerprint()), Some(Response::Token(token)))
        }
        AccessRequest::Revoke => (AccessCommand::Revoke, Some(Response::Done)),
    };
    let change = match &command {
        AccessCommand::Rule(rule) => format!("changed a grant: {rule}"),
        AccessCommand::Token(_) => "issued a token".into(),
        AccessCommand::Revoke => "revoked all credentials".into(),
    };
    if let Applied::Denied(denial) =
        directory::propose(site, DirectoryCommand::Access(name.clone(), command)).await?
    {
        return Ok(Err(denial));
    }
    tracing::info!(operator = %line.name, peer = %name, "{change}");
    directory::revised(site)?;
    response.map_or_else(rules, |response| Ok(Ok(response)))
}

/// Turns away a certificate that was issued under an epoch other than its peer's present one.
pub(crate) fn check_epoch(site: &Site, name: &Name, peer: Option<&Peer>, epoch: Epoch) -> Result<(), Hangup> {
    if peer.is_some_and(|peer| peer.epoch == epoch) {
        return Ok(());
    }
    // A node that lags has not yet heard of a new peer, or a new epoch.
    let is_old = peer.map_or_else(
        || {
            site.directory()
                .read(|state| Ok(state.last_epoch()? >= epoch && state.peer(name)?.is_none()))
                .unwrap_or(false)
        },
        |peer| peer.epoch > epoch,
    );
    Err(if is_old {
        Hangup::Local(Ending::Denied, void(name))
    } else {
        Hangup::Local(Ending::Restart, "this certificate is newer than the node's directory".into())
    })
}

pub(crate) fn void(name: &Name) -> String {
    format!("{name} was revoked or removed: ask an operator for a new invite, and log in with a new home")
}
