//! One sender's turn at a recipient's group: all of its disk work and its cryptography. It blocks.
//!
//! A round writes its messages to a parcel and then replaces the route, which holds the ratchet and lists
//! the parcels. Only that second write counts, and nothing is transmitted before it.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use waypost_transport::{frame::MEMORY_SPAN, sealing::PublicKey};

use super::{
    Identity, SealedError,
    envelope::Envelope,
    identity::Pin,
    mls::{Group, Package, Rejected},
    report::Report,
    route::{Current, Parcel, Route},
    vault::{PeerLock, Vault},
};
use crate::{Key, Name, Seqs, Timestamp};

/// A ciphertext is sent again only while the relay would know it for a duplicate.
const REUSABLE_FOR: Duration = MEMORY_SPAN.saturating_sub(Duration::from_secs(3600));

/// A message, kept until its recipient confirms it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Kept {
    /// The headers and the body.
    pub(super) record: ByteBuf,
    pub(super) key: Option<Key>,
    pub(super) expires: Option<Timestamp>,
    /// Whether this is its second seal, and so its last.
    pub(super) again: bool,
    /// What the relay gets. Empty until it is sealed.
    pub(super) envelope: ByteBuf,
}

pub(super) struct Turn {
    vault: Arc<Vault>,
    pub(super) to: Name,
    recipient: Identity,
    pub(super) route: Route,
    /// How many messages had been given up on when the route was last written.
    pub(super) lost: u64,
    _lock: PeerLock,
}

pub(super) fn route_file(to: &Name) -> String {
    Vault::outbound(to) + "route"
}

impl Turn {
    /// `key` and `report` are what the relay says of the recipient.
    pub(super) fn begin(
        vault: Arc<Vault>,
        lock: PeerLock,
        to: Name,
        key: PublicKey,
        report: Option<Vec<u8>>,
    ) -> Result<Self, SealedError> {
        let (own, recipient) = (vault.signer.identity().stream(), Identity::of(key));
        // The usual case waits for no receiver in this home.
        if vault.load::<Pin>(&Pin::file(&to))?.is_none_or(|pin| pin.pinned != recipient) {
            let _lock = vault.lock()?;
            Pin::hold_to(&vault, &to, recipient)?;
        }
        let report = report.and_then(|report| Report::verify(&report, key, &to, &vault.signer.name));
        let report = report.unwrap_or_default();
        if report.distrusted == Some(own) {
            return Err(SealedError::Distrusted(to));
        }
        let mut route: Route = vault.load_or_forget(&route_file(&to))?;
        let lost = route.lost;
        route.hear(own, recipient, report);
        Ok(Self { vault, to, recipient, route, lost, _lock: lock })
    }

    fn parcel_file(&self, first: u64) -> String {
        format!("{}{first}", Vault::outbound(&self.to))
    }

    fn read(&self, parcel: &Parcel) -> Result<impl Iterator<Item = (u64, Kept)> + use<>, SealedError> {
        let kept: Vec<Kept> = self.vault.load_or_forget(&self.parcel_file(parcel.numbers.start))?;
        Ok(parcel.numbers.clone().zip(kept))
    }

    /// Gives leading messages the ciphertexts that the last round made for the same keys and contents, and
    /// tells how many. So a caller who tries again and again takes no more generations.
    pub(super) fn reuse(&mut self, messages: &mut [Kept]) -> Result<usize, SealedError> {
        let is_recent = |parcel: &&Parcel| Timestamp::now().since(parcel.sealed_at) < REUSABLE_FOR;
        let last = self.route.parcels.back().filter(is_recent);
        let (Some(parcel), Some(Kept { key: Some(_), .. })) = (last, messages.first()) else { return Ok(0) };
        let from = self.route.reusable_from.max(self.route.confirmed);
        let is_same = |a: &Kept, b: &Kept| a.key.is_some() && a.key == b.key && a.record == b.record;
        let mut stored = self.read(parcel)?.filter(|(number, _)| *number >= from);
        let Some((first, kept)) = stored.find(|(_, kept)| is_same(kept, &messages[0])) else { return Ok(0) };
        let mut count = 0;
        for (message, kept) in messages.iter_mut().zip([kept].into_iter().chain(stored.map(|(_, kept)| kept)))
        {
            if !is_same(message, &kept) {
                break;
            }
            (message.envelope, count) = (kept.envelope, count + 1);
        }
        // This also syncs a route that a process left unsynced when it was killed.
        self.route.reusable_from = first;
        self.commit().map(|()| count)
    }

    /// Starts a new group. It is committed with its first messages.
    pub(super) fn renew(&mut self, package: &[u8]) -> Result<(), SealedError> {
        let bad = |Rejected(why)| SealedError::BadPackage(self.to.clone(), why);
        let (package, recipient) = Package::check(&self.to, package).map_err(bad)?;
        if recipient != self.recipient {
            return Err(bad("it is not signed by the pinned identity".into()));
        }
        let (group, welcome) = Group::create(&self.vault.signer, package).map_err(bad)?;
        let route = &mut self.route;
        route.group = Some(Current {
            first: route.next,
            maker: self.vault.signer.identity().stream(),
            recipient,
            welcome: welcome.into(),
            ratchet: group.snapshot(),
        });
        route.groups_made += 1;
        if std::mem::take(&mut route.asked) {
            route.obliged_at = Timestamp::now();
        }
        Ok(())
    }

    /// Seals messages in the present group, which has room, and commits them with its ratchet.
    pub(super) fn seal(&mut self, messages: &mut [Kept]) -> Result<(), SealedError> {
        let (signer, first) = (&self.vault.signer, self.route.next);
        let current = self.route.group.as_mut().expect("a group with room");
        let (mut group, stream) = (Group::restore(&current.ratchet)?, signer.identity().stream());
        let welcome: &[u8] = if self.route.confirmed > current.first { &[] } else { &current.welcome };
        let mut bytes = 0;
        for (number, message) in (first..).zip(&mut *messages) {
            let ciphertext = &group.seal(signer, &Envelope::plaintext(number, &message.record))?;
            message.envelope = Envelope { stream, number, welcome, ciphertext }.encode().into();
            bytes += (message.record.len() + message.envelope.len()) as u64;
        }
        current.ratchet = group.snapshot();
        self.vault.save(&self.parcel_file(first), &messages)?;
        self.route.next += messages.len() as u64;
        self.route.parcels.push_back(Parcel {
            numbers: first..self.route.next,
            bytes,
            sealed_at: Timestamp::now(),
        });
        self.commit()
    }

    /// The oldest failures, those of them that can be sealed again, and how many cannot.
    pub(super) fn next_failures(&self) -> Result<Option<(Seqs, Vec<Kept>, u64)>, SealedError> {
        let Some((numbers, parcel)) = self.route.next_failures() else { return Ok(None) };
        let stream = u64::from_be_bytes(self.vault.signer.identity().stream().0);
        let (mut messages, mut lost) = (Vec::new(), numbers.count());
        for (number, kept) in parcel.map(|parcel| self.read(parcel)).transpose()?.into_iter().flatten() {
            if numbers.contains(&number) && !kept.again {
                lost -= 1;
                // With this key, a crash before the failure is noted as handled stores no second copy.
                let key = format!("sealed-again:{stream:016x}:{number}").try_into().ok();
                messages.push(Kept { key, again: true, ..kept });
            }
        }
        Ok(Some((numbers, messages, lost)))
    }

    pub(super) fn commit(&mut self) -> Result<(), SealedError> {
        let (pruned, route) = (self.route.prune(), route_file(&self.to));
        self.vault.save(&route, &self.route)?;
        let lost = self.route.lost - std::mem::replace(&mut self.lost, self.route.lost);
        if lost > 0 {
            tracing::error!("{}", SealedError::Lost(self.to.clone(), lost));
        }
        if pruned {
            let files = self.route.parcels.iter().map(|parcel| self.parcel_file(parcel.numbers.start));
            let (needed, prefix) = (files.chain([route]).collect::<HashSet<_>>(), Vault::outbound(&self.to));
            // The commit has happened, and the next will sweep again.
            let swept = self.vault.remove_if(|name| name.starts_with(&prefix) && !needed.contains(name));
            swept.unwrap_or_else(|error| tracing::warn!(%error, "cannot remove confirmed messages"));
        }
        Ok(())
    }
}
