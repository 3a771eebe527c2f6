//! Messages that were opened, kept until the relay will not deliver them again.
//!
//! Opening destroys a message's key. So its contents reach the disk before the ratchet does, and a message
//! that comes again after a crash is read from here.

use std::{collections::HashMap, ops::Range};

use bytes::Bytes;
use serde_bytes::ByteBuf;
use waypost_storage::framed::UNFINISHED;
use waypost_transport::call::PAGE;

use super::{
    Sealed, SealedError,
    envelope::Tag,
    relay,
    vault::{Vault, blocking},
};
use crate::{Client, Delivery, Load, Name, Seq};

const PREFIX: &str = "opened+";
const DEAD_PREFIX: &str = "dead+";
/// The most dead letters that stay readable. The oldest go first.
const DEAD: Load = Load::new(1024, 64 << 20);

/// The sender is part of it, so that a relay cannot deliver a message again under another name.
type EntryKey = (Seq, Name, Tag);

/// The files whose names are `prefix` and then two numbers, with those numbers.
fn numbered(names: &[String], prefix: &str) -> Vec<(u64, u64, String)> {
    let parse = |name: &String| {
        let mut parts = name.strip_prefix(prefix)?.split('+').map(str::parse);
        Some((parts.next()?.ok()?, parts.next()?.ok()?, name.clone()))
    };
    names.iter().filter(|name| !name.ends_with(UNFINISHED)).filter_map(parse).collect()
}

/// The journal's files, each with the places in the outbox that it spans.
fn spans(names: &[String]) -> Vec<(Range<Seq>, String)> {
    numbered(names, PREFIX).into_iter().map(|(start, end, name)| (start..end, name)).collect()
}

/// How the name of a dead letter's file ends. It starts with the letter's place and size.
fn dead_suffix(from: &Name, tag: Tag) -> String {
    format!("+{from}+{:016x}", u64::from_be_bytes(tag))
}

/// The file for an opened message as a dead letter, and its contents.
fn dead_file(delivery: &Delivery) -> Option<(String, Bytes)> {
    let (tag, record) = delivery.seal()?;
    let suffix = dead_suffix(delivery.from(), tag);
    Some((format!("{DEAD_PREFIX}{}+{}{suffix}", delivery.seq(), record.len()), record))
}

/// The journal as one batch of deliveries sees it.
pub(super) struct Journal {
    unread: Vec<(Range<Seq>, String)>,
    read: HashMap<EntryKey, ByteBuf>,
    fresh: Vec<(EntryKey, ByteBuf)>,
    dead: Vec<String>,
    replayed: Vec<String>,
}

impl Journal {
    pub(super) fn open(vault: &Vault) -> Result<Self, SealedError> {
        let names = vault.names()?;
        let dead = numbered(&names, DEAD_PREFIX).into_iter().map(|(.., name)| name).collect();
        Ok(Self {
            unread: spans(&names),
            read: HashMap::new(),
            fresh: Vec::new(),
            dead,
            replayed: Vec::new(),
        })
    }

    /// The record of a message that is delivered again, or replayed as a dead letter.
    pub(super) fn find(
        &mut self,
        vault: &Vault,
        delivery: &Delivery,
        tag: Tag,
    ) -> Result<Option<Bytes>, SealedError> {
        for (_, name) in self.unread.extract_if(.., |(span, _)| span.contains(&delivery.seq())) {
            self.read.extend(vault.load_or_forget::<Vec<(EntryKey, ByteBuf)>>(&name)?);
        }
        let mut record = self.read.remove(&(delivery.seq(), delivery.from().clone(), tag));
        if !self.dead.is_empty() {
            let suffix = dead_suffix(delivery.from(), tag);
            if let Some(index) = self.dead.iter().position(|name| name.ends_with(&suffix)) {
                let name = self.dead.swap_remove(index);
                if record.is_none() {
                    record =
                        Some(vault.load_or_forget::<ByteBuf>(&name)?).filter(|record| !record.is_empty());
                    record.iter().for_each(|record| self.add(delivery, tag, record));
                }
                self.replayed.push(name);
            }
        }
        Ok(record.map(|record| record.into_vec().into()))
    }

    pub(super) fn add(&mut self, delivery: &Delivery, tag: Tag, record: &[u8]) {
        self.fresh.push(((delivery.seq(), delivery.from().clone(), tag), record.to_vec().into()));
    }

    pub(super) fn commit(self, vault: &Vault) -> Result<(), SealedError> {
        let seqs = || self.fresh.iter().map(|((seq, ..), _)| *seq);
        if let Some((first, last)) = seqs().min().zip(seqs().max()) {
            vault.save(&format!("{PREFIX}{first}+{}+{}", last + 1, rand::random::<u32>()), &self.fresh)?;
        }
        if self.replayed.is_empty() {
            Ok(())
        } else {
            vault.remove_if(|name| self.replayed.iter().any(|file| file == name))
        }
    }
}

impl Sealed {
    /// Keeps the contents of an opened message that may become a dead letter, so that it can be read if it is
    /// replayed. Call it before telling the relay, which ends the journal's copy. Does nothing for a plain one.
    pub async fn keep_dead(&self, delivery: &Delivery) -> Result<(), SealedError> {
        let Some((file, record)) = dead_file(delivery) else { return Ok(()) };
        self.locked(move |vault| {
            vault.save(&file, &serde_bytes::Bytes::new(&record))?;
            let (mut files, mut load) = (numbered(&vault.names()?, DEAD_PREFIX), Load::ZERO);
            files.sort();
            while let Some((_, bytes, _)) =
                files.pop_if(|(_, bytes, _)| (load + Load::new(1, *bytes)).fits(DEAD))
            {
                load += Load::new(1, bytes);
            }
            vault.remove_if(|name| files.iter().any(|(.., oldest)| oldest == name))
        })
        .await
    }

    /// Undoes [`Sealed::keep_dead`] for a message that stays in the outbox after all.
    pub async fn forget_dead(&self, delivery: &Delivery) -> Result<(), SealedError> {
        let Some((file, _)) = dead_file(delivery) else { return Ok(()) };
        self.locked(move |vault| vault.remove_if(|name| name == file)).await
    }

    /// Removes what the relay has settled, whoever acknowledged it. Returns whether anything is left.
    pub(super) async fn prune_journal(&self, client: &Client) -> Result<bool, SealedError> {
        let vault = self.vault.clone();
        let (files, mut done) = (blocking(move || Ok(spans(&vault.names()?))).await?, Vec::new());
        for page in files.chunks(PAGE) {
            let settled = relay::settled(client, page.iter().map(|(span, _)| span.clone()).collect()).await?;
            let page = page.iter().filter(|(span, _)| settled.gaps(span).next().is_none());
            done.extend(page.map(|(_, name)| name.clone()));
        }
        let (is_left, vault) = (done.len() < files.len(), self.vault.clone());
        if !done.is_empty() {
            done.sort();
            blocking(move || {
                vault.remove_if(|name| done.binary_search_by(|done| (**done).cmp(name)).is_ok())
            })
            .await?;
        }
        Ok(is_left)
    }
}
