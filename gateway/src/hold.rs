//! Turns at a client's one receiver. The newest reader wins, as it does at the relay.

use std::sync::Arc;

use futures_util::TryFutureExt;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;
use waypost_client::{
    Claim, Client, Delivery, Error, HoldEnd, InvalidName, Kind, Pull, ReceiveOptions, sealed::SealedReceiver,
};

use crate::sealing::{Sealer, client_error};

/// Tells an earlier party that a later one has come.
#[derive(Default)]
pub(crate) struct Newest(Mutex<CancellationToken>);

impl Newest {
    /// Cancels the last token that was given out, and gives out another.
    pub(crate) fn enter(&self) -> CancellationToken {
        let token = CancellationToken::new();
        std::mem::replace(&mut *self.0.lock(), token.clone()).cancel();
        token
    }
}

/// Runs `work`, unless a later party comes first.
pub(crate) async fn while_newest<T>(
    superseded: &CancellationToken,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    superseded.run_until_cancelled(work).await.unwrap_or(Err(HoldEnd::Superseded.into()))
}

/// Every read takes what waits for the next read. `all` or a channel's name asks for more.
pub(crate) fn parse_pull(text: Option<&str>) -> Result<Pull, InvalidName> {
    match text {
        None | Some("") => Ok(Pull::Waiting),
        Some("all") => Ok(Pull::All),
        Some(channel) => Kind::Channel.name(channel).map(Pull::Channel),
    }
}

pub(crate) struct Reader {
    pub(crate) client: Client,
    /// `None` in a node, which has no peer's keys.
    pub(crate) sealer: Option<Arc<Sealer>>,
    turn: Arc<tokio::sync::Mutex<()>>,
    newest: Newest,
}

impl Reader {
    pub(crate) fn new(client: Client) -> Arc<Self> {
        Self::with(client, None)
    }

    pub(crate) fn with(client: Client, sealer: Option<Arc<Sealer>>) -> Arc<Self> {
        Arc::new(Self { client, sealer, turn: Arc::default(), newest: Newest::default() })
    }

    /// Takes the hold afresh, so what it brings is what the relay has now.
    pub(crate) async fn hold(&self, claim: Claim, limit: Option<u64>) -> Result<Hold, Error> {
        let free = self.turn.clone().try_lock_owned().ok();
        if claim == Claim::IfFree && free.is_none() {
            return Err(HoldEnd::Busy.into());
        }
        let superseded = self.newest.enter();
        let taken = while_newest(&superseded, async {
            let turn = match free {
                Some(turn) => turn,
                None => self.turn.clone().lock_owned().await,
            };
            let options = ReceiveOptions { claim, limit };
            let mut receiver =
                SealedReceiver::new(&self.client, self.client.receive_with(options).await?, options);
            match &self.sealer {
                Some(sealer) => sealer
                    .opener(&self.client)
                    .await?
                    .into_iter()
                    .for_each(|opener| receiver.open_with(opener)),
                None => receiver.count_ciphertext(),
            }
            Ok((receiver, turn))
        });
        let (receiver, _turn) = taken.await?;
        Ok(Hold { receiver, superseded, _turn })
    }
}

/// When it is dropped, what was not acknowledged goes to the next one.
pub(crate) struct Hold {
    receiver: SealedReceiver,
    superseded: CancellationToken,
    /// Dropped after the receiver, of which a client has only one.
    _turn: OwnedMutexGuard<()>,
}

impl Hold {
    /// Has it bring what it cannot open as it is, for a caller who decides what to acknowledge.
    pub(crate) fn with_ciphertext(mut self) -> Self {
        self.receiver.pass_ciphertext();
        self
    }

    /// As [`SealedReceiver::unopened`].
    pub(crate) fn unopened(&self) -> u64 {
        self.receiver.unopened()
    }

    /// As [`SealedReceiver::next`].
    pub(crate) async fn next(&mut self) -> Result<Delivery, Error> {
        while_newest(&self.superseded, self.receiver.next().map_err(client_error)).await
    }

    /// As [`SealedReceiver::try_next`].
    pub(crate) fn try_next(&mut self) -> Option<Delivery> {
        self.receiver.try_next()
    }

    /// As [`SealedReceiver::pull`].
    pub(crate) async fn pull(&mut self, pull: Pull, most: u64) -> Result<(), Error> {
        match while_newest(&self.superseded, self.receiver.pull(pull, most).map_err(client_error)).await {
            // The read that follows brings what is sound, and then meets this again.
            Err(Error::HoldEnded(HoldEnd::Damaged { .. })) => Ok(()),
            pulled => pulled,
        }
    }

    /// Passes `take` all that the relay can deliver now, for as long as it returns `true`.
    pub(crate) async fn drain(&mut self, mut take: impl FnMut(Delivery) -> bool) -> Result<(), Error> {
        let all = async {
            while let Some(delivery) = match self.receiver.try_next() {
                None => self.receiver.next_ready().await.map_err(client_error)?,
                at_hand => at_hand,
            } && take(delivery)
            {}
            Ok(())
        };
        while_newest(&self.superseded, all).await
    }
}
