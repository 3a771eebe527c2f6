//! The requests that await a reply, and the reading of the outbox that replies come to.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::{sync::oneshot, time::Instant};
use waypost_transport::{
    frame::{ClientFrame, MAX_RANGES, Run},
    message::records,
    reply::{IN_REPLY_TO, Token},
};

use super::Reply;
use crate::{HoldEnd, Load, Name, ReplyTo, Seqs, Timestamp};

/// How long the acknowledgement of a reply waits for company. Each frame costs the relay a write.
const DELAY: Duration = Duration::from_millis(50);

struct Asker {
    /// The only peer whose reply counts, if that is known.
    asked: Option<Name>,
    answer: oneshot::Sender<Reply>,
}

/// Each asker is a caller that waits, and that removes itself on giving up.
pub(crate) struct Awaited {
    outbox: Name,
    askers: HashMap<Token, Asker>,
    /// The relay keeps the outbox until then, and for as long as it is read.
    kept_until: Option<Timestamp>,
    /// Whether the present connection has asked to read it.
    collecting: bool,
    /// Replies to acknowledge. Those that a lost connection leaves come again, and find no asker.
    taken: Seqs,
    taken_load: Load,
    /// A quarter of the ack window: acknowledged at once.
    threshold: Load,
    due: Option<Instant>,
}

impl Awaited {
    pub(crate) fn new(outbox: Name) -> Self {
        Self {
            outbox,
            askers: HashMap::default(),
            kept_until: None,
            collecting: false,
            taken: Seqs::default(),
            taken_load: Load::ZERO,
            threshold: Load::ZERO,
            due: None,
        }
    }

    pub(super) fn open(&mut self, asked: Option<Name>) -> (ReplyTo, oneshot::Receiver<Reply>) {
        let (token, (answer, answered)) = (Token::random(), oneshot::channel());
        self.askers.insert(token, Asker { asked, answer });
        (ReplyTo::new(self.outbox.clone(), token).expect("it is a reply outbox"), answered)
    }

    pub(super) fn abandon(&mut self, token: Token) {
        self.askers.remove(&token);
    }

    pub(super) fn is_kept_until(&self, time: Timestamp) -> bool {
        self.kept_until >= Some(time)
    }

    pub(super) fn kept(&mut self, until: Timestamp) {
        self.kept_until = Some(until);
    }

    /// Ends every wait, and returns the outbox if the relay may have it.
    pub(super) fn close(&mut self) -> Option<Name> {
        self.askers.clear();
        self.kept_until.take().map(|_| self.outbox.clone())
    }

    /// What nobody awaits, and what comes from another than was asked, is dropped.
    pub(crate) fn arrived(&mut self, now: Instant, run: &Run, payload: &Bytes) {
        for record in records(payload) {
            let mut headers = record.decode_headers(payload).expect("checked on arrival");
            let is_asked = |asker: &Asker| asker.asked.as_ref().is_none_or(|asked| *asked == run.from);
            let token = Token::of(&headers).filter(|token| self.askers.get(token).is_some_and(is_asked));
            if let Some(asker) = token.and_then(|token| self.askers.remove(&token)) {
                headers.remove(IN_REPLY_TO);
                // A slice would keep the whole frame for as long as any one reply.
                let body = Bytes::copy_from_slice(&payload[record.body]);
                asker.answer.send(Reply { from: run.from.clone(), headers, body }).ok();
            }
        }
        self.taken.add(&(run.first..run.first.saturating_add(run.count.into())).into());
        self.taken_load += Load::new(run.count.into(), payload.len() as u64);
        let due = if self.taken_load.fits(self.threshold) { now + DELAY } else { now };
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    /// Damaged replies are passed over, or they would hold up all later ones.
    pub(crate) fn ended(&mut self, now: Instant, end: &HoldEnd) {
        if let HoldEnd::Damaged { first, last } = *end {
            tracing::error!("replies are lost: {end}");
            self.taken.add(&(first..last.saturating_add(1)).into());
            self.due = Some(now);
        }
        self.collecting = false;
    }

    pub(crate) fn next_frame(&mut self, now: Instant) -> Option<ClientFrame> {
        if self.due.is_some_and(|due| now >= due) {
            let seqs = self.taken.take_ranges(MAX_RANGES);
            (self.due, self.taken_load) = (self.due.filter(|_| !self.taken.is_empty()), Load::ZERO);
            return Some(ClientFrame::Collected(self.outbox.clone(), seqs));
        }
        if self.collecting || self.askers.is_empty() || self.kept_until.is_none() {
            return None;
        }
        self.collecting = true;
        Some(ClientFrame::Collect(self.outbox.clone()))
    }

    pub(crate) fn due(&self) -> Option<Instant> {
        self.due
    }

    pub(crate) fn connected(&mut self, window: Load) {
        self.threshold = window.part(4);
        (self.collecting, self.taken, self.taken_load, self.due) = (false, Seqs::default(), Load::ZERO, None);
    }
}
