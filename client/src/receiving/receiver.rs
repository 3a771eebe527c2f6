//! The calls for receiving.

use std::{
    future::poll_fn,
    ops::Range,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::Stream;
use tokio::time::Instant;
use waypost_transport::{attention::AttentionRequest, call::Response, verdict::Retry};

use super::{Delivery, Hold, Receiving};
use crate::{Claim, Client, Error, Pull, Seq};

/// How to receive.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReceiveOptions {
    /// What to do about another receiver of the same name. By default the newest wins.
    pub claim: Claim,
    /// Has the relay deliver no more than this many messages, so that the others do not come to
    /// the next receiver marked as redelivered.
    pub limit: Option<u64>,
}

/// The peer's messages, in order within each lane, and each once however often the connection
/// is lost. It is also a [`Stream`], which ends after its first error.
///
/// When it is dropped, what was not acknowledged goes to the next receiver.
#[derive(Debug)]
pub struct Receiver {
    client: Client,
    failed: bool,
}

impl Client {
    /// Becomes the receiver of this peer's outbox, displacing any other.
    pub async fn receive(&self) -> Result<Receiver, Error> {
        self.receive_with(ReceiveOptions::default()).await
    }

    /// Becomes the receiver of this peer's outbox. It waits for a connection, and with
    /// [`Claim::Standby`] for its turn, without a time limit.
    pub async fn receive_with(&self, mut options: ReceiveOptions) -> Result<Receiver, Error> {
        if options.claim == Claim::Resume {
            options.claim = Claim::IfFree;
        }
        self.shared().receiving.lock().open(&options)?;
        let receiver = Receiver { client: self.clone(), failed: false };
        self.shared().wake_driver();
        poll_fn(|cx| receiver.with_hold(|hold| hold.poll_granted(cx.waker()))).await?;
        Ok(receiver)
    }

    /// Acknowledges messages of this peer's outbox by position, whoever received them.
    /// Positions that hold nothing are ignored.
    pub fn ack(&self, seqs: Range<Seq>) {
        self.shared().receiving.lock().acks.add(seqs, 0);
        self.shared().wake_driver();
    }

    /// Waits until every acknowledgement so far is on the relay's disk. Those messages are never
    /// delivered again.
    pub async fn confirm_acks(&self) -> Result<(), Error> {
        let shared = self.shared();
        let ticket = shared.receiving.lock().acks.hurry();
        shared.wake_driver();
        let confirmed = shared.until(|| shared.receiving.lock().acks.is_confirmed(ticket).then_some(()));
        shared.in_time(shared.while_running(confirmed)).await
    }
}

impl Receiver {
    fn with_hold<T>(&self, act: impl FnOnce(&mut Hold) -> T) -> T {
        let shared = self.client.shared();
        let Receiving { hold, acks, .. } = &mut *shared.receiving.lock();
        let hold = hold.as_mut().expect("a receiver has its hold");
        let outcome = act(hold);
        while let Some(seq) = hold.superfluous.pop() {
            acks.add(seq..seq + 1, 0);
            shared.wake_driver();
        }
        outcome
    }

    /// Has the relay deliver the oldest `most` of the messages that this peer's attention holds
    /// now. They come like any others; once this returns, [`Receiver::next_ready`] counts them in.
    /// A lost connection, a change of attention or another pull ends what is left of this one.
    pub async fn pull(&mut self, pull: Pull, most: u64) -> Result<(), Error> {
        let holding = || poll_fn(|cx| self.with_hold(|hold| hold.poll_holding(cx.waker())));
        // After a reconnect the request can overtake the hold, and is then not heard.
        let heard = async {
            loop {
                let request = AttentionRequest::Pull(holding().await?, pull.clone(), most);
                if self.client.attend(request).await? != Response::Count(0) {
                    return Ok(());
                }
            }
        };
        self.client.shared().in_time(heard).await
    }

    #[cfg(feature = "sealed")]
    pub(crate) fn is_lost(&self) -> bool {
        self.with_hold(|hold| hold.is_lost())
    }

    /// Waits for the next message. Safe to cancel.
    pub async fn next(&mut self) -> Result<Delivery, Error> {
        poll_fn(|cx| self.with_hold(|hold| hold.poll_next(cx.waker()))).await
    }

    /// As [`Receiver::next`], but it yields nothing while disconnected: a standby may have taken over.
    #[cfg(feature = "actor")]
    pub(crate) async fn next_held(&mut self) -> Result<Delivery, Error> {
        let poll = |hold: &mut Hold, waker: &_| {
            if hold.is_in_doubt(waker) { Poll::Pending } else { hold.poll_next(waker) }
        };
        poll_fn(|cx| self.with_hold(|hold| poll(hold, cx.waker()))).await
    }

    /// Waits out a lost connection, in which another receiver may have taken over unheard.
    /// [`Delivery::lost`] then knows whether one has.
    pub async fn await_hold(&mut self) {
        let poll = |hold: &mut Hold, waker: &_| {
            if hold.is_in_doubt(waker) { Poll::Pending } else { Poll::Ready(()) }
        };
        poll_fn(|cx| self.with_hold(|hold| poll(hold, cx.waker()))).await
    }

    /// Yields a message again after a backoff, of an hour at most, and nothing of its lane before it.
    pub fn put_back(&mut self, delivery: Delivery, after: Duration) {
        self.with_hold(|hold| hold.put_back(delivery, Instant::now() + after.min(Retry::LONGEST_BACKOFF)));
    }

    /// The next message, if it has already arrived.
    pub fn try_next(&mut self) -> Option<Delivery> {
        self.with_hold(Hold::take)
    }

    /// The next message, or `None` once the relay has said that it can deliver no more for now:
    /// the outbox is empty or paused, or the ack window is full. Safe to cancel.
    pub async fn next_ready(&mut self) -> Result<Option<Delivery>, Error> {
        let mut asked = false;
        poll_fn(|cx| {
            let (ready, has_frame) =
                self.with_hold(|hold| (hold.poll_ready(cx.waker(), &mut asked), hold.has_frame()));
            if has_frame {
                self.client.shared().wake_driver();
            }
            ready
        })
        .await
    }
}

impl Stream for Receiver {
    type Item = Result<Delivery, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        if self.failed {
            return Poll::Ready(None);
        }
        let next = std::task::ready!(self.with_hold(|hold| hold.poll_next(cx.waker())));
        self.failed = next.is_err();
        Poll::Ready(Some(next))
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.client.shared().receiving.lock().close();
        self.client.shared().wake_driver();
    }
}
