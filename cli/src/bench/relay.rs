//! Waypost as a system under test, through the calls that any application makes.

use std::collections::{HashSet, VecDeque};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use waypost_client::{
    Claim, Client, Credentials, Delivery, Denial, Error, Name, Options, Pending, Profile, ReceiveOptions,
    Receiver, Role,
};

use super::{Burst, Measurement, Recipient, Sender, Tally, Workload, measure};

const CONNECTING_AT_ONCE: usize = 32;
/// A recipient reports to the harness at least this often, so that the sender can go on.
const MAX_RECEIVED_AT_ONCE: usize = 1024;

/// Runs `workload` against the relay that `credentials` administer.
///
/// It acts as the peers `bench-sender` and `bench-recipient-N`, and adds those that are missing.
/// It displaces no receiver, and acknowledges only messages from `bench-sender`.
pub async fn measure_relay(
    workload: Workload,
    credentials: Credentials,
    options: Options,
) -> Result<Measurement> {
    workload.check()?;
    let connect =
        |acting_as| Client::connect_with(credentials.clone(), Options { acting_as, ..options.clone() });
    let from: Name = "bench-sender".parse()?;
    let to: Vec<Name> = (1..=workload.recipients.get())
        .map(|number| format!("bench-recipient-{number}").parse())
        .collect::<Result<_, _>>()?;

    let administrator = connect(None).await?;
    let size = workload.size;
    ensure!(administrator.size_limit().allows(0, size), "a body of {size} bytes is too large for this relay");
    let existing: HashSet<_> = administrator.peers().await?.into_iter().map(|peer| peer.name).collect();
    let missing: Vec<_> = to.iter().chain([&from]).filter(|name| !existing.contains(name)).cloned().collect();
    administrator.add_peers(&missing, Profile::Service, Role::Member).await?;
    let addresses = if workload.channel { vec![gather(&administrator, &to).await?] } else { to.clone() };

    let client = connect(Some(from.clone())).await?;
    let mut clients = vec![administrator, client.clone()];
    let measured = async {
        let recipients = stream::iter(to.clone())
            .map(|name| connect(Some(name)))
            .buffered(CONNECTING_AT_ONCE)
            .inspect_ok(|client| clients.push(client.clone()))
            .map(|client| async { RelayRecipient::open(client?, from.clone()).await })
            .buffered(CONNECTING_AT_ONCE)
            .try_collect()
            .await?;
        measure(workload, RelaySender::new(client, addresses), recipients).await
    }
    .await;
    // Also after a failure, or the relay would count these receivers as live for the next run.
    join_all(clients.into_iter().map(Client::close)).await;
    measured
}

/// The channel of these recipients. Each number of them has its own.
async fn gather(administrator: &Client, members: &[Name]) -> Result<Name> {
    let channel = format!("channel:bench-{}", members.len()).parse()?;
    match administrator.add_channel(&channel, "waypost bench").await {
        Ok(()) | Err(Error::Denied(Denial::PeerExists(_))) => {}
        Err(error) => return Err(error.into()),
    }
    administrator.add_members(&channel, members).await?;
    Ok(channel)
}

pub(super) struct RelaySender {
    client: Client,
    to: Vec<Name>,
    unconfirmed: VecDeque<Pending>,
}

impl RelaySender {
    pub(super) fn new(client: Client, to: Vec<Name>) -> Self {
        Self { client, to, unconfirmed: VecDeque::new() }
    }
}

impl Sender for RelaySender {
    async fn send(&mut self, burst: &mut Burst) -> Result<()> {
        while let Some((recipient, body)) = burst.next_message() {
            self.unconfirmed.push_back(self.client.send(&self.to[recipient], body).await);
        }
        Ok(())
    }

    async fn confirm(&mut self, count: usize) -> Result<()> {
        for pending in self.unconfirmed.drain(..count) {
            pending.await.into_result()?;
        }
        Ok(())
    }
}

struct RelayRecipient {
    client: Client,
    receiver: Receiver,
    sender: Name,
}

impl RelayRecipient {
    async fn open(client: Client, sender: Name) -> Result<Self> {
        let receiver = client
            .receive_with(ReceiveOptions { claim: Claim::IfFree, limit: None })
            .await
            .with_context(|| format!("cannot receive as {}: is another benchmark running?", client.name()))?;
        let mut recipient = Self { client, receiver, sender };
        recipient.discard_leftovers().await?;
        Ok(recipient)
    }

    /// Clears what an interrupted run left. A purge would take other senders' messages with it.
    async fn discard_leftovers(&mut self) -> Result<()> {
        let mut unconfirmed = false;
        loop {
            match self.receiver.next_ready().await? {
                Some(delivery) => {
                    self.acknowledge(&delivery)?;
                    unconfirmed = true;
                }
                // It may be the ack window that is full, and not the outbox that is empty.
                None if std::mem::take(&mut unconfirmed) => self.client.confirm_acks().await?,
                None => return Ok(()),
            }
        }
    }

    fn acknowledge(&self, delivery: &Delivery) -> Result<()> {
        ensure!(
            *delivery.from() == self.sender,
            "message {} is from {} and not from a benchmark, so it stays: receive or purge it first",
            delivery.id(),
            delivery.from()
        );
        delivery.ack();
        Ok(())
    }
}

impl Recipient for RelayRecipient {
    async fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        let mut delivery = self.receiver.next().await?;
        for received in 1.. {
            self.acknowledge(&delivery)?;
            tally.record(delivery.body())?;
            if received < MAX_RECEIVED_AT_ONCE
                && let Some(next) = self.receiver.try_next()
            {
                delivery = next;
            } else {
                break;
            }
        }
        Ok(())
    }

    async fn confirm_acks(&mut self) -> Result<()> {
        Ok(self.client.confirm_acks().await?)
    }
}
