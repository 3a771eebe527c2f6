//! What an operator does to the directory, as events and `why` tell of it.

use waypost_storage::{
    Error,
    state::{DirectoryCommand, Pause},
};
use waypost_transport::{
    Name, Timestamp,
    access::AccessRequest,
    call::DirectoryRequest,
    inspect::EventKind,
    peer::{Flow, PeerEdit},
};

use crate::{directory, site::Site};

pub(crate) enum Deed {
    /// Of a peer, or of the relay.
    Flow(Option<Name>, Flow),
    /// To what, and a verb.
    Change(String, &'static str),
}

impl Deed {
    pub(crate) fn of(request: &DirectoryRequest) -> Option<Self> {
        use DirectoryRequest as Request;
        let (subject, verb) = match request {
            Request::SetFlow(flow) => return Some(Self::Flow(None, *flow)),
            Request::Edit(name, PeerEdit { flow: Some(flow), .. }) => {
                return Some(Self::Flow(Some(name.clone()), *flow));
            }
            Request::Edit(name, _) => (name.to_string(), "edited"),
            Request::Add(names, ..) => (super::why::some_of(names.iter()), "added"),
            Request::Invite(name) => (name.to_string(), "invited"),
            Request::Kick(name) => (name.to_string(), "kicked"),
            Request::SetThrottle(profile, _) => (format!("profile {profile}"), "rate set"),
            Request::Access(name, AccessRequest::Rule(_)) => (name.to_string(), "grants changed"),
            Request::Access(name, AccessRequest::Token) => (name.to_string(), "token made"),
            Request::Access(name, AccessRequest::Revoke) => (name.to_string(), "revoked"),
            Request::Access(name, AccessRequest::Remove) => (name.to_string(), "removed"),
            _ => return None,
        };
        Some(Self::Change(subject, verb))
    }

    /// Once it has been done.
    pub(crate) async fn record(self, site: &std::sync::Arc<Site>, by: &Name) -> Result<(), Error> {
        match self {
            Self::Change(subject, verb) => {
                site.observer().note(EventKind::Changed, subject, format_args!("{verb} by {by}"))
            }
            Self::Flow(peer, flow) => {
                let kind = if flow == Flow::Open { EventKind::Resumed } else { EventKind::Paused };
                site.observer().note(
                    kind,
                    peer.as_ref().map_or("the relay", Name::as_str),
                    format_args!("by {by}"),
                );
                let pause = (flow != Flow::Open).then(|| Pause { by: by.clone(), at: Timestamp::now() });
                directory::propose(site, DirectoryCommand::SignPause(peer, pause)).await?;
            }
        }
        Ok(())
    }
}
