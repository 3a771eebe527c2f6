//! Workers on one pull consumer. Each job is acknowledged by itself, as competing workers need.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use async_nats::{
    Client, Subject, Subscriber,
    jetstream::{
        consumer::{AckPolicy, PullConsumer, pull},
        stream::Stream,
    },
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use waypost::bench::{Crew, Shift, Worker};

use super::{PATIENCE, connect};

const NEXT: &str = "$JS.API.CONSUMER.MSG.NEXT.bench.workers";

pub(super) struct Puller {
    client: Client,
    consumer: PullConsumer,
    inbox: Subject,
    jobs: Subscriber,
    batch: usize,
    /// Jobs that it has asked for and not got. A request stays open until it is filled.
    asked: usize,
}

pub(super) async fn start(
    crew: Crew,
    size: usize,
    address: SocketAddr,
    stream: &Stream,
) -> Result<Shift<Puller>> {
    let config = pull::Config {
        durable_name: Some("workers".into()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: PATIENCE,
        max_ack_pending: -1,
        max_waiting: 4 * crew.workers as i64,
        ..Default::default()
    };
    let consumer = stream.create_consumer(config).await?;
    let hire = async || {
        let client = connect(address).await?;
        let inbox = Subject::from(client.new_inbox());
        let jobs = client.subscribe(inbox.clone()).await?;
        Ok(Puller { client, consumer: consumer.clone(), inbox, jobs, batch: crew.batch, asked: 0 })
    };
    Shift::start(crew, size, hire).await
}

impl Worker for Puller {
    async fn work(&mut self, bodies: &mut Vec<u8>) -> Result<()> {
        if self.asked <= self.batch / 2 {
            let request = format!("{{\"batch\":{}}}", self.batch - self.asked);
            self.client.publish_with_reply(NEXT, self.inbox.clone(), request.into()).await?;
            self.asked = self.batch;
        }
        let mut next = Some(self.jobs.next().await.context("the connection ended")?);
        while let Some(job) = next {
            let ack = job.reply.with_context(|| format!("NATS answered {:?}", job.description))?;
            bodies.extend_from_slice(&job.payload);
            self.client.publish(ack, Bytes::new()).await?;
            self.asked -= 1;
            next = self.jobs.next().now_or_never().flatten();
        }
        Ok(())
    }

    async fn outstanding(&mut self) -> Result<u64> {
        Ok(self.consumer.info().await?.num_ack_pending as u64)
    }
}
