//! The addresses that a client dials: those it was given, and those that the cluster tells it.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use waypost_transport::credentials::Credentials;

#[derive(Debug, Default)]
struct Lists {
    given: Vec<String>,
    learned: Vec<String>,
    /// In the order in which they are tried.
    all: Vec<String>,
}

/// Clones share it.
#[derive(Debug, Clone)]
pub(crate) struct Relays {
    lists: Arc<Mutex<Lists>>,
    learns: bool,
    /// Where the next run of the program finds what this one learns.
    home: Option<PathBuf>,
}

impl Relays {
    pub(crate) fn only(given: Vec<String>) -> Self {
        let lists = Lists { all: given.clone(), given, learned: Vec::new() };
        Self { lists: Arc::new(Mutex::new(lists)), learns: false, home: None }
    }

    pub(crate) fn of(credentials: &Credentials, learns: bool) -> Self {
        let home = credentials.home.clone().filter(|_| learns);
        let relays = Self { learns, ..Self::only(credentials.relays.clone()) };
        relays.learn(home.as_deref().map(Credentials::known_relays).unwrap_or_default());
        Self { home, ..relays }
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.lists.lock().all.clone()
    }

    pub(crate) fn are_several(&self) -> bool {
        self.lists.lock().all.len() > 1
    }

    /// Has the others tried first.
    pub(crate) fn demote(&self, relay: &str) {
        self.lists.lock().all.sort_by_key(|other| other == relay);
    }

    pub(crate) fn learn(&self, mut relays: Vec<String>) {
        let Lists { given, learned, all } = &mut *self.lists.lock();
        relays.sort();
        if !self.learns || relays == *learned {
            return;
        }
        all.retain(|relay| given.contains(relay) || relays.contains(relay));
        let new: Vec<_> = relays.iter().filter(|relay| !all.contains(relay)).cloned().collect();
        // So that clients which lose one node spread over the others.
        let turn = rand::random_range(0..new.len().max(1));
        all.extend(new[turn..].iter().chain(&new[..turn]).cloned());
        if let Some(Err(error)) = self.home.as_ref().map(|home| Credentials::remember_relays(home, &relays)) {
            tracing::warn!(%error, "cannot remember the cluster's addresses");
        }
        *learned = relays;
    }
}
