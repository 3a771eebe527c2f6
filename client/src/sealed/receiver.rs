//! A receiver that opens what it receives.

use std::{collections::VecDeque, ops::Range, time::Duration};

use tokio::task::JoinHandle;
use waypost_storage::joined;

use super::{Opener, ROUND, SealedError};
use crate::{Claim, Client, Delivery, Lane, Load, Pull, ReceiveOptions, Receiver, Seq, Seqs};

/// What becomes of a sealed message while there is no opener.
#[derive(PartialEq)]
enum Keyless {
    Logged,
    Counted,
    Passed,
}

/// A [`Receiver`] whose sealed messages come opened, in their place among the plain ones.
pub struct SealedReceiver {
    client: Client,
    options: ReceiveOptions,
    /// `None` while it is being replaced.
    receiver: Option<Receiver>,
    opener: Option<Opener>,
    keyless: Keyless,
    unopened: u64,
    opening: Option<JoinHandle<Result<Vec<Delivery>, SealedError>>>,
    ready: VecDeque<Delivery>,
    /// What was put back on the normal lane. While there is any, `ready` waits behind it.
    put_back: Seqs,
    /// What passes `ready`: the control lane, and what was put back and is due.
    ahead: VecDeque<Delivery>,
    /// How many more messages the caller may have, and the relay will deliver.
    wanted: u64,
    coming: u64,
    /// Under a limit, what was taken from the first receiver. Most messages only extend the last range.
    taken: Vec<Range<Seq>>,
    /// The same, once a second receiver brings it again.
    repeats: Seqs,
}

impl SealedReceiver {
    /// Wraps a receiver that `client` got with `options`. Until it has an opener, sealed messages are
    /// logged and left in the outbox.
    pub fn new(client: &Client, receiver: Receiver, options: ReceiveOptions) -> Self {
        let limit = options.limit.unwrap_or(u64::MAX);
        Self {
            client: client.clone(),
            options,
            receiver: Some(receiver),
            opener: None,
            keyless: Keyless::Logged,
            unopened: 0,
            opening: None,
            ready: VecDeque::new(),
            put_back: Seqs::default(),
            ahead: VecDeque::new(),
            wanted: limit,
            coming: limit,
            taken: Vec::new(),
            repeats: Seqs::default(),
        }
    }

    /// Has it open with `opener`.
    pub fn open_with(&mut self, opener: Opener) {
        self.opener = Some(opener.afresh());
    }

    /// Has it yield sealed messages as they are while it has no opener.
    pub fn pass_ciphertext(&mut self) {
        self.keyless = Keyless::Passed;
    }

    /// Has it log nothing of what it has no opener for. The caller reads [`SealedReceiver::unopened`].
    pub fn count_ciphertext(&mut self) {
        self.keyless = Keyless::Counted;
    }

    /// How many sealed messages it has left in the outbox for want of an opener.
    pub fn unopened(&self) -> u64 {
        self.unopened
    }

    /// As [`Receiver::next`].
    pub async fn next(&mut self) -> Result<Delivery, SealedError> {
        loop {
            if let Some(delivery) = self.next_opened().await? {
                return Ok(delivery);
            }
            let delivery = self.receiver().await?.next().await?;
            self.take(delivery);
        }
    }

    /// As [`Receiver::try_next`]. It is also `None` while messages are being opened.
    pub fn try_next(&mut self) -> Option<Delivery> {
        while self.ready.is_empty() && self.ahead.is_empty() && self.opening.is_none() && self.wanted > 0 {
            let delivery = self.receiver.as_mut()?.try_next()?;
            self.take(delivery);
        }
        self.pop()
    }

    /// As [`Receiver::next_ready`].
    pub async fn next_ready(&mut self) -> Result<Option<Delivery>, SealedError> {
        let mut flushed = false;
        loop {
            if let Some(delivery) = self.next_opened().await? {
                return Ok(Some(delivery));
            }
            match (self.receiver().await?.next_ready().await?, &self.opener) {
                (Some(delivery), _) => {
                    flushed = false;
                    self.take(delivery);
                }
                // The ack window may be full of messages that could not be opened.
                (None, Some(opener)) if !flushed => {
                    opener.flush().await?;
                    flushed = true;
                }
                (None, _) => return Ok(None),
            }
        }
    }

    /// As [`Receiver::pull`].
    pub async fn pull(&mut self, pull: Pull, most: u64) -> Result<(), SealedError> {
        Ok(self.receiver().await?.pull(pull, most).await?)
    }

    /// As [`Receiver::await_hold`].
    pub async fn await_hold(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            receiver.await_hold().await;
        }
    }

    /// As [`Receiver::put_back`].
    pub fn put_back(&mut self, delivery: Delivery, after: Duration) {
        let Some(receiver) = &mut self.receiver else { return };
        if delivery.lane() == Lane::Normal {
            self.put_back.insert(delivery.seq()..delivery.seq() + 1);
        }
        receiver.put_back(delivery, after);
    }

    /// Gives up the outbox, and then does as [`Opener::close`].
    pub async fn close(self) -> Result<(), SealedError> {
        drop(self.receiver);
        match self.opener {
            Some(opener) => opener.close().await,
            None => Ok(()),
        }
    }

    fn pop(&mut self) -> Option<Delivery> {
        let left = self.wanted.checked_sub(1)?;
        let next = self.ahead.pop_front().or_else(|| self.ready.pop_front_if(|_| self.put_back.is_empty()));
        next.inspect(|_| self.wanted = left)
    }

    async fn next_opened(&mut self) -> Result<Option<Delivery>, SealedError> {
        if let Some(opening) = &mut self.opening {
            let opened = opening.await;
            self.opening = None;
            self.ready.extend(joined(opened)?);
        }
        // They are the next receiver's now.
        if !self.ready.is_empty() && self.receiver.as_ref().is_some_and(Receiver::is_lost) {
            self.ready.clear();
        }
        Ok(self.pop())
    }

    /// The relay counts withheld messages against a limit, so one that they have used up is lifted.
    async fn receiver(&mut self) -> Result<&mut Receiver, SealedError> {
        if self.coming == 0 && self.wanted > 0 {
            (self.receiver, self.coming) = (None, u64::MAX);
            (self.options.claim, self.options.limit) = (Claim::Takeover, None);
            self.put_back.clear();
            self.repeats = self.taken.drain(..).collect();
        }
        Ok(match &mut self.receiver {
            Some(receiver) => receiver,
            none => none.insert(self.client.receive_with(self.options).await?),
        })
    }

    /// Counts a delivery, and tells whether it is new to this receiver. One that was put back is ready as it is.
    fn is_new(&mut self, delivery: &Delivery) -> bool {
        let seq = delivery.seq();
        if self.put_back.contains(&seq) {
            self.put_back.remove(seq..seq + 1);
            self.ahead.push_back(delivery.clone());
            return false;
        }
        if self.options.limit.is_none() {
            return delivery.is_live() || !self.repeats.contains(&seq);
        }
        self.coming = self.coming.saturating_sub(1);
        match self.taken.last_mut() {
            Some(last) if last.end == seq => last.end += 1,
            _ => self.taken.push(seq..seq + 1),
        }
        true
    }

    fn take(&mut self, first: Delivery) {
        if !self.is_new(&first) {
            return;
        }
        if self
            .opener
            .as_ref()
            .map_or(self.keyless == Keyless::Passed || !first.is_ciphertext(), |opener| opener.passes(&first))
        {
            let queue = if first.lane() == Lane::Control { &mut self.ahead } else { &mut self.ready };
            return queue.push_back(first);
        }
        if self.opener.is_none() {
            self.unopened += 1;
            if self.keyless == Keyless::Logged {
                tracing::warn!("{} is sealed, and left in the outbox: this home lacks its keys", first.id());
            }
            return;
        }
        let (mut load, mut batch) = (Load::one(first.body().len()), vec![first]);
        while load.count < ROUND.count
            && load.bytes < ROUND.bytes
            && let Some(delivery) = self.receiver.as_mut().and_then(Receiver::try_next)
        {
            load += Load::one(delivery.body().len());
            batch.extend(self.is_new(&delivery).then_some(delivery));
        }
        self.opening = self.opener.as_ref().map(|opener| tokio::spawn(opener.open(batch)));
    }
}
