//! `waypost sealed`, and the keys that other commands seal and open with.

mod list;
pub(crate) mod send;

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::json;
use waypost_client::{
    Client, Name,
    sealed::{Identity, Mended, Sealed, SealedError, SealedOptions, SealedReceiver},
};

use crate::{context::Context, exit::Exit, terminal};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the pinned peers and the groups with them; needs no relay
    Ls,
    /// Print your fingerprint, having published your keys; or a peer's
    Fingerprint {
        /// The peer: the one that is pinned, else the one that the relay has
        #[arg(value_parser = Name::peer)]
        name: Option<Name>,
    },
    /// Accept a peer's changed identity, or pin one before first use
    Trust {
        /// The peer
        #[arg(value_parser = Name::peer)]
        name: Name,
        /// What `sealed fingerprint` prints on its side [default: the one that was last offered]
        fingerprint: Option<Identity>,
    },
    /// Refuse plain messages from now on
    Require {
        /// Take them again
        #[arg(long)]
        off: bool,
    },
    /// Seal again what recipients could not open, and erase what they have confirmed
    Sync,
}

/// Each peer that a home acts as has keys of its own.
fn owner(context: &Context) -> Result<(Name, SealedOptions)> {
    let own = context.credentials()?.name;
    let owner = context.acting_as.clone().unwrap_or(own.clone());
    let options = SealedOptions { guest: owner != own, ..SealedOptions::default() };
    Ok((owner, options))
}

pub(crate) async fn open(context: &Context) -> Result<Sealed> {
    let (owner, options) = owner(context)?;
    Ok(Sealed::open(context.home()?, &owner, options).await?)
}

/// What a receiver opens with. `None` if the keys are elsewhere, or this home can have none.
pub(crate) async fn for_receiving(context: &Context, client: &Client) -> Result<Option<Sealed>> {
    let (owner, SealedOptions { guest, .. }) = owner(context)?;
    let existed = Sealed::exists(context.home()?, &owner);
    if guest && !existed {
        return Ok(None);
    }
    let sealed = match open(context).await {
        // A home that is read-only still receives plain messages.
        Err(error) if !existed => {
            tracing::debug!("cannot make keys: {error:#}");
            return Ok(None);
        }
        sealed => sealed?,
    };
    if guest && Sealed::published(client, &owner).await? != Some(sealed.identity()) {
        return Ok(None);
    }
    Ok(Some(sealed))
}

/// Has `receiver` open sealed messages, and returns the keys, if the home has them. Only the outbox's holder
/// may, since this publishes the home's identity.
pub(crate) async fn unseal(
    receiver: &mut SealedReceiver,
    context: &Context,
    client: &Client,
    acknowledge: bool,
) -> Result<Option<Sealed>> {
    let keys = for_receiving(context, client).await?;
    if let Some(keys) = &keys {
        receiver.open_with(keys.opener(client, acknowledge).await?);
    }
    Ok(keys)
}

/// Gives a new home its keys, so that it can be sent sealed messages before it has ever run. The home is
/// good without them.
pub(crate) async fn furnish(home: &Path, name: &Name, client: impl Future<Output = Result<Client>>) {
    let published = async {
        let sealed = Sealed::open(home, name, SealedOptions::default()).await?;
        anyhow::Ok(sealed.publish(&client.await?).await?)
    };
    if let Err(error) = published.await {
        terminal::note(format_args!("{name} gets sealed messages only after its first `recv`: {error:#}"));
    }
}

pub(crate) fn exit_of(error: &SealedError) -> Exit {
    use SealedError::{
        BadPackage, Busy, Distrusted, HeldElsewhere, IdentityChanged, Lost, NoKeys, NotResent,
    };
    match error {
        SealedError::Client(error) => Exit::of(&error.clone().into()),
        NoKeys(_) | IdentityChanged { .. } | Distrusted(_) | HeldElsewhere(_) | BadPackage(..) => {
            Exit::Refused
        }
        Busy(_) | NotResent(..) => Exit::Unreachable,
        Lost(..) => Exit::Unacknowledged,
        _ => Exit::Error,
    }
}

pub(crate) async fn run(command: Command, context: &Context) -> Result<()> {
    let sealed = open(context).await?;
    let show = async |name: &Name, identity: Identity, text: String| {
        context.report(json!({ "name": name, "fingerprint": identity.to_string() }), text).await
    };
    match command {
        Command::Ls => list::contacts(&sealed.contacts().await?, context.json).await,
        Command::Fingerprint { name: Some(name) } if name != *sealed.owner() => {
            let contact = sealed.contacts().await?.into_iter().find(|contact| contact.name == name);
            let identity = match contact.and_then(|contact| contact.pinned) {
                Some(pinned) => pinned,
                None => {
                    let published =
                        context.with_client(async |client| Ok(Sealed::published(client, &name).await?));
                    published.await?.ok_or_else(|| SealedError::NoKeys(name.clone()))?
                }
            };
            show(&name, identity, identity.to_string()).await
        }
        Command::Fingerprint { .. } => {
            match context.with_client(async |client| Ok(sealed.publish(client).await?)).await {
                // It can be compared all the same.
                Err(error) if Exit::of(&error) == Exit::Unreachable => {
                    terminal::note(format_args!("the keys may not be published: {error:#}"));
                }
                published => published?,
            }
            show(sealed.owner(), sealed.identity(), sealed.identity().to_string()).await
        }
        Command::Trust { name, fingerprint } => {
            let trust = context.with_client(async |client| {
                let pinned = sealed.trust(client, &name, fingerprint).await?;
                if sealed
                    .contacts()
                    .await?
                    .iter()
                    .any(|contact| contact.name == name && contact.unconfirmed > 0)
                    && let Err(error) = sealed.mend(client, &name).await
                {
                    terminal::note(format_args!("earlier messages to {name} were not looked into: {error}"));
                }
                Ok(pinned)
            });
            let pinned = trust.await?;
            show(&name, pinned, format!("{name} is pinned to {pinned}")).await
        }
        Command::Require { off } => {
            context.with_client(async |client| Ok(sealed.require(client, !off).await?)).await?;
            let text = if off { "plain messages are taken" } else { "plain messages are refused" };
            context.report(json!({ "required": !off }), text).await
        }
        Command::Sync => context.with_client(async |client| sync(&sealed, client, context).await).await,
    }
}

async fn sync(sealed: &Sealed, client: &Client, context: &Context) -> Result<()> {
    sealed.publish(client).await?;
    let (mut resealed, mut lost, mut failures) = (0, 0, 0);
    for contact in sealed.contacts().await?.into_iter().filter(|contact| contact.sealed > 0) {
        match sealed.mend(client, &contact.name).await {
            Ok(Mended { resealed: again, lost: gone }) => (resealed, lost) = (resealed + again, lost + gone),
            Err(error) if exit_of(&error) == Exit::Refused => {
                terminal::note(error);
                failures += 1;
            }
            Err(error) => bail!(error),
        }
    }
    context
        .report(json!({ "resealed": resealed, "lost": lost }), format!("resealed {resealed}, lost {lost}"))
        .await?;
    match (lost, failures) {
        (0, 0) => Ok(()),
        (0, _) => Err(Exit::Refused.because("sealed traffic to some peers is stopped")),
        _ => Err(Exit::Unacknowledged.because("some messages were stored, and will never be opened")),
    }
}
