//! Sealing and opening for an agent on stdio, the only kind of session that runs beside its peer's keys.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;
use waypost_client::{
    Client, Error, Kind, Name, Outcome,
    sealed::{Note, Opener, Sealed, SealedError},
};

/// How `waypost mcp` treats sealed messages. By default it has no keys, and leaves them in the outbox.
#[derive(Debug, Clone, Default)]
pub struct Sealing {
    /// The peer's keys.
    pub keys: Option<Sealed>,
    /// Whether to seal every message, whatever the model asks for.
    pub always: bool,
}

pub(crate) struct Sealer {
    pub(crate) sealing: Sealing,
    /// Outlives each hold, since it owes senders their reports.
    opener: OnceCell<Opener>,
    /// For each recipient, the wait for the latest message, which seals again what could not be opened.
    following: Mutex<HashMap<Name, AbortOnDropHandle<()>>>,
}

/// A failure of the keys ends a hold as one of the client does.
pub(crate) fn client_error(error: SealedError) -> Error {
    match error {
        SealedError::Client(error) => error,
        other => Error::Home(other.to_string()),
    }
}

impl Sealer {
    pub(crate) fn new(sealing: Sealing) -> Self {
        Self { sealing, opener: OnceCell::new(), following: Mutex::default() }
    }

    pub(crate) async fn opener(&self, client: &Client) -> Result<Option<Opener>, Error> {
        let Some(keys) = &self.sealing.keys else { return Ok(None) };
        let opener = self.opener.get_or_try_init(|| keys.opener(client, true)).await;
        opener.map(|opener| Some(opener.clone())).map_err(client_error)
    }

    /// The error is for the model, and means that nothing was sent.
    pub(crate) async fn send(&self, client: &Client, to: &Name, note: Note) -> Result<Outcome, String> {
        let keys = self.sealing.keys.as_ref().ok_or("this server has no keys to seal with")?;
        if to.kind() != Kind::Peer {
            return Err(format!("only messages to a peer can be sealed, and {to} is none"));
        }
        let mut sent = keys.send(client, to, vec![note]).await;
        match sent.fault {
            None | Some(SealedError::Client(_) | SealedError::NotResent(..)) => {}
            // A model with a shell would run the command that the full text names.
            Some(changed @ SealedError::IdentityChanged { .. }) => {
                tracing::warn!("{changed}");
                return Err(format!("the identity of {to} has changed, and only your user can accept that"));
            }
            Some(fault) => return Err(fault.to_string()),
        }
        let outcome = sent.outcomes.remove(0);
        if let Outcome::Stored(id) = &outcome {
            let (keys, client, id) = (keys.clone(), client.clone(), id.clone());
            let follow = tokio::spawn(async move {
                // A loss is logged where it is found, and the next send meets any other failure.
                keys.receipt(&client, &id.to, (id.seq..id.seq + 1).into()).await.ok();
            });
            self.following.lock().insert(to.clone(), AbortOnDropHandle::new(follow));
        }
        Ok(outcome)
    }

    /// The next receiver makes up for a failure.
    pub(crate) async fn close(&self) {
        if let Some(opener) = self.opener.get() {
            opener.clone().close().await.ok();
        }
    }
}
