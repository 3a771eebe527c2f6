//! What the user sees of other peers, and decides about them.

use std::collections::BTreeSet;

use waypost_transport::sealing::KeyRequest;

use super::{
    Identity, Sealed, SealedError,
    identity::Pin,
    inbound::Inbound,
    relay,
    route::Route,
    turn::route_file,
    vault::{Vault, blocking},
};
use crate::{Client, Name};

const REQUIRED: &str = "required";

/// A peer with which this home has exchanged sealed messages.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contact {
    /// Its name.
    pub name: Name,
    /// The identity that it is held to. `None` if nothing of it could be opened yet.
    pub pinned: Option<Identity>,
    /// Another identity that was seen under its name, and is not accepted.
    pub offered: Option<Identity>,
    /// The groups that were made for it.
    pub groups_made: u64,
    /// The generation that the next message to it takes, in the present group.
    pub generation: u64,
    /// Seals for it in all groups, each of which took one generation.
    pub sealed: u64,
    /// Those past the last that it is known to have opened.
    pub unconfirmed: u64,
    /// Messages that it could not open, and that were sealed again.
    pub resealed: u64,
    /// Messages that it could not open, and that were given up on.
    pub lost: u64,
    /// Its groups that were joined.
    pub groups_joined: u64,
    /// Its messages that were opened.
    pub opened: u64,
    /// Its messages that could not be.
    pub failed: u64,
}

impl Contact {
    fn load(vault: &Vault, name: Name) -> Result<Self, SealedError> {
        let pin: Option<Pin> = vault.load(&Pin::file(&name))?;
        let route: Route = vault.load_or_forget(&route_file(&name))?;
        let inbound: Inbound = vault.load_or_forget(&Inbound::file(&name))?;
        Ok(Self {
            name,
            pinned: pin.map(|pin| pin.pinned),
            offered: pin.and_then(|pin| pin.offered),
            groups_made: route.groups_made,
            generation: route.group.map_or(0, |group| route.next - group.first),
            sealed: route.next,
            unconfirmed: route.next - route.confirmed,
            resealed: route.resealed,
            lost: route.lost,
            groups_joined: inbound.groups_joined,
            opened: inbound.opened,
            failed: inbound.failed,
        })
    }
}

impl Sealed {
    /// Every peer that this home knows, by name. It needs no relay.
    pub async fn contacts(&self) -> Result<Vec<Contact>, SealedError> {
        let vault = self.vault.clone();
        blocking(move || {
            let peer = |file: &String| file.strip_prefix("peer+")?.split_once('+')?.0.parse().ok();
            let names: BTreeSet<Name> = vault.names()?.iter().filter_map(peer).collect();
            names.into_iter().map(|name| Contact::load(&vault, name)).collect()
        })
        .await
    }

    /// The identity that the relay says `peer` has.
    pub async fn published(client: &Client, peer: &Name) -> Result<Option<Identity>, SealedError> {
        Ok(relay::look_up(client, peer).await?.map(|listing| Identity::of(listing.key)))
    }

    /// Pins `identity` for `peer`. Without one, it pins the identity that has stopped the traffic or, if
    /// there is none, the one that the relay has. Returns what it pinned.
    pub async fn trust(
        &self,
        client: &Client,
        peer: &Name,
        identity: Option<Identity>,
    ) -> Result<Identity, SealedError> {
        // The report below must be signed by the published identity.
        self.publish(client).await?;
        let file = Pin::file(peer);
        let offered = self.locked(move |vault| vault.load::<Pin>(&file));
        let pinned = match identity {
            Some(identity) => identity,
            None => match offered.await?.and_then(|pin| pin.offered) {
                Some(offered) => offered,
                None => {
                    Self::published(client, peer).await?.ok_or_else(|| SealedError::NoKeys(peer.clone()))?
                }
            },
        };
        let file = Pin::file(peer);
        self.locked(move |vault| vault.save(&file, &Pin { pinned, offered: None })).await?;
        // The peer may have been told to stop sending.
        self.report_to(client, peer).await.map(|()| pinned)
    }

    /// Whether this peer refuses plain messages.
    pub async fn is_required(&self) -> Result<bool, SealedError> {
        let vault = self.vault.clone();
        blocking(move || Ok(vault.load(REQUIRED)?.unwrap_or(false))).await
    }

    /// Has the relay refuse plain messages to this peer, or take them again. Since a relay need not be
    /// honest, every [`Opener`](super::Opener) from now on also discards any that come.
    pub async fn require(&self, client: &Client, required: bool) -> Result<(), SealedError> {
        // Whichever half fails, the relay never stores what this home would discard.
        let save = self.locked(move |vault| vault.save(REQUIRED, &required));
        let tell = async { Ok(relay::change_keys(client, KeyRequest::Require(required)).await?) };
        if required {
            self.publish(client).await?;
            tell.await?;
            save.await
        } else {
            save.await?;
            tell.await
        }
    }
}
