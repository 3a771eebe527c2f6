//! Opens deliveries, and in the background tells their senders how that went.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::AbortHandle};

use super::{
    Sealed, SealedError,
    inbound::{Batch, Inbound, Verdict},
    relay,
    vault::blocking,
};
use crate::{Client, Delivery, Lane, Load, Name};

/// Reports gather for this long, which bounds how often a sender is asked for a new group.
const REPORT_EVERY: Duration = Duration::from_millis(200);
const REPORTS_AT_ONCE: usize = 32;
/// What may stay unacknowledged until the user accepts an identity: half of the smallest ack window, so that
/// other messages pass. The rest is reported as failed, and sealed again afterwards.
const HELD: Load = Load::new(8, 64 << 10);

/// What is owed to the relay.
#[derive(Default)]
struct Chores {
    publish: bool,
    /// Senders to report to, and their messages that are acknowledged only once they can know of the failure.
    reports: BTreeMap<Name, Vec<Delivery>>,
}

struct Inner {
    sealed: Sealed,
    client: Client,
    acknowledge: bool,
    required: bool,
    due: Mutex<Chores>,
    /// Those under way. They stay here if the attempt fails or is cancelled.
    begun: tokio::sync::Mutex<Chores>,
    news: Notify,
}

/// Opens the messages of one receiver, which must give them to it in the order they came.
/// [`SealedReceiver`](super::SealedReceiver) is a receiver with one built in. Clones share it, so that
/// one can serve receivers that follow each other.
#[derive(Clone)]
pub struct Opener {
    inner: Arc<Inner>,
    /// What the present receiver has brought of identities that are not accepted.
    held: Arc<Mutex<Vec<Delivery>>>,
    _background: Arc<Background>,
}

struct Background(AbortHandle);

impl Sealed {
    /// Starts to open for `client`, and publishes key packages as they are needed. Unless `acknowledge`,
    /// messages that it withholds stay in the outbox.
    pub async fn opener(&self, client: &Client, acknowledge: bool) -> Result<Opener, SealedError> {
        let inner = Arc::new(Inner {
            sealed: self.clone(),
            client: client.clone(),
            acknowledge,
            required: self.is_required().await?,
            due: Mutex::new(Chores { publish: true, ..Chores::default() }),
            begun: Default::default(),
            news: Notify::new(),
        });
        let background = Background(tokio::spawn(inner.clone().keep_up()).abort_handle());
        Ok(Opener { inner, held: Arc::default(), _background: Arc::new(background) })
    }
}

impl Opener {
    /// The same for a new receiver, to which the relay delivers again what was held back.
    pub(super) fn afresh(self) -> Self {
        Self { held: Arc::default(), ..self }
    }

    /// Whether [`Opener::open`] would return this delivery as it is.
    pub fn passes(&self, delivery: &Delivery) -> bool {
        !delivery.is_ciphertext() && self.inner.takes_plain(delivery)
    }

    /// Returns the deliveries in order, the sealed ones opened, with one commit for all of them.
    ///
    /// It withholds, and logs, those that cannot be opened, second copies, those of a changed identity,
    /// and plain ones off the control lane if sealing is required. If the future is dropped, the next receiver gets them.
    pub fn open(
        &self,
        deliveries: Vec<Delivery>,
    ) -> impl Future<Output = Result<Vec<Delivery>, SealedError>> + use<> {
        let (inner, held) = (self.inner.clone(), self.held.clone());
        blocking(move || inner.open(&mut held.lock(), deliveries))
    }

    /// Sends the reports that are due, and acknowledges the messages that waited for them.
    pub async fn flush(&self) -> Result<(), SealedError> {
        self.inner.flush().await
    }

    /// As [`Opener::flush`], and then removes the contents of acknowledged messages from the disk.
    pub async fn close(self) -> Result<(), SealedError> {
        self.flush().await?;
        self.inner.client.confirm_acks().await?;
        self.inner.sealed.prune_journal(&self.inner.client).await.map(drop)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Inner {
    /// Operators' orders cannot be sealed.
    fn takes_plain(&self, delivery: &Delivery) -> bool {
        !self.required || delivery.lane() == Lane::Control
    }

    fn open(
        &self,
        held: &mut Vec<Delivery>,
        deliveries: Vec<Delivery>,
    ) -> Result<Vec<Delivery>, SealedError> {
        let vault = &self.sealed.vault;
        let _lock = vault.lock()?;
        // The user may have accepted their sender meanwhile.
        held.retain(|held| deliveries.iter().all(|delivery| delivery.seq() != held.seq()));
        let (retried, mut batch) = (held.len(), Batch::new(vault, HELD)?);
        let deliveries: Vec<_> = held.drain(..).chain(deliveries).collect();
        let verdicts = deliveries
            .iter()
            .map(|delivery| delivery.is_ciphertext().then(|| batch.open(delivery)).transpose());
        let verdicts: Vec<_> = verdicts.collect::<Result<_, _>>()?;
        let publish = batch.commit()?;

        let (mut due, mut opened, mut withheld) = (self.due.lock(), Vec::new(), Withheld::default());
        due.publish |= publish;
        for (index, (delivery, verdict)) in deliveries.into_iter().zip(verdicts).enumerate() {
            let Some(verdict) = verdict else {
                if self.takes_plain(&delivery) {
                    opened.push(delivery);
                } else {
                    withheld.add(&delivery, "discarded", "it is plain, and sealing is required");
                    self.discard(&delivery);
                }
                continue;
            };
            let unacknowledged = due.reports.entry(delivery.from().clone()).or_default();
            match verdict {
                Verdict::Opened(tag, record) => opened.push(delivery.opened(tag, record)),
                Verdict::Copy => {
                    withheld.add(&delivery, "discarded", "it is a copy of one that was opened");
                    self.discard(&delivery);
                }
                Verdict::Held(why) => {
                    if index >= retried {
                        withheld.add(&delivery, "left in the outbox", &why);
                    }
                    held.push(delivery);
                }
                Verdict::Failed(why) => {
                    withheld.add(&delivery, "not opened, and reported to the sender", &why);
                    unacknowledged.push(delivery);
                }
            }
        }
        self.news.notify_one();
        withheld.log();
        Ok(opened)
    }

    fn discard(&self, delivery: &Delivery) {
        if self.acknowledge {
            delivery.ack();
        }
    }

    async fn flush(&self) -> Result<(), SealedError> {
        let mut begun = self.begun.lock().await;
        let due = std::mem::take(&mut *self.due.lock());
        begun.publish |= due.publish;
        due.reports
            .into_iter()
            .for_each(|(peer, failed)| begun.reports.entry(peer).or_default().extend(failed));
        // First, because a sender checks a report against the published identity.
        if begun.publish {
            self.sealed.publish(&self.client).await?;
            begun.publish = false;
        }
        while !begun.reports.is_empty() {
            let peers: Vec<_> = begun.reports.keys().take(REPORTS_AT_ONCE).cloned().collect();
            try_join_all(peers.iter().map(|peer| self.sealed.report_to(&self.client, peer))).await?;
            peers
                .iter()
                .flat_map(|peer| begun.reports.remove(peer))
                .flatten()
                .for_each(|failed| self.discard(&failed));
        }
        Ok(())
    }

    async fn keep_up(self: Arc<Self>) {
        let shared = self.client.shared();
        let confirmations = || shared.receiving.lock().acks.confirmations();
        let mut failing = false;
        while !shared.stopped.initialized() {
            let seen = confirmations();
            let pass = async {
                self.flush().await?;
                self.sealed.prune_journal(&self.client).await
            };
            let pass = pass.await;
            match &pass {
                // The client tells of a lost relay itself.
                Err(SealedError::Client(_)) | Ok(_) => {}
                Err(error) if !failing => tracing::warn!("cannot publish keys or reports: {error}"),
                Err(_) => {}
            }
            failing = pass.is_err();
            tokio::time::sleep(REPORT_EVERY).await;
            if let Ok(has_journal) = pass {
                tokio::select! {
                    () = self.news.notified() => {}
                    () = shared.until(|| (confirmations() != seen).then_some(())), if has_journal => {}
                }
            }
        }
    }
}

impl Sealed {
    pub(super) async fn report_to(&self, client: &Client, peer: &Name) -> Result<(), SealedError> {
        let (vault, name) = (self.vault.clone(), peer.clone());
        let report = blocking(move || Inbound::report(&vault, &name)).await?;
        Ok(relay::file_report(client, peer, report).await?)
    }
}

/// One line of the log for each sender and cause, however many messages share them.
#[derive(Default)]
struct Withheld(BTreeMap<(Name, &'static str, String), (Delivery, u64)>);

impl Withheld {
    fn add(&mut self, delivery: &Delivery, fate: &'static str, why: &str) {
        self.0
            .entry((delivery.from().clone(), fate, why.into()))
            .or_insert_with(|| (delivery.clone(), 0))
            .1 += 1;
    }

    fn log(self) {
        for ((from, fate, why), (first, count)) in self.0 {
            let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            tracing::warn!("{}{more} from {from}: {fate}: {why}", first.id());
        }
    }
}
