//! Copies the entries of a group that cannot commit to the end of the log. Left where they are, they
//! would keep every later segment from being reused, and fill the disk for the groups that can.

use openraft::EntryPayload;
use waypost_transport::codec;

use super::{
    Core, GroupId,
    raft::Entry,
    raft_log::{Entries, Record},
};
use crate::{
    Error,
    log::{Body, Location, Position},
};

/// They go in one record, so that a crash leaves all or none. More than this stays where it is.
const MOST_BYTES: u64 = 256 << 20;

fn bodies_of(entry: &Entry) -> &[Location] {
    if let EntryPayload::Normal(proposal) = &entry.payload { proposal.locations() } else { &[] }
}

impl Core {
    /// The next checkpoint frees what they were copied from.
    pub(super) fn move_stuck_entries(&self, id: GroupId) -> Result<(), Error> {
        // Both are held throughout, so that no entry is applied or added meanwhile.
        let mut applied = self.replica(id).applied.lock();
        let mut entries = self.replica(id).entries.lock();
        let Some(first) = entries.commit_after(applied.reached.log_id) else { return Ok(()) };
        let segments = self.log.latest_commit().segment.0 - first.segment.0;
        let behind = segments * u64::from(self.options.log.segment_bytes);
        let stuck = || entries.all().into_iter().filter(|entry| Some(entry.log_id) > applied.reached.log_id);
        if behind <= 2 * self.options.checkpoint_bytes {
            return Ok(());
        }
        let (stuck, old): (Vec<_>, Vec<_>) =
            (stuck().collect(), stuck().flat_map(|entry| bodies_of(&entry).to_vec()).collect());
        // Or the copies would be behind in their turn.
        if old.iter().map(|body| u64::from(body.len)).sum::<u64>() > MOST_BYTES.min(behind / 2) {
            return Ok(());
        }
        let Ok(bodies) = self.log.read_blocking(&old)?.into_iter().collect::<Result<Vec<_>, _>>() else {
            return Ok(());
        };
        let counted: Vec<_> = stuck.into_iter().map(|entry| (bodies_of(&entry).len(), entry)).collect();
        let record = codec::encode(&Record::Moved(id, counted.clone()));
        let appended = self.log.append(&record, &bodies.into_iter().map(Body::from).collect::<Vec<_>>())?;
        entries.replace_tail(appended.commit, counted, appended.bodies);
        applied.has_moved_entries = true;
        Ok(())
    }
}

impl Entries {
    /// Takes in a [`Record::Moved`].
    pub(super) fn replace_tail(
        &mut self,
        commit: Position,
        moved: Vec<(usize, Entry)>,
        bodies: Vec<Location>,
    ) {
        let mut bodies = bodies.into_iter();
        for (count, entry) in moved {
            self.truncate(entry.log_id.index);
            self.push(commit, entry, bodies.by_ref().take(count).collect());
        }
    }
}
