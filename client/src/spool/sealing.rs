//! Sealing letters as they are forwarded. So spooling needs no relay and no key package, and a letter takes
//! its generation only when its turn has come.

use std::time::Duration;

use tokio::sync::SetOnce;

use super::{Letter, round::Courier};
#[cfg(feature = "sealed")]
use crate::sealed::{Note, Sealed, SealedError, SealedOptions};
use crate::{Name, NotStored, Refusal};

/// A peer's first keys and a user's trust come with no event, so a pile that waits for them looks this often.
const RECHECK: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Sealing {
    /// Whether the forwarder only acts as the spool's owner.
    #[cfg_attr(not(feature = "sealed"), expect(dead_code))]
    pub(super) guest: bool,
    #[cfg(feature = "sealed")]
    pub(super) keys: tokio::sync::OnceCell<Sealed>,
    /// Set when the forwarder stops waiting for its rounds.
    pub(super) abandoned: SetOnce<()>,
}

#[cfg(feature = "sealed")]
impl From<Letter> for Note {
    fn from(Letter { body, headers, key, schedule, .. }: Letter) -> Self {
        Self { body, headers, key, ttl: schedule.left_at(crate::Timestamp::now()).ttl }
    }
}

impl Courier {
    /// How each letter failed, if it did. Every one has a key.
    pub(super) async fn send_sealed(&self, to: &Name, letters: Vec<Letter>) -> Vec<Option<NotStored>> {
        let count = letters.len();
        let sent = tokio::select! {
            biased;
            sent = self.seal(to, letters) => sent,
            _ = self.sealing.abandoned.wait() => return vec![Some(NotStored::Unknown); count],
        };
        let (mut failures, held) = sent;
        if let Some(why) = held {
            tracing::warn!("spooled messages to {to} are held: {why}");
            tokio::time::timeout(RECHECK, self.sealing.abandoned.wait()).await.ok();
        }
        failures.resize(count, Some(NotStored::Refused(Refusal::Unavailable)));
        failures
    }

    /// The failures of the leading letters, and what holds up the others.
    #[cfg(feature = "sealed")]
    async fn seal(&self, to: &Name, letters: Vec<Letter>) -> (Vec<Option<NotStored>>, Option<String>) {
        let folder = &self.spool.0;
        let keys = self.sealing.keys.get_or_try_init(async || {
            let options = SealedOptions { guest: self.sealing.guest, ..SealedOptions::default() };
            let keys = Sealed::open(folder.home(), &folder.owner, options).await?;
            keys.publish(&self.client).await.map(|()| keys)
        });
        let sent = match keys.await {
            Ok(keys) => keys.send(&self.client, to, letters.into_iter().map(Note::from).collect()).await,
            Err(error) => return (Vec::new(), Some(error.to_string())),
        };
        let failures = sent.outcomes.into_iter().map(|outcome| outcome.into_result().err());
        match sent.fault {
            // The relay's own refusals make dead letters, as they do of plain ones.
            None | Some(SealedError::Client(crate::Error::Denied(_))) => (failures.collect(), None),
            Some(fault) => (failures.take_while(Option::is_none).collect(), Some(fault.to_string())),
        }
    }

    #[cfg(not(feature = "sealed"))]
    async fn seal(&self, _: &Name, _: Vec<Letter>) -> (Vec<Option<NotStored>>, Option<String>) {
        (Vec::new(), Some("they are to be sealed, and this program lacks the `sealed` feature".into()))
    }
}
