//! Keeps a sender's rate one rate across nodes: each tells the others which tokens it has spent.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;
use waypost_transport::Name;

use crate::{errand::Errand, site::Site};

/// So many names fit one errand.
const NAMES: usize = 1024;

#[derive(Default)]
pub(crate) struct Spending {
    /// One entry at most for each peer that has a rate.
    untold: Mutex<HashMap<Name, u64>>,
    news: Notify,
}

impl Spending {
    pub(crate) fn note(&self, sender: &Name, tokens: u64) {
        *self.untold.lock().entry(sender.clone()).or_default() += tokens;
        self.news.notify_one();
    }

    pub(super) async fn share(&self, site: &Arc<Site>) -> Infallible {
        loop {
            self.news.notified().await;
            let untold: Vec<_> = self.untold.lock().drain().collect();
            for spent in untold.chunks(NAMES) {
                site.ask_all(Errand::Spent(site.cluster.own.id, spent.to_vec())).await;
            }
        }
    }
}
