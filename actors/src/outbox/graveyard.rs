//! Requests that make dead letters, and those that read, replay or purge them.

use std::{
    ops::{ControlFlow, Range},
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::time::Instant;
use waypost_storage::{
    Error,
    state::{OutboxCommand, Remains, Ruling, Slice, Whereabouts},
    store::GroupId,
};
use waypost_transport::{
    Kind, Lane, Load, Name, Seq, Timestamp,
    budget::Permit,
    call::{Denial, PAGE, Response},
    dead::{DeadPage, DeadRequest, DeadRun, Reason},
    verdict::{Fate, Verdict},
};

use super::{
    Sequel,
    call::Call,
    desk::Desk,
    fetch::{Fetch, PARCEL, Step, join},
    served::Served,
};
use crate::{
    errand::{Errand, Finding},
    line::Line,
    site::Site,
};

/// A peer's verdict on a message of its own outbox.
pub(super) fn judge(desk: &mut Desk, call: Call, seq: Seq, mark: u64, verdict: Verdict) {
    let (seqs, retry) = ((seq..seq.saturating_add(1)).into(), desk.site.settings().terms().retry);
    let ruling = Ruling { seqs, verdict: verdict.abridged(), mark, retry, at: Timestamp::now() };
    call.submit(desk, OutboxCommand::Rule(ruling), |caller, id| Sequel::Judged(caller, id, seq));
}

pub(super) fn fate(desk: &Desk, seq: Seq) -> Result<Fate, Error> {
    Ok(match desk.read(|state, name| state.whereabouts(name, seq))? {
        Whereabouts::Live(.., setback) => {
            let setback = setback.unwrap_or_default();
            Fate::Again { attempts: setback.attempts, after: setback.not_before.since(Timestamp::now()) }
        }
        Whereabouts::Dead(_) => Fate::Dead,
        Whereabouts::Gone => Fate::Gone,
    })
}

/// Withdraws a message for its sender or an operator.
pub(super) fn cancel(desk: &Desk, line: &Line, seq: Seq) -> Result<Served, Error> {
    Ok(match desk.read(|state, name| state.whereabouts(name, seq))? {
        Whereabouts::Live(_, run, _) if run.from == line.name || line.rights().is_operator() => {
            Served::Propose(OutboxCommand::Withdraw(
                (seq..seq + 1).into(),
                Reason::Cancelled,
                Timestamp::now(),
            ))
        }
        // Another's message looks like none at all.
        _ => Served::Answer(Response::Count(0)),
    })
}

/// The next page of outboxes that have dead letters, from all shards.
pub(crate) async fn with_dead(site: &Arc<Site>, after: Option<Name>) -> Result<Response, Denial> {
    let mut names = Vec::new();
    for shard in GroupId::all().filter(|id| *id != GroupId::DIRECTORY) {
        match site.ask_leader(shard, Errand::WithDead(shard, after.clone()), Bytes::new()).await {
            Ok((Finding::Outboxes(found), _)) => names.extend(found),
            _ => return Err(Denial::Unavailable),
        }
    }
    names.sort();
    names.truncate(PAGE);
    let next = names.get(PAGE - 1).cloned();
    Ok(Response::Outboxes(names, next))
}

/// A request that needs bodies.
struct Visit {
    call: Call,
    span: Range<Seq>,
    replays: bool,
    fetch: Fetch,
}

/// A step's worth of dead letters, each with its records if it has any.
struct Exhumed {
    found: Vec<(Remains, Option<Bytes>)>,
    rest: Range<Seq>,
    /// A slot for each and one more, and their bytes.
    memory: Permit,
}

#[derive(Default)]
pub(super) struct Graveyard {
    visits: Vec<Visit>,
    /// By the replay whose commands are coming back. They come in order, and its answer last.
    revived: u64,
}

impl Graveyard {
    pub(super) fn call(
        &mut self,
        desk: &mut Desk,
        now: Instant,
        call: Call,
        request: DeadRequest,
    ) -> Result<(), Error> {
        let line = &call.caller.line;
        let replays = matches!(request, DeadRequest::Replay(_));
        let rights = line.rights();
        // A worker could have had any of a queue's jobs. Joining a channel shows nothing of its past.
        let works_it = desk.name.kind() == Kind::Queue && rights.may_read(&desk.name);
        let may_look =
            matches!(request, DeadRequest::List(_)) && (works_it || rights.may_look_into(&desk.name));
        match request {
            _ if !(may_look || line.name == desk.name || rights.is_operator()) => {
                call.reply(Err(Denial::Forbidden))
            }
            DeadRequest::Purge(span) => call.submit(desk, OutboxCommand::Clear(span), Sequel::Call),
            // The copies are written before the originals' space comes back.
            _ if replays && desk.site.store.space(now)?.free < desk.site.settings().min_free.0 => {
                call.reply(Err(Denial::DiskFull))
            }
            DeadRequest::List(span) | DeadRequest::Replay(span) => {
                // What is replayed and dies again lies beyond this, so a replay always ends.
                let end = span.end.min(desk.read(|state, name| state.outbox(name))?.last_seq + 1);
                self.visits.push(Visit { call, span: span.start..end, replays, fetch: Fetch::pooled(desk) });
            }
        }
        Ok(())
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.visits.is_empty()
    }

    pub(super) fn advance(&mut self, desk: &mut Desk, cx: &mut Context) -> Result<(), Error> {
        for mut visit in std::mem::take(&mut self.visits) {
            if visit.call.caller.line.has_ended() {
                continue;
            }
            match visit.exhume(desk, cx)? {
                Poll::Pending => self.visits.push(visit),
                Poll::Ready(exhumed) if visit.replays => exhumed.replay(desk, visit.call),
                Poll::Ready(exhumed) => exhumed.list(visit.call),
            }
        }
        Ok(())
    }

    pub(super) fn revived(&mut self, count: u64, last: Option<(Call, Range<Seq>)>) {
        self.revived += count;
        if let Some((call, rest)) = last {
            call.reply(Ok(Response::Step(std::mem::take(&mut self.revived), rest)));
        }
    }
}

impl Visit {
    fn exhume(&mut self, desk: &Desk, cx: &mut Context) -> Poll<Result<Exhumed, Error>> {
        let read = ready!(self.fetch.poll(cx))?;
        let (mut all, mut step, mut rest) = (Vec::new(), Step::new(PARCEL), self.span.end..self.span.end);
        desk.read(|state, name| {
            state.visit_dead(name, self.span.clone(), |remains| {
                if !step.takes(remains.run.as_ref().map(|(_, run)| run.body)) {
                    rest.start = remains.seqs.start;
                    return ControlFlow::Break(());
                }
                all.push(remains);
                ControlFlow::Continue(())
            })
        })?;
        let slice =
            |remains: &Remains| Some(Slice { run: remains.run.clone()?.1, seqs: remains.seqs.clone() });
        let slices: Vec<_> = all.iter().filter_map(slice).collect();
        let records = ready!(self.fetch.records(desk, cx, &read, slices.iter()));
        let bytes = records.iter().flatten().map(|records| records.len() as u64).sum();
        let outbound = &self.call.caller.line.outbound[Lane::Normal as usize];
        let memory = ready!(outbound.poll_take(Load::new(all.len() as u64 + 1, bytes), cx.waker()));
        let mut records = records.into_iter();
        let with_records = |remains: Remains| {
            let own = remains.run.as_ref().and_then(|_| records.next());
            let own = own.and_then(|own| {
                own.inspect_err(|error| tracing::error!(outbox = %desk.name, "{error}")).ok()
            });
            (remains, own)
        };
        Poll::Ready(Ok(Exhumed { found: all.into_iter().map(with_records).collect(), rest, memory }))
    }
}

impl Exhumed {
    fn list(self, call: Call) {
        let describe = |(Remains { seqs, death, run }, records): (Remains, Option<Bytes>)| {
            let (lane, from, sent_at) = match (run, &death.reason) {
                (Some((lane, run)), _) => (lane, run.from, run.sent_at),
                (None, Reason::Missed(channel, _)) => (Lane::Normal, channel.clone(), death.at),
                (None, reason) => unreachable!("a message that is {reason} has a run"),
            };
            (DeadRun { seqs, from, lane, sent_at, death, has_records: records.is_some() }, records)
        };
        let (runs, records): (_, Vec<_>) = self.found.into_iter().map(describe).unzip();
        let page = DeadPage { runs, rest: self.rest, payload: join(records.into_iter().flatten().collect()) };
        call.reply_with_bodies(Response::Dead(page), self.memory);
    }

    /// Those without records stay as they are.
    fn replay(mut self, desk: &mut Desk, call: Call) {
        let mut found: Vec<_> =
            self.found.into_iter().filter_map(|(remains, records)| Some((remains.seqs, records?))).collect();
        let Some(last) = found.pop() else { return call.reply(Ok(Response::Step(0, self.rest))) };
        let at = Timestamp::now();
        let mut revive = |(seqs, records): (Range<Seq>, Bytes), sequel| {
            // A slice would keep its whole run in the cache, uncounted.
            let body = Some(Bytes::copy_from_slice(&records).into());
            desk.submit(
                OutboxCommand::Revive(seqs, at),
                body,
                sequel,
                self.memory.split(Load::one(records.len())),
            );
        };
        found.into_iter().for_each(|part| revive(part, Sequel::Revived(None)));
        revive(last, Sequel::Revived(Some((call, self.rest))));
    }
}
