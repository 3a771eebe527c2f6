//! Who is connected.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use waypost_transport::{
    Name, Timestamp,
    budget::Budget,
    ending::{Ending, Hangup},
    frame::Incarnation,
};

use crate::line::{Allowance, Line};

/// Kept for every peer that has connected since the node started, until it is removed.
#[derive(Default)]
struct Presence {
    lines: HashMap<Incarnation, Arc<Line>>,
    allowance: Option<Arc<Allowance>>,
    left: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Roster(Mutex<HashMap<Name, Presence>>);

impl Roster {
    pub(crate) fn allowance(&self, name: &Name, inbound: &Budget) -> Arc<Allowance> {
        let mut roster = self.0.lock();
        let allowance = &mut roster.entry(name.clone()).or_default().allowance;
        allowance.get_or_insert_with(|| Arc::new(Allowance::new(inbound))).clone()
    }

    /// How many sessions a peer has besides any of this client's.
    pub(crate) fn others(&self, name: &Name, own: Incarnation) -> usize {
        let others =
            |presence: &Presence| presence.lines.len() - usize::from(presence.lines.contains_key(&own));
        self.0.lock().get(name).map_or(0, others)
    }

    /// A client has one session: its new one ends the old.
    pub(crate) fn join(&self, line: &Arc<Line>) {
        let older =
            self.0.lock().entry(line.name.clone()).or_default().lines.insert(line.incarnation, line.clone());
        older.inspect(|older| older.end(Ending::Replaced, "the same client has connected again"));
    }

    pub(crate) fn leave(&self, line: &Arc<Line>, now: Timestamp) {
        self.amend(&line.name, |presence| {
            // Otherwise it may have been removed, and the name may be another's by now.
            if !matches!(line.ending.get(), Some(Hangup::Local(Ending::Denied, _))) {
                presence.left = Some(now);
            }
            if presence.lines.get(&line.incarnation).is_some_and(|listed| Arc::ptr_eq(listed, line)) {
                presence.lines.remove(&line.incarnation);
            }
        });
    }

    pub(crate) fn forget(&self, name: &Name) {
        self.amend(name, |presence| (presence.left, presence.allowance) = (None, None));
    }

    /// Changes a peer's entry, and drops it if nothing is left of it.
    fn amend(&self, name: &Name, change: impl FnOnce(&mut Presence)) {
        let mut roster = self.0.lock();
        let Some(presence) = roster.get_mut(name) else { return };
        change(presence);
        if presence.lines.is_empty() && presence.allowance.is_none() && presence.left.is_none() {
            roster.remove(name);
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

#[cfg(test)]
mod tests {
    use waypost_transport::Load;

    use super::*;

    #[test]
    fn a_removed_peer_leaves_no_entry() {
        let (roster, pool) = (Roster::default(), Budget::new(Load::UNLIMITED));
        let [stays, goes] = ["stays", "goes"].map(|name| Name::peer(name).unwrap());
        let kept = roster.allowance(&stays, &pool);
        roster.allowance(&goes, &pool);

        roster.forget(&goes);
        assert_eq!(roster.0.lock().keys().collect::<Vec<_>>(), [&stays]);
        assert!(Arc::ptr_eq(&kept, &roster.allowance(&stays, &pool)));
    }
}
