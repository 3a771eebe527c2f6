//! Key packages in the directory, and recipients' reports beside their outboxes.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use waypost_transport::{
    Lane, Name, Seq,
    call::Denial,
    sealing::{Listing, Stock},
};

use super::{
    Applied, Peer, State,
    rows::{Key, Row, Table},
};
use crate::Error;

/// A change to what the directory holds for one peer's sealed messages.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum KeyCommand {
    /// Replaces its stock.
    Publish(Stock),
    /// Takes a package. Yields [`Applied::Claimed`].
    Claim,
    /// Sets whether it takes only sealed messages.
    Require(bool),
}

impl Row for Stock {
    const TABLE: Table = Table::Stocks;
}

/// Keyed by recipient and sender.
#[derive(Clone, Serialize, Deserialize)]
struct Report(#[serde(with = "serde_bytes")] Vec<u8>);

impl Row for Report {
    const TABLE: Table = Table::Reports;
}

impl State {
    /// What a peer has published.
    pub fn listing(&self, name: &Name) -> Result<Option<Listing>, Error> {
        let stock = self.rows.get(&Key::<Stock>::of(name))?;
        Ok(stock.map(|stock| Listing { key: stock.key, edition: stock.edition, left: stock.packages.len() }))
    }

    /// The package of a peer that is never used up.
    pub fn last_resort(&self, name: &Name) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.rows.get(&Key::<Stock>::of(name))?.map(|stock| stock.last_resort.clone()))
    }

    pub(super) fn apply_to_keys(&mut self, name: &Name, command: &KeyCommand) -> Result<Applied, Error> {
        if self.peer(name)?.is_none() {
            return Ok(Applied::Denied(Denial::UnknownPeer(name.clone())));
        }
        let row = Key::<Stock>::of(name);
        match (command, self.rows.get(&row)?.map(|stock| stock.into_owned())) {
            (KeyCommand::Publish(new), Some(old)) if (new.key, new.edition) == (old.key, old.edition) => {}
            (KeyCommand::Publish(new), _) => self.rows.put(row, new.clone()),
            (KeyCommand::Claim, None) => return Ok(Applied::Claimed(None)),
            (KeyCommand::Claim, Some(mut stock)) => {
                let package = stock.packages.pop();
                self.rows.put(row, stock);
                return Ok(Applied::Claimed(package));
            }
            (KeyCommand::Require(required), _) => {
                self.rows.entry(&Key::<Peer>::of(name))?.sealed_only = *required;
            }
        }
        Ok(Applied::Done)
    }

    /// Nothing more is sealed for keys whose holder has lost its access.
    pub(super) fn withdraw_stock(&mut self, name: &Name) {
        self.rows.remove(Key::<Stock>::of(name));
    }

    pub(super) fn wipe_reports(&mut self, name: &Name) -> Result<(), Error> {
        self.rows.remove_all(&Key::<Report>::of(name))
    }

    /// What the owner of an outbox last reported to `sender`.
    pub fn report(&self, name: &Name, sender: &Name) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.rows.get(&Key::<Report>::of(name).name(sender))?.map(|report| report.into_owned().0))
    }

    pub(super) fn file_report(&mut self, name: &Name, sender: &Name, report: &[u8]) -> Applied {
        self.rows.put(Key::of(name).name(sender), Report(report.into()));
        Applied::Done
    }

    /// Whether all of these places were given out, and none will be delivered again.
    pub fn is_settled(&self, name: &Name, seqs: &Range<Seq>) -> Result<bool, Error> {
        let is_given_out = seqs.end <= self.outbox_row(name)?.last_seq + 1;
        let next = self.first_live(name, Lane::Normal, seqs.start)?;
        Ok(is_given_out && next.is_none_or(|next| next.seqs.start >= seqs.end))
    }
}
