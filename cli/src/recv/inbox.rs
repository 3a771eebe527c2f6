//! Waiting for the outbox and for its messages, and knowing when to stop.

use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;
use waypost_client::{Claim, Client, Delivery, Error, HoldEnd, Pull, ReceiveOptions, sealed::SealedReceiver};

use crate::{context::Context, exit::Exit, sealed, terminal};

/// Once the wait has run out, how long a lost relay has to come back.
const COMEBACK: Duration = Duration::from_secs(10);

pub(crate) struct Inbox<'a> {
    client: &'a Client,
    receiver: SealedReceiver,
}

impl<'a> Inbox<'a> {
    /// Takes hold of the outbox. `None` if a standby's turn did not come within `wait`.
    pub(crate) async fn open(
        client: &'a Client,
        options: ReceiveOptions,
        wait: Option<Duration>,
    ) -> Result<Option<Self>> {
        let opened =
            |receiver| Some(Self { client, receiver: SealedReceiver::new(client, receiver, options) });
        let Some(wait) = wait else { return Ok(opened(client.receive_with(options).await?)) };
        // A standby asks outright first, so that the shortest wait still gets an outbox that is free.
        let is_standby = options.claim == Claim::Standby;
        let outright =
            ReceiveOptions { claim: if is_standby { Claim::IfFree } else { options.claim }, ..options };
        match while_reachable(client, client.receive_with(outright)).await? {
            Err(Error::HoldEnded(HoldEnd::Busy)) if is_standby => {}
            receiver => return Ok(opened(receiver?)),
        }
        match timeout(wait, client.receive_with(options)).await {
            Ok(receiver) => Ok(opened(receiver?)),
            Err(_) if client.is_connected() => Ok(None),
            Err(_) => Err(gone()),
        }
    }

    /// Opens sealed messages from now on, if the home has the keys.
    pub(crate) async fn unseal(&mut self, context: &Context, acknowledge: bool) -> Result<()> {
        sealed::unseal(&mut self.receiver, context, self.client, acknowledge).await.map(drop)
    }

    /// Tells senders what was opened. The next receiver makes up for a failure.
    pub(crate) async fn close(self) {
        if self.client.is_connected()
            && let Ok(Err(error)) = while_reachable(self.client, self.receiver.close()).await
            && sealed::exit_of(&error) != Exit::Refused
        {
            terminal::note(format_args!("senders of sealed messages may lack a report: {error}"));
        }
    }

    pub(crate) async fn pull(&mut self, pull: Pull, most: u64) -> Result<()> {
        Ok(while_reachable(self.client, self.receiver.pull(pull, most)).await??)
    }

    pub(crate) fn try_next(&mut self) -> Option<Delivery> {
        self.receiver.try_next()
    }

    /// The next message. `None` if none came within `wait` and the relay says that none is left,
    /// so that a slow link is never taken for an empty outbox. Safe to cancel.
    pub(crate) async fn next(&mut self, wait: Option<Duration>) -> Result<Option<Delivery>> {
        let Some(wait) = wait else { return Ok(Some(self.receiver.next().await?)) };
        if let Ok(delivery) = timeout(wait, self.receiver.next()).await {
            return Ok(Some(delivery?));
        }
        let left = async {
            if let Some(delivery) = self.receiver.next_ready().await? {
                return Ok(Some(delivery));
            }
            // The ack window may have been full of messages whose acknowledgements were under way.
            self.client.confirm_acks().await?;
            self.receiver.next_ready().await
        };
        Ok(while_reachable(self.client, left).await??)
    }
}

/// Runs `work` for as long as it takes, unless the relay stays lost.
async fn while_reachable<T>(client: &Client, work: impl Future<Output = T>) -> Result<T> {
    let mut events = client.events();
    let mut until_connected_is = async |wanted| {
        while client.is_connected() != wanted {
            events.recv().await.ok();
        }
    };
    let lost = async {
        until_connected_is(false).await;
        while timeout(COMEBACK, until_connected_is(true)).await.is_ok() {
            until_connected_is(false).await;
        }
    };
    tokio::select! {
        biased;
        done = work => Ok(done),
        () = lost => Err(gone()),
    }
}

fn gone() -> anyhow::Error {
    Exit::Unreachable.because("the relay is unreachable, so messages may be left, or come again")
}
