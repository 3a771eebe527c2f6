//! Who is connected.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use waypost_transport::{Name, Timestamp, ending::Ending, frame::Incarnation};

use crate::line::{Buckets, Line};

/// Kept for every peer that has connected since the node started.
#[derive(Default)]
struct Presence {
    lines: HashMap<Incarnation, Arc<Line>>,
    buckets: Arc<Buckets>,
    left: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Roster(Mutex<HashMap<Name, Presence>>);

impl Roster {
    pub(crate) fn buckets(&self, name: &Name) -> Arc<Buckets> {
        self.0.lock().entry(name.clone()).or_default().buckets.clone()
    }

    /// A client has one session: its new one ends the old.
    pub(crate) fn join(&self, line: &Arc<Line>) {
        let older =
            self.0.lock().entry(line.name.clone()).or_default().lines.insert(line.incarnation, line.clone());
        older.inspect(|older| older.end(Ending::Replaced, "the same client has connected again"));
    }

    pub(crate) fn leave(&self, line: &Arc<Line>, now: Timestamp) {
        if let Some(presence) = self.0.lock().get_mut(&line.name) {
            presence.left = Some(now);
            if presence.lines.get(&line.incarnation).is_some_and(|listed| Arc::ptr_eq(listed, line)) {
                presence.lines.remove(&line.incarnation);
            }
        }
    }

    /// The sessions of one peer, or of all.
    pub(crate) fn lines(&self, name: Option<&Name>) -> Vec<Arc<Line>> {
        let roster = self.0.lock();
        let lines = |presence: &Presence| presence.lines.values().cloned().collect::<Vec<_>>();
        match name {
            Some(name) => roster.get(name).map(lines).unwrap_or_default(),
            None => roster.values().flat_map(lines).collect(),
        }
    }

    /// Whether a peer is connected, and when it last left.
    pub(crate) fn presence(&self, name: &Name) -> (bool, Option<Timestamp>) {
        self.0.lock().get(name).map_or((false, None), |presence| (!presence.lines.is_empty(), presence.left))
    }
}
