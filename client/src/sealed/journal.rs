//! Messages that were opened, kept until the relay will not deliver them again.
//!
//! Opening destroys a message's key. So its contents reach the disk before the ratchet does, and a message
//! that comes again after a crash is read from here.

use std::{collections::HashMap, ops::Range};

use bytes::Bytes;
use serde_bytes::ByteBuf;
use waypost_transport::call::PAGE;

use super::{
    Sealed, SealedError,
    envelope::Tag,
    relay,
    vault::{Vault, blocking},
};
use crate::{Client, Seq};

const PREFIX: &str = "opened+";

/// The files, each with the places in the outbox that it spans.
fn list(vault: &Vault) -> Result<Vec<(Range<Seq>, String)>, SealedError> {
    let span = |name: &str| {
        let mut parts = name.strip_prefix(PREFIX)?.split('+').map(str::parse);
        let (start, end, _random) = (parts.next()?.ok()?, parts.next()?.ok()?, parts.next()?.ok()?);
        Some(start..end)
    };
    Ok(vault.names()?.into_iter().filter_map(|name| Some((span(&name)?, name))).collect())
}

/// The journal as one batch of deliveries sees it.
pub(super) struct Journal {
    unread: Vec<(Range<Seq>, String)>,
    read: HashMap<(Seq, Tag), ByteBuf>,
    fresh: Vec<((Seq, Tag), ByteBuf)>,
}

impl Journal {
    pub(super) fn open(vault: &Vault) -> Result<Self, SealedError> {
        Ok(Self { unread: list(vault)?, read: HashMap::new(), fresh: Vec::new() })
    }

    pub(super) fn find(&mut self, vault: &Vault, seq: Seq, tag: Tag) -> Result<Option<Bytes>, SealedError> {
        for (_, name) in self.unread.extract_if(.., |(span, _)| span.contains(&seq)) {
            self.read.extend(vault.load_or_forget::<Vec<((Seq, Tag), ByteBuf)>>(&name)?);
        }
        Ok(self.read.remove(&(seq, tag)).map(|record| record.into_vec().into()))
    }

    pub(super) fn add(&mut self, seq: Seq, tag: Tag, record: &[u8]) {
        self.fresh.push(((seq, tag), record.to_vec().into()));
    }

    pub(super) fn commit(self, vault: &Vault) -> Result<(), SealedError> {
        let seqs = || self.fresh.iter().map(|((seq, _), _)| *seq);
        let Some((first, last)) = seqs().min().zip(seqs().max()) else { return Ok(()) };
        vault.save(&format!("{PREFIX}{first}+{}+{}", last + 1, rand::random::<u32>()), &self.fresh)
    }
}

impl Sealed {
    /// Removes what the relay has settled, whoever acknowledged it. Returns whether anything is left.
    pub(super) async fn prune_journal(&self, client: &Client) -> Result<bool, SealedError> {
        let vault = self.vault.clone();
        let (files, mut done) = (blocking(move || list(&vault)).await?, Vec::new());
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
