//! Recovery: the checkpoints into sled, then the log after them into the Raft logs.

use parking_lot::Mutex;
use waypost_transport::codec;

use super::{
    Core, GroupId, StoreOptions,
    checkpoint::Chain,
    group::{AppliedState, Replica},
    index::Index,
    keeper::Keeper,
    raft::Reached,
    raft_log::{Entries, Record},
    votes::{self, Votes},
};
use crate::{
    Error,
    bounds::LARGEST_COUNTER,
    disk::Disk,
    framed::{FrameReader, UNFINISHED},
    log::{Position, Recovered, Replayed, Report},
    state::{State, rows::Rows},
};

impl Core {
    pub(super) fn open(options: StoreOptions) -> Result<(Self, Report), Error> {
        let (disk, progress) = (&options.disk, &options.log.progress);
        let votes = Votes::load(disk)?;
        let (chain, files) = Chain::find(disk)?;
        progress.expect(files.iter().map(FrameReader::size).sum());
        let index = Index::create(&options.index_dir, options.index_cache_bytes)?;
        let mut manifest = None;
        for mut file in files {
            manifest = Some(index.load(&mut file)?);
            progress.advance(file.size());
        }

        let reached: Vec<Reached> = match &manifest {
            Some(manifest) => manifest.reached.clone(),
            None => GroupId::all().map(|_| Reached::default()).collect(),
        };
        let mut logs: Vec<_> = reached.iter().map(|reached| Entries::after(reached.log_id)).collect();
        let from = manifest.as_ref().map(|manifest| manifest.replay_from);
        let recovered =
            Recovered::read(disk.clone(), &options.log, from, |record| replay(&**disk, &mut logs, record))?;
        let report = &recovered.report;
        if let Some(Position { segment, offset }) = report.cut {
            let file = disk.path(&segment.to_string());
            tracing::warn!(file = %file.display(), offset, "the log was not closed; it ends here, and a write that was under way is cut");
        }
        report.damaged_bodies.iter().for_each(|damage| tracing::error!("{damage}"));

        let mut replicas = Vec::new();
        for ((id, reached), entries) in GroupId::all().zip(reached).zip(logs) {
            let live = index.liveness(id)?;
            if let Some(missing) = live.by_segment.keys().find(|segment| !recovered.has(**segment)) {
                return Err(disk
                    .damage(&missing.to_string(), 0, "the file is missing, and held stored messages")
                    .into());
            }
            if let Some((index, after)) = entries.hole() {
                return Err(damage_at(
                    &**disk,
                    after,
                    format!("entry {index} of group {} is missing before it", id.index()),
                ));
            }
            if votes.get(id).vote.is_none() && entries.last().is_some_and(|last| last.index > 0) {
                return Err(disk.damage(votes::FILE, 0, "the file is missing").into());
            }
            let state = State::new(Rows::new(index.tree(id).clone()), live)?;
            let applied = Mutex::new(AppliedState { state, reached, whole: true, has_moved_entries: false });
            let (retention, flawed, abandoned) = Default::default();
            replicas.push(Replica { applied, entries: Mutex::new(entries), retention, flawed, abandoned });
        }

        // No file was changed up to here, so a store that is refused stays as it was found.
        let (log, report) = recovered.resume()?;
        chain.remove_older(&**disk)?;
        for name in disk.names()?.iter().filter(|name| name.ends_with(UNFINISHED)) {
            disk.at(name, || disk.remove(name))?;
        }
        for replica in replicas.iter().filter(|_| !report.damaged_bodies.is_empty()) {
            for (index, body) in replica.entries.lock().bodies() {
                replica
                    .flawed
                    .lock()
                    .extend(log.read_blocking(&[body])?[0].is_err().then_some((index, body)));
            }
        }
        let live_bytes: u64 = replicas.iter().map(|replica| replica.applied.lock().state.live.total).sum();
        let core = Self {
            log,
            replicas,
            votes,
            keeper: Mutex::new(Some(Keeper::new(index, chain, manifest))),
            space: Mutex::default(),
            live_bytes: live_bytes.into(),
            commands: 0.into(),
            purged: Default::default(),
            pins: Default::default(),
            edition: Default::default(),
            failure: Default::default(),
            options,
        };
        // Starting a group writes its vote.
        if core.is_full()? {
            core.log.give_up_spare()?;
        }
        Ok((core, report))
    }
}

fn damage_at(disk: &dyn Disk, at: Position, problem: String) -> Error {
    disk.damage(&at.segment.to_string(), at.offset.into(), problem).into()
}

pub(super) fn replay(
    disk: &dyn Disk,
    logs: &mut [Entries],
    Replayed { commit, record, bodies }: Replayed,
) -> Result<(), Error> {
    let unreadable = |problem: &str| damage_at(disk, commit, format!("a record cannot be read: {problem}"));
    let check =
        |index| if index <= LARGEST_COUNTER { Ok(()) } else { Err(unreadable("its index is out of range")) };
    let (id, from, entry) = match codec::decode_stored(record).map_err(|error| unreadable(&error.0))? {
        Record::<super::raft::Entry>::Entry(id, entry) => (id, entry.log_id.index, Some(entry)),
        Record::Truncate(id, from) => (id, from, None),
        Record::Copies => return Ok(()),
        Record::Moved(id, moved) => {
            let entries = logs.get_mut(id.index()).ok_or_else(|| unreadable("it names no group"))?;
            moved.iter().try_for_each(|(_, entry)| check(entry.log_id.index))?;
            entries.replace_tail(commit, moved, bodies);
            return Ok(());
        }
    };
    let entries = logs.get_mut(id.index()).ok_or_else(|| unreadable("it names no group"))?;
    check(from)?;
    entries.truncate(from);
    if let Some(entry) = entry {
        entries.push(commit, entry, bodies);
    }
    Ok(())
}
