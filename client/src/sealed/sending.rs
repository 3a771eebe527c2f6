//! Sending in rounds: ask the relay, take the turn, seal, commit, transmit, and wait for the answers.
//!
//! The turn lasts until the answers are in. So the relay stores a group's messages in the order of their
//! generations whichever processes send them, and an outage finds one round sealed at most.

use std::time::Duration;

use futures_util::future::try_join;
use waypost_transport::{
    message::{encode_headers, push_record},
    sealing::MARK,
};

use super::{
    ROUND, Sealed, SealedError,
    envelope::OVERHEAD,
    relay,
    route::Route,
    turn::{Kept, Turn, route_file},
    vault::blocking,
};
use crate::{
    Client, Headers, Key, Load, Message, Name, NotStored, Outcome, Receipt, Refusal, Schedule, Seqs,
    SizeLimit, Timestamp,
};

/// A recipient gets a new group at its request no more often than this.
const OBLIGE_EVERY: Duration = Duration::from_secs(1);

/// A message to seal.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Note {
    /// Its body.
    pub body: Vec<u8>,
    /// Its headers, which are sealed with the body.
    pub headers: Headers,
    /// As [`Message::key`]. The relay sees it.
    pub key: Option<Key>,
    /// As [`Message::ttl`], counted from the send. The relay sees it.
    pub ttl: Option<Duration>,
}

impl Note {
    /// One with only a body.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// `None` if the relay would refuse it, sealed, for its size.
    fn admit(self, limit: SizeLimit, now: Timestamp) -> Option<Kept> {
        let (headers, mut record) = (encode_headers(&self.headers), Vec::new());
        limit.allows(headers.len(), headers.len() + self.body.len() + OVERHEAD).then(|| {
            push_record(&mut record, &headers, &self.body);
            let expires = self.ttl.map(|ttl| now.plus(ttl));
            Kept { record: record.into(), key: self.key, expires, again: false, envelope: Default::default() }
        })
    }
}

/// How a sealed send ended.
#[derive(Debug, Clone)]
#[must_use]
pub struct Sent {
    /// One for each message. None is stored after one that was not.
    pub outcomes: Vec<Outcome>,
    /// What kept the refused ones from being sealed, if that is why they are refused.
    pub fault: Option<SealedError>,
}

/// What [`Sealed::mend`] did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mended {
    /// Messages that were sealed again and stored.
    pub resealed: u64,
    /// Messages that will never be opened.
    pub lost: u64,
}

/// Runs a step of a turn off the async threads. The lock stays with the step if the caller stops waiting.
async fn step<T: Send + 'static>(
    mut turn: Turn,
    work: impl FnOnce(&mut Turn) -> Result<T, SealedError> + Send + 'static,
) -> Result<(Turn, T), SealedError> {
    blocking(move || work(&mut turn).map(|done| (turn, done))).await
}

fn failure_in(outcomes: &[Outcome]) -> Option<NotStored> {
    outcomes.iter().find_map(|outcome| outcome.clone().into_result().err())
}

impl Sealed {
    /// Seals messages for `to`, and returns when the relay has answered for all of them. A round of up to
    /// 1,024 costs two round trips and four syncs, so give it many at once.
    ///
    /// It first does what [`Sealed::mend`] does. If it is cancelled, the outcomes are unknown.
    pub async fn send(&self, client: &Client, to: &Name, notes: Vec<Note>) -> Sent {
        let (total, limit, now) = (notes.len(), client.size_limit(), Timestamp::now());
        let mut waiting = notes.into_iter().map_while(|note| note.admit(limit, now)).fuse().peekable();
        let (mut sent, mut round) =
            (Sent { outcomes: Vec::with_capacity(total), fault: None }, Vec::<Kept>::new());
        let refusal = loop {
            let mut load = round.iter().fold(Load::ZERO, |load, kept| load + Load::one(kept.record.len()));
            while let Some(kept) = waiting.next_if(|_| load.count < ROUND.count && load.bytes < ROUND.bytes) {
                load += Load::one(kept.record.len());
                round.push(kept);
            }
            if round.is_empty() {
                break Refusal::TooLarge;
            }
            let transmitted = async {
                let (turn, _) = self.begin(client, to).await?;
                transmit(client, turn, std::mem::take(&mut round)).await
            };
            let outcomes;
            (_, outcomes, round) = match transmitted.await {
                Ok(transmitted) => transmitted,
                Err(fault) => break sent.fault.insert(fault).refusal(),
            };
            let failure = failure_in(&outcomes);
            sent.outcomes.extend(outcomes);
            match failure {
                None => {}
                Some(NotStored::Refused(refusal)) => break refusal,
                Some(NotStored::Unknown) => break Refusal::Unavailable,
            }
        };
        sent.outcomes.resize(total, Outcome::Refused(refusal));
        sent
    }

    /// Reads the report of `to`: forgets what it has confirmed, and seals again, once and in a new group,
    /// what it could not open.
    pub async fn mend(&self, client: &Client, to: &Name) -> Result<Mended, SealedError> {
        let (turn, mended) = self.begin(client, to).await?;
        step(turn, Turn::commit).await.map(|_| mended)
    }

    /// As [`Client::receipt_for_all`], for sealed messages. A recipient also acknowledges what it cannot open,
    /// so this goes on to [`Sealed::mend`], and waits for whatever was sealed again. Safe to cancel.
    pub async fn receipt(&self, client: &Client, to: &Name, seqs: Seqs) -> Result<Receipt, SealedError> {
        self.receipt_since(client, to, seqs, self.lost(to).await?).await
    }

    /// How many messages to `to` this home has given up on.
    pub async fn lost(&self, to: &Name) -> Result<u64, SealedError> {
        Ok(self.route(to).await?.lost)
    }

    /// As [`Sealed::receipt`], for messages of several sends, of which a later one may have given up on an
    /// earlier. `lost` is what [`Sealed::lost`] said before the first.
    pub async fn receipt_since(
        &self,
        client: &Client,
        to: &Name,
        mut seqs: Seqs,
        lost: u64,
    ) -> Result<Receipt, SealedError> {
        let (mut awaited, mut worst) = (Seqs::default(), Receipt::Acknowledged);
        let start = seqs.first().map_or(0, |first| first.start);
        while !seqs.is_empty() {
            awaited.add(&seqs);
            worst = worst.max(client.receipt_for_all(to, seqs).await?);
            self.mend(client, to).await?;
            // Another process may have done the mending.
            let route = self.route(to).await?;
            if route.lost > lost {
                return Err(SealedError::Lost(to.clone(), route.lost - lost));
            }
            seqs = route.resent.within(start..u64::MAX).collect();
            seqs.subtract(&awaited);
        }
        Ok(worst)
    }

    async fn route(&self, to: &Name) -> Result<Route, SealedError> {
        let (vault, file) = (self.vault.clone(), route_file(to));
        blocking(move || vault.load_or_forget(&file)).await
    }

    /// Takes the turn for `to`, and deals with what it has reported.
    async fn begin(&self, client: &Client, to: &Name) -> Result<(Turn, Mended), SealedError> {
        // Asked before the lock is taken, which gives other processes their chance at it.
        let (listing, report) = try_join(relay::look_up(client, to), relay::fetch_report(client, to)).await?;
        let key = listing.ok_or_else(|| SealedError::NoKeys(to.clone()))?.key;
        let lock = client.shared().in_time(async { Ok(self.vault.lock_peer(to).await) }).await;
        let lock = lock.map_err(|_| SealedError::Busy(self.vault.peer_lock_path(to)))??;
        let (vault, name) = (self.vault.clone(), to.clone());
        let mut turn = blocking(move || Turn::begin(vault, lock, name, key, report)).await?;
        let (resealed, lost) = (turn.route.resealed, turn.lost);
        while !turn.route.failed.is_empty() {
            turn = reseal(client, turn).await?;
        }
        let mended = Mended { resealed: turn.route.resealed - resealed, lost: turn.route.lost - lost };
        if mended.resealed > 0 {
            tracing::warn!("{to} could not open {} sealed messages, which were sent again", mended.resealed);
        }
        Ok((turn, mended))
    }
}

/// Sends the leading messages that are sealed already or, if none is, seals and sends all. Returns their
/// outcomes, and the other messages.
async fn transmit(
    client: &Client,
    turn: Turn,
    mut messages: Vec<Kept>,
) -> Result<(Turn, Vec<Outcome>, Vec<Kept>), SealedError> {
    let (mut turn, (reused, mut messages)) =
        step(turn, |turn| Ok((turn.reuse(&mut messages)?, messages))).await?;
    let mut rest = Vec::new();
    if reused > 0 {
        rest = messages.split_off(reused);
    } else {
        let package = if turn.route.has_room(messages.len() as u64) {
            None
        } else {
            if turn.route.asked {
                let since = Timestamp::now().since(turn.route.obliged_at);
                tokio::time::sleep(OBLIGE_EVERY.saturating_sub(since)).await;
            }
            let package = relay::claim_package(client, &turn.to).await?;
            Some(package.ok_or_else(|| SealedError::NoKeys(turn.to.clone()))?)
        };
        let seal = move |turn: &mut Turn| {
            package.map_or(Ok(()), |package| turn.renew(&package))?;
            turn.seal(&mut messages).map(|()| messages)
        };
        (turn, messages) = step(turn, seal).await?;
    }
    let (mark, mut chain) = (Headers::from([(MARK.0.into(), MARK.1.into())]), client.chain(&turn.to));
    let (mut pending, now) = (Vec::with_capacity(messages.len()), Timestamp::now());
    for Kept { envelope, key, expires, .. } in messages {
        let message =
            Message::new(&envelope).headers(&mark).timing(Schedule { due: None, expires }.left_at(now));
        pending.push(chain.send(key.into_iter().fold(message, Message::key)).await);
    }
    let mut outcomes = Vec::with_capacity(pending.len());
    for pending in pending {
        outcomes.push(pending.await);
    }
    Ok((turn, outcomes, rest))
}

/// Handles the oldest failures.
async fn reseal(client: &Client, turn: Turn) -> Result<Turn, SealedError> {
    let (mut turn, failures) = step(turn, |turn| turn.next_failures()).await?;
    let Some((numbers, mut messages, mut lost)) = failures else { return Ok(turn) };
    let (total, mut stored) = (messages.len() as u64, Seqs::default());
    while !messages.is_empty() {
        let outcomes;
        (turn, outcomes, messages) = transmit(client, turn, messages).await?;
        let failure = failure_in(&outcomes);
        stored.extend(outcomes.into_iter().flat_map(Outcome::into_result).map(|id| id.seq..id.seq + 1));
        match failure {
            None => {}
            // The relay's limit has shrunk. Waiting would hold up every later message for good.
            Some(NotStored::Refused(Refusal::TooLarge)) => break,
            Some(failure) => return Err(SealedError::NotResent(turn.to.clone(), failure)),
        }
    }
    lost += total - stored.count();
    let route = &mut turn.route;
    route.resent.add(&stored);
    (route.resealed, route.lost) = (route.resealed + stored.count(), route.lost + lost);
    route.handle(&numbers);
    step(turn, Turn::commit).await.map(|(turn, ())| turn)
}
