//! This peer's key packages: the private halves, and keeping the relay stocked with the public ones.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use waypost_transport::sealing::{KeyRequest, Listing, Stock};

use super::{
    Sealed, SealedError,
    mls::{Signer, Snapshot, Welcome},
    relay,
    vault::Vault,
};
use crate::{Client, Timestamp};

const FILE: &str = "packages";
/// With fewer than this left on the relay, a new stock replaces them.
const LOW: usize = Stock::PACKAGES / 4;
/// The most private halves that are kept.
const CAPACITY: usize = 16 * (Stock::PACKAGES + 1);
/// A message may wait this long in the outbox and still find its package. While there is no other way to
/// make room the relay gets no new stock, and hands out the last resort.
const GRACE: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Serialize, Deserialize)]
struct Private {
    keys: Snapshot,
    last_resort: bool,
    /// When it was made, or last used.
    touched: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Packages {
    private: Vec<Private>,
    /// The newest stock. Its edition differs from the relay's until it is published.
    stock: Option<Stock>,
    /// The edition that it is to replace.
    replaces: Option<u64>,
    /// Whether the relay has had it. Its packages may then be claimed, so it is never sent again.
    published: bool,
}

impl Packages {
    pub(super) fn load(vault: &Vault) -> Result<Self, SealedError> {
        vault.load_or_forget(FILE)
    }

    pub(super) fn save(&self, vault: &Vault) -> Result<(), SealedError> {
        vault.save(FILE, self)
    }

    pub(super) fn find(&self, welcome: &Welcome) -> Option<(usize, &Snapshot)> {
        self.private.iter().map(|private| &private.keys).enumerate().find(|(_, keys)| welcome.is_for(keys))
    }

    /// Notes that a group was joined with the package that [`Packages::find`] found.
    pub(super) fn spend(&mut self, index: usize, now: Timestamp) {
        (self.private[index].touched, self.published) = (now, true);
        if !self.private[index].last_resort {
            self.private.remove(index);
        }
    }

    /// Notes that the relay has `edition`. Returns whether that is news.
    fn confirm(&mut self, edition: u64) -> bool {
        self.stock.as_ref().is_some_and(|stock| stock.edition == edition)
            && !std::mem::replace(&mut self.published, true)
    }

    /// The stock that the relay should have in place of `listed`, if any.
    fn restock(
        &mut self,
        signer: &Signer,
        listed: Option<Listing>,
        now: Timestamp,
    ) -> Result<Option<Stock>, SealedError> {
        // The identity was lost, and this is the old one's.
        self.stock.take_if(|stock| stock.key != signer.key());
        let edition = listed.map(|listed| listed.edition);
        let is_current = self.stock.as_ref().is_some_and(|stock| Some(stock.edition) == edition);
        if !is_current && self.stock.is_some() && !self.published && self.replaces == edition {
            // Another process is publishing it, or was cut short.
            return Ok(self.stock.clone());
        }
        self.private.sort_by_key(|private| private.touched);
        let excess = (self.private.len() + Stock::PACKAGES + 1).saturating_sub(CAPACITY);
        let has_room = self.private[..excess].iter().all(|private| now.since(private.touched) >= GRACE);
        if is_current && (listed.is_some_and(|listed| listed.left >= LOW) || !has_room) {
            return Ok(None);
        }
        self.private.drain(..excess);
        (self.replaces, self.published) = (edition, false);
        let edition = rand::random();
        let mut make = |last_resort| {
            let (public, keys) = signer.new_package(last_resort)?;
            self.private.push(Private { keys, last_resort, touched: now });
            Ok::<_, SealedError>(public)
        };
        let packages = (0..Stock::PACKAGES).map(|_| make(false)).collect::<Result<_, _>>()?;
        self.stock = Some(Stock { key: signer.key(), edition, packages, last_resort: make(true)? });
        Ok(self.stock.clone())
    }
}

impl Sealed {
    /// Makes sure that the relay has this home's identity and enough of its key packages. An
    /// [`Opener`](super::Opener) does so by itself.
    ///
    /// It displaces an identity that another home has published for the peer, unless the
    /// administrator is only acting as that peer.
    pub async fn publish(&self, client: &Client) -> Result<(), SealedError> {
        let listed = relay::look_up(client, self.owner()).await?;
        if self.guest && listed.is_some_and(|listed| listed.key != self.vault.signer.key()) {
            return Err(SealedError::HeldElsewhere(self.owner().clone()));
        }
        let stock = self.locked(move |vault| {
            let mut packages = Packages::load(vault)?;
            let is_news = listed.is_some_and(|listed| packages.confirm(listed.edition));
            let stock = packages.restock(&vault.signer, listed, Timestamp::now())?;
            // The private halves are on disk before anyone can use the public ones.
            if is_news || stock.is_some() {
                packages.save(vault)?;
            }
            Ok(stock)
        });
        let Some(stock) = stock.await? else { return Ok(()) };
        let edition = stock.edition;
        relay::change_keys(client, KeyRequest::Publish(self.owner().clone(), stock)).await?;
        self.locked(move |vault| {
            let mut packages = Packages::load(vault)?;
            if packages.confirm(edition) { packages.save(vault) } else { Ok(()) }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stock_is_sent_again_only_until_it_is_confirmed_or_spent_from() {
        let signer = Signer { name: "bob".parse().unwrap(), keys: Signer::new_keys().unwrap() };
        let offer = |packages: &mut Packages| packages.restock(&signer, None, Timestamp(0)).unwrap().unwrap();
        let mut packages = Packages::default();
        let first = offer(&mut packages).edition;
        assert_eq!(offer(&mut packages).edition, first);
        assert!(packages.confirm(first));
        let second = offer(&mut packages).edition;
        assert!(second != first && !packages.confirm(first));
        assert_eq!(offer(&mut packages).edition, second);
        packages.spend(Stock::PACKAGES + 1, Timestamp(0));
        assert_ne!(offer(&mut packages).edition, second);
    }

    #[test]
    fn a_peer_that_drains_the_stock_cannot_push_out_keys_that_messages_may_need() {
        let signer = Signer { name: "bob".parse().unwrap(), keys: Signer::new_keys().unwrap() };
        let (mut packages, mut listed, mut stocks) = (Packages::default(), None, 0);
        while let Some(stock) = packages.restock(&signer, listed, Timestamp(0)).unwrap() {
            assert!(stock.is_within_limits());
            assert_eq!(packages.restock(&signer, listed, Timestamp(0)).unwrap().as_ref(), Some(&stock));
            (listed, stocks) =
                (Some(Listing { key: stock.key, edition: stock.edition, left: 0 }), stocks + 1);
        }
        assert_eq!((stocks, packages.private.len()), (16, CAPACITY));
        assert!(packages.restock(&signer, listed, Timestamp(0).plus(GRACE)).unwrap().is_some());
        assert_eq!(packages.private.len(), CAPACITY);
    }
}
