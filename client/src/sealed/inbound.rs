//! Opening a batch of deliveries, under the vault's lock. It blocks.
//!
//! The writes come in an order that a crash may cut anywhere: pins, the journal, ratchets, and last the
//! key packages that were spent.

use std::collections::{BTreeMap, VecDeque, btree_map::Entry};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Identity, ROUND, SealedError,
    envelope::{Envelope, Tag},
    identity::Pin,
    journal::Journal,
    mls::{Group, Rejected, Snapshot, Welcome},
    packages::Packages,
    report::{Failures, Report},
    vault::Vault,
};
use crate::{Delivery, Load, Name, Timestamp};

/// What a recipient knows of one sender.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Inbound {
    /// The only group that is still needed, since messages come in order, and who made it.
    group: Option<(Identity, Snapshot)>,
    /// One more than the last number that was opened. No lower one opens, in any group.
    next: u64,
    /// Those of the latest messages that were opened, oldest first.
    tags: VecDeque<Tag>,
    failures: Failures,
    pub(super) groups_joined: u64,
    pub(super) opened: u64,
    pub(super) failed: u64,
}

impl Inbound {
    pub(super) fn file(peer: &Name) -> String {
        format!("peer+{peer}+inbound")
    }

    /// The report that is due to `peer`, signed.
    pub(super) fn report(vault: &Vault, peer: &Name) -> Result<Vec<u8>, SealedError> {
        let inbound: Self = vault.load_or_forget(&Self::file(peer))?;
        let offered = vault.load::<Pin>(&Pin::file(peer))?.and_then(|pin| pin.offered);
        let report = Report {
            opened: inbound.group.map(|(sender, _)| (sender.stream(), inbound.next)).unwrap_or_default(),
            failed: inbound.failures,
            distrusted: offered.map(Identity::stream),
        };
        report.sign(&vault.signer, peer)
    }
}

/// What became of a sealed message.
pub(super) enum Verdict {
    /// Its tag, and the record that it held.
    Opened(Tag, Bytes),
    /// The same ciphertext was opened under another id.
    Copy,
    /// It can be opened once the user has accepted the sender's identity.
    Held(String),
    /// It will never be opened.
    Failed(String),
}

struct Sender {
    inbound: Inbound,
    /// The inbound's group, in use.
    group: Option<(Identity, Group)>,
    is_trusted: bool,
    changed: bool,
}

impl Sender {
    fn load(vault: &Vault, peer: &Name) -> Result<Self, SealedError> {
        let inbound: Inbound = vault.load_or_forget(&Inbound::file(peer))?;
        let pinned = vault.load::<Pin>(&Pin::file(peer))?.map(|pin| pin.pinned);
        let group = inbound
            .group
            .as_ref()
            .map(|(maker, ratchet)| Group::restore(ratchet).map(|group| (*maker, group)));
        let is_trusted = inbound.group.as_ref().map(|(maker, _)| *maker) == pinned;
        Ok(Self { group: group.transpose()?, inbound, is_trusted, changed: false })
    }

    fn opened(&mut self, envelope: &Envelope) {
        let Inbound { next, tags, failures, opened, .. } = &mut self.inbound;
        (*next, *opened, self.changed) = (envelope.number + 1, *opened + 1, true);
        if tags.len() as u64 >= ROUND.count {
            tags.pop_front();
        }
        tags.push_back(envelope.tag());
        if failures.stream == envelope.stream {
            failures.numbers.remove(envelope.number..*next);
        }
    }

    fn failed(&mut self, envelope: &Envelope, why: String) -> Verdict {
        self.inbound.failed += u64::from(self.inbound.failures.add(envelope.stream, envelope.number));
        self.changed = true;
        Verdict::Failed(why)
    }
}

pub(super) struct Batch<'a> {
    vault: &'a Vault,
    journal: Journal,
    senders: BTreeMap<Name, Sender>,
    /// Read when a Welcome first needs them.
    packages: Option<Packages>,
    spent: bool,
    /// How much more may be [`Verdict::Held`].
    hold: Load,
}

impl<'a> Batch<'a> {
    pub(super) fn new(vault: &'a Vault, hold: Load) -> Result<Self, SealedError> {
        Ok(Self {
            vault,
            journal: Journal::open(vault)?,
            senders: BTreeMap::new(),
            packages: None,
            spent: false,
            hold,
        })
    }

    pub(super) fn open(&mut self, delivery: &Delivery) -> Result<Verdict, SealedError> {
        let Some(envelope) = Envelope::parse(delivery.body()) else {
            return Ok(Verdict::Failed("it is marked as sealed, and is not".into()));
        };
        if let Some(record) = self.journal.find(self.vault, delivery, envelope.tag())? {
            return Ok(Verdict::Opened(envelope.tag(), record));
        }
        let from = delivery.from();
        let sender = match self.senders.entry(from.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Sender::load(self.vault, from)?),
        };
        let mut record = Err(Rejected::from("its group is not known here"));
        if let Some((_, group)) = sender.group.as_mut().filter(|(maker, _)| maker.stream() == envelope.stream)
        {
            if envelope.number < sender.inbound.next {
                if sender.inbound.tags.contains(&envelope.tag()) {
                    return Ok(Verdict::Copy);
                }
                return Ok(sender.failed(&envelope, "a later message was opened before it".into()));
            }
            if sender.is_trusted {
                record = group.open(envelope.ciphertext).and_then(|plaintext| envelope.record(plaintext));
            }
        }
        if record.is_err() && !envelope.welcome.is_empty() {
            let packages = match &mut self.packages {
                Some(packages) => packages,
                unread => unread.insert(Packages::load(self.vault)?),
            };
            record = match join(packages, from, &envelope) {
                Err(rejected) => Err(rejected),
                Ok(Joined { package, maker, group, record }) => match Pin::hold_to(self.vault, from, maker) {
                    Ok(()) => {
                        packages.spend(package, Timestamp::now());
                        (sender.group, sender.is_trusted, self.spent) = (Some((maker, group)), true, true);
                        sender.inbound.groups_joined += 1;
                        Ok(record)
                    }
                    Err(changed @ SealedError::IdentityChanged { .. }) => {
                        let size = Load::one(delivery.body().len());
                        if size.fits(self.hold) {
                            self.hold -= size;
                            return Ok(Verdict::Held(changed.to_string()));
                        }
                        // Holding a later one would let it pass this one.
                        self.hold = Load::ZERO;
                        Err(changed.into())
                    }
                    Err(error) => return Err(error),
                },
            };
        }
        Ok(match record {
            Ok(record) => {
                sender.opened(&envelope);
                self.journal.add(delivery, envelope.tag(), &record);
                Verdict::Opened(envelope.tag(), record)
            }
            Err(Rejected(why)) => sender.failed(&envelope, why),
        })
    }

    /// Returns whether a key package was asked for, so that the relay may be short of them.
    pub(super) fn commit(self) -> Result<bool, SealedError> {
        self.journal.commit(self.vault)?;
        for (peer, mut sender) in self.senders.into_iter().filter(|(_, sender)| sender.changed) {
            sender.inbound.group = sender.group.map(|(maker, group)| (maker, group.snapshot()));
            self.vault.save(&Inbound::file(&peer), &sender.inbound)?;
        }
        self.packages.iter().filter(|_| self.spent).try_for_each(|packages| packages.save(self.vault))?;
        Ok(self.packages.is_some())
    }
}

struct Joined {
    package: usize,
    maker: Identity,
    group: Group,
    record: Bytes,
}

/// A Welcome counts only with a message that opens in its group: one that is replayed displaces nothing.
fn join(packages: &Packages, from: &Name, envelope: &Envelope) -> Result<Joined, Rejected> {
    let welcome = Welcome::parse(envelope.welcome)?;
    let (package, keys) =
        packages.find(&welcome).ok_or("it was sealed for a key that this home does not have")?;
    let (mut group, maker) = Group::join(from, welcome, keys)?;
    if maker.stream() != envelope.stream {
        return Err("its stream was changed on the way".into());
    }
    let record = envelope.record(group.open(envelope.ciphertext)?)?;
    Ok(Joined { package, maker, group, record })
}
