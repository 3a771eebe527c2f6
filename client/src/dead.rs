//! Dead letters: making, reading, replaying and purging them.

use std::ops::Range;

use bytes::Bytes;
use waypost_transport::{
    call::{DirectoryRequest, OutboxRequest, Request, Response},
    dead::{DeadPage, DeadRequest},
    message::records,
};

use crate::{
    Client, Death, Delivery, Error, Fate, Headers, Lane, MessageId, Name, Seq, Timestamp, Verdict,
    requests::{all_pages, expect},
};

/// A message that will not be delivered unless it is replayed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadLetter {
    /// The id that it had.
    pub id: MessageId,
    /// The sender.
    pub from: Name,
    /// The lane.
    pub lane: Lane,
    /// When the relay took it.
    pub sent_at: Timestamp,
    /// Its headers.
    pub headers: Headers,
    /// Its body, unless that is damaged or it never had one.
    pub body: Option<Bytes>,
    /// How it died.
    pub death: Death,
}

/// Goes through an outbox's dead letters, oldest place first, without taking them.
#[derive(Debug)]
pub struct DeadLetters {
    client: Client,
    name: Name,
    rest: Range<Seq>,
}

impl DeadLetters {
    /// The next dead letters; none at the end.
    pub async fn next_page(&mut self) -> Result<Vec<DeadLetter>, Error> {
        if self.rest.is_empty() {
            return Ok(Vec::new());
        }
        let request = OutboxRequest::Dead(DeadRequest::List(self.rest.clone()));
        let reply = self.client.outbox(&self.name, request).await?;
        let DeadPage { runs, rest, payload } = expect!(reply, Response::Dead(page) => page)?;
        let (mut records, mut letters) = (records(&payload), Vec::new());
        for run in runs {
            for seq in run.seqs.clone() {
                let record = run.has_records.then(|| records.next()).flatten();
                let headers = record.as_ref().and_then(|record| record.decode_headers(&payload).ok());
                letters.push(DeadLetter {
                    id: MessageId { to: self.name.clone(), seq },
                    from: run.from.clone(),
                    lane: run.lane,
                    sent_at: run.sent_at,
                    headers: headers.unwrap_or_default(),
                    body: record.map(|record| payload.slice(record.body)),
                    death: run.death.clone(),
                });
            }
        }
        self.rest = rest;
        Ok(letters)
    }
}

impl Client {
    /// Every place in an outbox.
    pub const ALL: Range<Seq> = 0..Seq::MAX;

    /// Reads the dead letters at these places of an outbox.
    pub fn dead_letters(&self, name: &Name, seqs: Range<Seq>) -> DeadLetters {
        DeadLetters { client: self.clone(), name: name.clone(), rest: seqs }
    }

    /// For the outbox's peer and operators: stores dead letters afresh at the end of their outbox,
    /// and tells how many they were. Each gets a new id and all its attempts, and has no delay or
    /// time to live.
    pub async fn replay_dead(&self, name: &Name, seqs: Range<Seq>) -> Result<u64, Error> {
        self.in_steps(name, seqs, DeadRequest::Replay).await
    }

    /// For the outbox's peer and operators: discards dead letters, and tells how many they were.
    pub async fn purge_dead(&self, name: &Name, seqs: Range<Seq>) -> Result<u64, Error> {
        self.in_steps(name, seqs, DeadRequest::Purge).await
    }

    /// For operators: the outboxes that have dead letters, by name.
    pub async fn outboxes_with_dead(&self) -> Result<Vec<Name>, Error> {
        all_pages(|after| async move {
            expect!(self.directory(DirectoryRequest::WithDead(after)).await?, Response::Outboxes(page, next) => (page, next))
        })
        .await
    }

    /// For its sender and operators: makes a dead letter of a message, even one that is being worked
    /// on. Tells whether it was still there to cancel.
    pub async fn cancel(&self, id: &MessageId) -> Result<bool, Error> {
        expect!(self.outbox(&id.to, OutboxRequest::Cancel(id.seq)).await?, Response::Count(count) => count > 0)
    }

    async fn in_steps(
        &self,
        name: &Name,
        mut rest: Range<Seq>,
        request: fn(Range<Seq>) -> DeadRequest,
    ) -> Result<u64, Error> {
        let mut total = 0;
        while !rest.is_empty() {
            let (reply, count);
            reply = self.outbox(name, OutboxRequest::Dead(request(rest))).await?;
            (count, rest) = expect!(reply, Response::Step(count, rest) => (count, rest))?;
            total += count;
        }
        Ok(total)
    }
}

impl Delivery {
    /// Counts a failed attempt, on the relay's disk. On [`Fate::Again`] the message keeps its slot in
    /// the ack window: try it again after the backoff, or leave that to
    /// [`Receiver::put_back`](crate::Receiver::put_back).
    pub async fn fail(&self, why: &str) -> Result<Fate, Error> {
        self.judge(Verdict::fail(why)).await
    }

    /// Makes it a dead letter at once.
    pub async fn reject(&self, why: &str) -> Result<(), Error> {
        self.judge(Verdict::Reject { why: why.into() }).await.map(drop)
    }

    async fn judge(&self, verdict: Verdict) -> Result<Fate, Error> {
        self.shared().judge(self.seq(), verdict).await
    }
}

impl Client {
    /// As [`Delivery::fail`] or [`Delivery::reject`], for a message of this peer's outbox by its position.
    pub async fn judge(&self, seq: Seq, verdict: Verdict) -> Result<Fate, Error> {
        self.shared().judge(seq, verdict).await
    }
}

impl crate::client::Shared {
    async fn judge(&self, seq: Seq, verdict: Verdict) -> Result<Fate, Error> {
        let request = OutboxRequest::Judge { seq, mark: rand::random(), verdict: verdict.abridged() };
        let reply = self.in_time(self.await_reply(Request::Outbox(self.name.clone(), request))).await?;
        expect!(reply, Response::Fate(fate) => fate)
    }
}
