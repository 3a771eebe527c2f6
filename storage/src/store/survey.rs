//! Reads a closed store whole, past any damage, and can make a new store of what is sound.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use bytes::Bytes;
use openraft::EntryPayload;
use waypost_transport::{Name, Timestamp, codec};

use super::{
    GroupId, Part, Restoring, StoreOptions,
    checkpoint::{self, Chain, Manifest},
    index::{self, Index},
    open::replay,
    raft_log::Entries,
    restore::piece,
    votes::{self, Votes},
};
use crate::{
    Damage, Error,
    disk::Disk,
    framed::FrameReader,
    log::{Location, Progress, Remnants, steps},
    state::{
        Command, Loss, OutboxCommand, Proposal, State, bodies_in_row,
        rows::{Rows, Table, name_in},
    },
};

/// How a store stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Findings {
    /// The first fault of each damaged file.
    pub faults: Vec<Damage>,
    /// The messages that are known to be lost.
    pub losses: Vec<Loss>,
    /// Whether part of the log is gone that no checkpoint covers. Nobody can say what it held.
    pub has_gap: bool,
    /// How many waiting messages are sound.
    pub sound: u64,
}

/// What is sound in a store.
pub struct Survey {
    /// What was found.
    pub findings: Findings,
    index: Index,
    log: Remnants,
    progress: Progress,
}

impl Survey {
    /// Writes only to the directory of the index.
    pub async fn take(options: StoreOptions) -> Result<Self, Error> {
        crate::blocking(move || {
            let (disk, progress) = (&options.disk, options.log.progress.clone());
            let index = Index::create(&options.index_dir, options.index_cache_bytes)?;
            let mut survey =
                Self { findings: Findings::default(), index, log: Remnants::find(disk.clone())?, progress };
            let manifest = survey.read_checkpoints(disk)?;
            let reached =
                |id: GroupId| manifest.as_ref().and_then(|manifest| manifest.reached[id.index()].log_id);
            let mut logs: Vec<_> = GroupId::all().map(|id| Entries::after(reached(id))).collect();
            let from = manifest.as_ref().map(|manifest| manifest.replay_from);
            survey.log.replay(from, &survey.progress, |record| replay(&**disk, &mut logs, record))?;

            let has_entries = logs.iter().any(|entries| entries.last().is_some_and(|last| last.index > 0));
            if has_entries && !disk.names()?.iter().any(|name| name == votes::FILE) {
                survey.findings.faults.push(disk.damage(votes::FILE, 0, "the file is missing"));
            }
            survey.note(Votes::load(disk))?;
            let states = GroupId::all().zip(logs).map(|(id, entries)| survey.apply(&**disk, id, &entries));
            let states = states.collect::<Result<Vec<_>, _>>()?;
            survey.progress.expect(states.iter().map(State::body_bytes).sum());
            GroupId::all().zip(states).try_for_each(|(id, state)| survey.check_bodies(id, state))?;
            survey.findings.faults.extend(std::mem::take(&mut survey.log.faults).into_values());
            survey.findings.has_gap |= survey.log.has_gap;
            Ok(survey)
        })
        .await
    }

    /// Damage is a finding; any other error ends the survey.
    fn note<T>(&mut self, outcome: Result<T, Error>) -> Result<Option<T>, Error> {
        match outcome {
            Err(Error::Damaged(damage)) => self.findings.faults.push(damage),
            outcome => return outcome.map(Some),
        }
        Ok(None)
    }

    /// Takes the chain as far as it is sound. The log stands in for the rest, as far as it is kept.
    fn read_checkpoints(&mut self, disk: &Arc<dyn Disk>) -> Result<Option<Manifest>, Error> {
        let (names, mut manifest) = (disk.names()?, None);
        for name in Chain::named_in(&names).files() {
            let check = || match names.contains(&name) {
                true => checkpoint::read(&mut FrameReader::open(disk, &name)?, |_| Ok(())),
                false => Err(disk.damage(&name, 0, "the file is missing").into()),
            };
            if self.note(check())?.is_none() {
                break;
            }
            manifest = Some(self.index.load(&mut FrameReader::open(disk, &name)?)?);
        }
        Ok(manifest)
    }

    /// Entries past a hole are not applied: the places that they name would mean other messages.
    fn apply(&mut self, disk: &dyn Disk, id: GroupId, entries: &Entries) -> Result<State, Error> {
        let live = self.index.liveness(id)?;
        let (mut state, hole) = (State::new(Rows::new(self.index.tree(id).clone()), live)?, entries.hole());
        if let Some((index, after)) = hole.filter(|_| !self.log.has_gap) {
            let problem = format!("entry {index} of {id} is missing before it");
            self.findings.faults.push(disk.damage(&after.segment.to_string(), after.offset.into(), problem));
            self.findings.has_gap = true;
        }
        for entry in entries.all() {
            match &entry.payload {
                EntryPayload::Normal(proposal) if hole.is_some_and(|(hole, _)| entry.log_id.index > hole) => {
                    self.give_up(proposal)
                }
                EntryPayload::Normal(proposal) => drop(state.apply(proposal)?),
                _ => {}
            }
        }
        self.save(id, &mut state).map(|()| state)
    }

    fn give_up(&mut self, proposal: &Proposal) {
        for command in proposal.commands.iter() {
            if let Command::Outbox(to, OutboxCommand::Store(intake)) = command
                && intake.admitted > 0
            {
                let (to, from, count) = (to.clone(), intake.from.clone(), intake.admitted.into());
                Loss { to, from, first: None, count, sent_at: [intake.at; 2] }
                    .add_to(&mut self.findings.losses);
            }
        }
    }

    fn save(&self, id: GroupId, state: &mut State) -> Result<(), Error> {
        state.rows.freeze().iter().try_for_each(|(key, row)| self.index.write(id, key, row.as_deref()))?;
        state.rows.thaw();
        Ok(())
    }

    fn check_bodies(&mut self, id: GroupId, mut state: State) -> Result<(), Error> {
        let (mut lost_in, mut after) = (BTreeMap::<Name, HashSet<Location>>::new(), None);
        while let (rows, bodies) = index::chunk(self.index.tree(id), after.as_ref())?
            && let Some((last, _)) = rows.last()
        {
            let mut lost = HashSet::new();
            for body in bodies {
                lost.extend(self.log.body(body)?.is_none().then_some(body));
                self.progress.advance(body.len.into());
            }
            for (key, row) in &rows {
                if key[0] == Table::Outboxes as u8 {
                    self.findings.sound += waiting(&state, &name_in(key, 0)?)?;
                }
                for body in bodies_in_row(key, row)?.into_iter().filter(|body| lost.contains(body)) {
                    lost_in.entry(name_in(key, 0)?).or_default().insert(body);
                }
            }
            after = Some(last.clone());
        }
        for (name, lost) in lost_in {
            let before = waiting(&state, &name)?;
            let news = state.write_off(&name, &lost, Timestamp::now(), &mut self.findings.losses)?;
            news.into_iter().for_each(|body| self.log.note_lost(body));
            self.findings.sound -= before - waiting(&state, &name)?;
        }
        self.save(id, &mut state)
    }

    /// Makes a store on an empty disk, in which each message whose body is lost is a dead letter.
    /// It reads on the calling thread, for a program that has nothing else to do.
    pub async fn salvage(mut self, into: StoreOptions) -> Result<Findings, Error> {
        let mut restoring = Restoring::begin(into).await?;
        for id in GroupId::all() {
            self.index.visit_bodies(id, |_, bodies| self.progress.expect(weight(&bodies)))?;
        }
        for id in GroupId::all() {
            let mut after = None;
            while let (rows, bodies) = index::chunk(self.index.tree(id), after.as_ref())?
                && let Some((last, _)) = rows.last()
            {
                for some in steps(&bodies) {
                    let read =
                        |body: &Location| Ok(self.log.body(*body)?.unwrap_or_else(|| body.shape().blank()));
                    let payload = some.iter().map(read).collect::<Result<Vec<Bytes>, Error>>()?.concat();
                    restoring.take(piece(id, &Part::Bodies(some.to_vec()), payload.into())).await?;
                    self.progress.advance(weight(some));
                }
                restoring.take(piece(id, &Part::Rows, codec::encode(&rows).into())).await?;
                after = Some(last.clone());
            }
        }
        restoring.finish().await.map(|()| self.findings)
    }
}

fn weight(bodies: &[Location]) -> u64 {
    bodies.iter().map(|body| u64::from(body.len)).sum()
}

fn waiting(state: &State, name: &Name) -> Result<u64, Error> {
    Ok(state.outbox(name)?.load.iter().map(|load| load.count).sum())
}
