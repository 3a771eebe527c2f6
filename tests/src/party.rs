//! A peer that seals and opens, with its keys on a disk in memory.

use std::{ops::Range, sync::Arc};

use tempfile::TempDir;
use waypost_client::{
    Client, Delivery, MessageId,
    sealed::{Contact, Note, Sealed, SealedError, SealedOptions},
};
use waypost_storage::disk::MemoryDisk;

use crate::{body, in_the_end, number};

/// The [`body`] of each number.
pub fn notes(numbers: Range<u64>) -> Vec<Note> {
    numbers.map(|number| Note::new(body(number, 8))).collect()
}

/// A client and its home.
pub struct Party {
    /// Its connection.
    pub client: Client,
    /// Its keys.
    pub sealed: Sealed,
    /// Where they are.
    pub disk: MemoryDisk,
    home: TempDir,
}

impl Party {
    /// Gives `client` a new identity, which is not yet published.
    pub async fn new(client: Client) -> Self {
        let (home, disk) = (TempDir::new().expect("a temporary directory"), MemoryDisk::default());
        Self { sealed: open(&home, &client, &disk).await, client, disk, home }
    }

    /// Gives `client` a new identity, and publishes it.
    pub async fn published(client: Client) -> Self {
        let party = Self::new(client).await;
        party.sealed.publish(&party.client).await.expect("the relay takes the keys");
        party
    }

    /// Starts again from `disk`.
    pub async fn restart_on(&mut self, disk: MemoryDisk) {
        (self.sealed, self.disk) = (open(&self.home, &self.client, &disk).await, disk);
    }

    /// A copy of its disk as it is now.
    pub fn backup(&self) -> MemoryDisk {
        let copy = self.disk.cut_power(0);
        self.disk.fail_from(u64::MAX);
        copy
    }

    /// Panics unless all get stored.
    pub async fn store(&self, to: &Self, notes: Vec<Note>) -> Vec<MessageId> {
        let sent = in_the_end("a sealed send", self.sealed.send(&self.client, to.client.name(), notes)).await;
        assert!(sent.fault.is_none(), "{:?}", sent.fault);
        sent.outcomes.into_iter().map(|outcome| outcome.into_result().expect("it is stored")).collect()
    }

    /// Runs a receiver until the relay has no more for it.
    pub async fn receive(&self, acknowledge: bool) -> Result<Vec<Delivery>, SealedError> {
        let (mut receiver, mut deliveries) = (self.sealed.receive(&self.client).await?, Vec::new());
        while let Some(delivery) = in_the_end("what is ready", receiver.next_ready()).await? {
            if acknowledge {
                delivery.ack();
            }
            deliveries.push(delivery);
        }
        receiver.close().await.map(|()| deliveries)
    }

    /// Takes what is there, and returns the numbers.
    pub async fn drain(&self) -> Vec<u64> {
        self.receive(true).await.expect("the receiver works").iter().map(number).collect()
    }

    /// What it knows of `other`.
    pub async fn contact(&self, other: &Self) -> Contact {
        let contacts = self.sealed.contacts().await.expect("the files are sound");
        contacts.into_iter().find(|contact| contact.name == *other.client.name()).expect("they have met")
    }
}

async fn open(home: &TempDir, client: &Client, disk: &MemoryDisk) -> Sealed {
    let options = SealedOptions { disk: Some(Arc::new(disk.clone())), ..SealedOptions::default() };
    Sealed::open(home, client.name(), options).await.expect("the keys open")
}
