//! NATS JetStream: one stream, a subject and a durable consumer for each recipient.
//! For a channel, all consumers read one subject.
//!
//! The stream keeps acknowledged messages. That spares NATS the work of deleting, which the others
//! do, and allows cumulative acknowledgements, which a work queue does not.

mod queue;

use std::{net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use async_nats::{
    Client, ConnectOptions, HeaderMap, Subject, Subscriber,
    header::{NATS_BATCH_COMMIT, NATS_BATCH_COMMIT_FINAL, NATS_BATCH_ID, NATS_BATCH_SEQUENCE},
    jetstream::{
        self,
        consumer::{AckPolicy, push},
        stream::{self, StorageType, Stream},
    },
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream::iter};
use serde::{Deserialize, de::IgnoredAny};
use tokio::process::Command;
use waypost::bench::{Burst, Measurement, Recipient, Sender, Tally, Workload, measure};

use super::acks::Acks;
use crate::server::{Server, free_address};

/// The buffers are large enough that the harness's limits apply first.
const SETTINGS: &str = "
max_pending: 256MB
jetstream {
  store_dir: store
  sync_interval: always
  max_buffered_msgs: 1000000
  max_buffered_size: 256MB
  limits { batch { max_msgs: 65536, timeout: 60s } }
}
";

/// Longer than any run, so that nothing is delivered twice.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);

const CONNECTING_AT_ONCE: usize = 32;

/// How a burst is published.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Publishing {
    /// Each message is confirmed by itself.
    Plain,
    /// As one atomic batch.
    Atomic,
    /// As one fast-ingest batch.
    Fast,
}

pub(crate) async fn start(data: &Path) -> Result<(Server, SocketAddr)> {
    start_with(data, "").await
}

pub(crate) async fn start_with(data: &Path, more: &str) -> Result<(Server, SocketAddr)> {
    let address = free_address()?;
    std::fs::write(data.join("nats.conf"), format!("listen: {address}{SETTINGS}{more}"))?;
    let mut command = Command::new("nats-server");
    command.args(["--config", "nats.conf"]);
    Ok((Server::start(command, data, |line| line.ends_with("Server is ready")).await?, address))
}

pub(crate) async fn run(
    workload: Workload,
    address: SocketAddr,
    publishing: Publishing,
) -> Result<Measurement> {
    run_on(workload, address, publishing, stream(publishing)).await
}

pub(crate) fn stream(publishing: Publishing) -> stream::Config {
    stream::Config {
        name: "bench".into(),
        subjects: vec!["to.*".into()],
        storage: StorageType::File,
        allow_atomic_publish: publishing == Publishing::Atomic,
        allow_batch_publish: publishing == Publishing::Fast,
        ..Default::default()
    }
}

pub(crate) async fn run_on(
    workload: Workload,
    address: SocketAddr,
    publishing: Publishing,
    config: stream::Config,
) -> Result<Measurement> {
    let client = connect(address).await?;
    let stream = jetstream::new(client.clone()).create_stream(config).await?;
    let subjects: Vec<Subject> = (0..workload.addresses()).map(|n| format!("to.{n}").into()).collect();
    let replies = client.subscribe("reply.>").await?;
    let publisher = Publisher { client, replies, subjects: subjects.clone(), publishing, batches: 0 };
    if let Some(crew) = workload.crew {
        return measure(
            workload,
            publisher,
            vec![queue::start(crew, workload.size, address, &stream).await?],
        )
        .await;
    }
    let recipients = iter((0..workload.recipients.get()).zip(subjects.iter().cycle()))
        .map(async |(number, subject)| {
            Consumer::open(connect(address).await?, &stream, subject, number).await
        })
        .buffered(CONNECTING_AT_ONCE)
        .try_collect()
        .await?;
    measure(workload, publisher, recipients).await
}

pub(crate) async fn connect(address: SocketAddr) -> Result<Client> {
    // A reconnect could reach the next run's server.
    let options = ConnectOptions::new().max_reconnects(1).skip_subject_validation(true);
    Ok(options.request_timeout(Some(Duration::from_secs(60))).connect(address.to_string()).await?)
}

struct Publisher {
    client: Client,
    replies: Subscriber,
    subjects: Vec<Subject>,
    publishing: Publishing,
    batches: u64,
}

/// A confirmation, or a fast batch's note on its progress.
#[derive(Deserialize)]
struct Reply<'a> {
    /// Only a note has a type.
    r#type: Option<&'a str>,
    error: Option<IgnoredAny>,
    /// How many messages a batch had.
    count: Option<usize>,
}

impl Sender for Publisher {
    async fn send(&mut self, burst: &mut Burst) -> Result<()> {
        self.batches += 1;
        let (client, batch, count) = (&self.client, self.batches.to_string(), burst.remaining());
        let reply = Subject::from_static("reply.stored");
        for place in 1.. {
            let Some((recipient, body)) = burst.next_message() else { break };
            let (to, body) = (self.subjects[recipient].clone(), Bytes::copy_from_slice(body));
            match self.publishing {
                Publishing::Plain => client.publish_with_reply(to, reply.clone(), body).await?,
                Publishing::Atomic => {
                    let mut headers = HeaderMap::new();
                    headers.insert(NATS_BATCH_ID, batch.as_str());
                    headers.insert(NATS_BATCH_SEQUENCE, place.to_string());
                    if place == count {
                        headers.insert(NATS_BATCH_COMMIT, NATS_BATCH_COMMIT_FINAL);
                        client.publish_with_reply_and_headers(to, reply.clone(), headers, body).await?;
                    } else {
                        client.publish_with_headers(to, headers, body).await?;
                    }
                }
                Publishing::Fast => {
                    // The reply subject carries the batch: its id, how often to report progress,
                    // what to do on a gap, the place, and start (0), append (1) or commit (2).
                    let step = if place == count { 2 } else { u8::from(place > 1) };
                    let reply = format!("reply.{batch}.{count}.fail.{place}.{step}.$FI");
                    client.publish_with_reply(to, reply, body).await?;
                }
            }
        }
        Ok(())
    }

    async fn confirm(&mut self, count: usize) -> Result<()> {
        let mut confirmed = 0;
        while confirmed < count {
            let message = self.replies.next().await.context("the connection ended")?;
            match serde_json::from_slice(&message.payload) {
                Ok(Reply { r#type: None, error: None, count }) => confirmed += count.unwrap_or(1),
                Ok(Reply { r#type: Some("ack"), .. }) => {}
                _ => bail!("NATS answered {:?} {:?}", message.status, message.payload),
            }
        }
        ensure!(confirmed == count, "NATS confirmed {confirmed} messages of a burst of {count}");
        Ok(())
    }
}

/// A push consumer: the harness bounds what is unreceived, so it needs no pull requests.
struct Consumer {
    client: Client,
    deliveries: Subscriber,
    /// Each message's reply subject. Publishing to one acknowledges all up to it.
    acks: Acks<Subject>,
}

impl Consumer {
    async fn open(client: Client, stream: &Stream, subject: &Subject, number: usize) -> Result<Self> {
        let deliver_subject = format!("deliver.{number}");
        let deliveries = client.subscribe(deliver_subject.clone()).await?;
        let config = push::Config {
            durable_name: Some(format!("to-{number}")),
            filter_subject: subject.to_string(),
            deliver_subject,
            ack_policy: AckPolicy::All,
            ack_wait: PATIENCE,
            max_ack_pending: -1,
            ..Default::default()
        };
        stream.create_consumer(config).await?;
        Ok(Self { client, deliveries, acks: Acks::new() })
    }
}

impl Recipient for Consumer {
    async fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        if let Some(latest) = self.acks.take_due().pop() {
            self.client.publish(latest, Bytes::new()).await?;
        }
        let mut next = Some(self.deliveries.next().await.context("the connection ended")?);
        while let Some(message) = next {
            tally.record(&message.payload)?;
            self.acks.push(message.reply.context("a delivery cannot be acknowledged")?);
            next = self.deliveries.next().now_or_never().flatten();
        }
        Ok(())
    }

    async fn confirm_acks(&mut self) -> Result<()> {
        let latest = self.acks.take().pop().context("nothing was received")?;
        self.client.request(latest, Bytes::new()).await?;
        Ok(())
    }
}
