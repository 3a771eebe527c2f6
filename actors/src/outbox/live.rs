//! Live messages on their way in, and the keys that tie one to its stored twin.
//!
//! A stored message does not carry its key to the recipient. So when it follows a live one with
//! the same key, it is given the header that the live one had, and the recipient's client shows
//! only the first. When it came first, the live one is dropped here.

use std::time::Duration;

use bytes::Bytes;
use hashlink::LinkedHashMap;
use tokio::time::Instant;
use waypost_storage::{Error, state::OutboxCommand};
use waypost_transport::{
    Kind, Lane, Load, Name, Refusal, Seqs, Timestamp,
    call::{Denial, Response},
    channel::Via,
    frame::{RelayFrame, Run, Turn},
    live::{Live, TWIN},
    message::{self, Key, Record, encode_headers, push_record, records},
    peer::Flow,
};

use super::{Outbox, Sequel, call::Call, desk::Desk};
use crate::{line::Line, session::ToSession};

/// How long, and how many, keys of live messages an outbox remembers.
const KEY_SPAN: Duration = Duration::from_secs(60);
const MAX_KEYS: usize = 1024;

/// A live message as one recipient gets it.
pub(crate) struct Flash {
    pub(crate) from: Name,
    pub(crate) via: Option<Via>,
    pub(crate) payload: Bytes,
}

impl Flash {
    /// Returns whether the link had room for it.
    pub(super) fn send(self, line: &Line, turn: Turn) -> bool {
        let (Self { from, via, payload }, lane) = (self, Lane::Normal);
        let Some(memory) = line.outbound[lane as usize].try_take(Load::one(payload.len())) else {
            return false;
        };
        let run = Run {
            from,
            lane,
            first: 0,
            count: 1,
            sent_at: Timestamp::now(),
            redelivered: false,
            via,
            wakes: true,
        };
        line.mailbox.post(ToSession::Emit(lane, RelayFrame::Live(turn, run, payload)), memory);
        true
    }
}

/// By sender and key, oldest first.
#[derive(Default)]
pub(super) struct Twins(LinkedHashMap<(Name, String), Instant>);

impl Twins {
    /// Forgets the keys that are too old, and returns when all will be.
    pub(super) fn expire(&mut self, now: Instant) -> Option<Instant> {
        while self.0.len() > MAX_KEYS || self.0.front().is_some_and(|(_, until)| now >= *until) {
            self.0.pop_front();
        }
        self.0.back().map(|(_, until)| *until)
    }

    /// A batch's payload, with the header on each message whose twin went before it.
    pub(super) fn mark(&self, from: &Name, keys: &[Key], payload: Bytes) -> Bytes {
        let has_twin = |key: &Key| self.0.contains_key(&(from.clone(), key.as_str().into()));
        if self.0.is_empty() || !keys.iter().any(has_twin) {
            return payload;
        }
        let mut marked = Vec::with_capacity(payload.len());
        for (record, key) in records(&payload).zip(keys) {
            push_marked(&mut marked, &payload, &record, Some(key).filter(|key| has_twin(key)));
        }
        marked.into()
    }
}

fn push_marked(out: &mut Vec<u8>, payload: &[u8], record: &Record, key: Option<&Key>) {
    let mut headers = record.decode_headers(payload).expect("checked on arrival");
    headers.extend(key.map(|key| (TWIN.into(), key.as_str().into())));
    push_record(out, &encode_headers(&headers), &payload[record.body.clone()]);
}

/// Takes the sender's token if it lets the message through.
fn refusal(desk: &Desk, line: &Line, now: Instant, payload: &[u8]) -> Result<Option<Refusal>, Error> {
    let is_over_rate = |rate| desk.spend(line, now, rate, 1) == 0;
    Ok(
        if !matches!(desk.name.kind(), Kind::Peer | Kind::Channel)
            || desk.peer.sealed_only
            || !desk.takes_from(&line.name, &line.rights())?
        {
            Some(Refusal::Forbidden)
        } else if message::count_within(payload, desk.site.settings().size_limit().on(Lane::Control)) == 0 {
            Some(Refusal::TooLarge)
        } else if desk.flow() != Flow::Open {
            Some(Refusal::Paused)
        } else {
            line.rights().rate.is_some_and(is_over_rate).then_some(Refusal::RateLimited)
        },
    )
}

impl Outbox {
    pub(super) fn offer_live(&mut self, now: Instant, call: Call, live: Live) -> Result<(), Error> {
        if let Some(refusal) = refusal(&self.desk, &call.caller.line, now, &live.record)? {
            call.reply(Err(Denial::Refused(refusal)));
            return Ok(());
        }
        let Some(key) = &live.key else { return self.pass_live(call, live) };
        self.twins.0.insert((call.caller.line.name.clone(), key.as_str().into()), now + KEY_SPAN);
        self.twins.expire(now);
        if !self.desk.has_submissions() {
            return self.pass_live(call, live);
        }
        // Its twin may be proposed and not yet applied. A command that does nothing waits that out.
        call.submit(&mut self.desk, OutboxCommand::Ack(Seqs::default()), |caller, id| {
            Sequel::Live(caller, id, live)
        });
        Ok(())
    }

    pub(super) fn pass_live(&mut self, call: Call, Live { record: payload, key }: Live) -> Result<(), Error> {
        let from = call.caller.line.name.clone();
        let is_stored = |key| self.desk.read(|state, name| state.knows_key(name, &from, key));
        let mut reached = 0;
        if !key.as_ref().map_or(Ok(false), is_stored)? {
            let mut marked = Vec::new();
            records(&payload).for_each(|record| push_marked(&mut marked, &payload, &record, key.as_ref()));
            if let Some(forwarder) = &mut self.forwarder {
                return forwarder.flash(&mut self.desk, call, marked.into());
            }
            reached = u64::from(self.flash(Flash { from, via: None, payload: marked.into() })?);
        }
        call.reply(Ok(Response::Count(reached)));
        Ok(())
    }

    /// Returns whether this outbox's receiver was given it.
    pub(super) fn flash(&self, flash: Flash) -> Result<bool, Error> {
        let desk = &self.desk;
        let is_held =
            desk.read(|state, name| Ok(state.focusing(name)?.holds(flash.via.as_ref()).is_some()))?;
        let is_blocked = desk.blocks(&flash.from)? && !desk.site.is_operator(&flash.from)?;
        Ok(desk.flow() == Flow::Open
            && !desk.peer.sealed_only
            && !is_held
            && !is_blocked
            && self.holds.flash(flash))
    }
}
