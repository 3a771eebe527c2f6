//! A Waypost queue as a system under test.

use anyhow::Result;
use futures_util::future::join_all;
use waypost_client::{Client, Credentials, LeaseOptions, Name, Options, Profile, QueueEdit, Role};

use super::{Crew, Measurement, Shift, Worker, Workload, measure, relay::RelaySender};

/// Runs `workload` on a new relay that `credentials` administer. It adds `queue:bench` and the peer `bench-worker`.
pub async fn measure_queue(workload: Workload, crew: Crew, credentials: Credentials) -> Result<Measurement> {
    let (queue, peer): (Name, Name) = ("queue:bench".parse()?, "bench-worker".parse()?);
    let administrator = Client::connect(credentials.clone()).await?;
    administrator.add_queue(&queue, QueueEdit::default()).await?;
    administrator.add_peers(std::slice::from_ref(&peer), Profile::Service, Role::Member).await?;

    let mut clients = vec![administrator];
    let mut connect = async || {
        let options = Options { acting_as: Some(peer.clone()), ..Options::default() };
        let client = Client::connect_with(credentials.clone(), options).await?;
        clients.push(client.clone());
        anyhow::Ok(client)
    };
    let sender = RelaySender::new(connect().await?, vec![queue.clone()]);
    let options = LeaseOptions { max: crew.batch.try_into()?, ..LeaseOptions::default() };
    let hire = async || Ok(QueueWorker { client: connect().await?, queue: queue.clone(), options });
    let measured = measure(workload, sender, vec![Shift::start(crew, workload.size, hire).await?]).await;
    join_all(clients.into_iter().map(Client::close)).await;
    measured
}

struct QueueWorker {
    client: Client,
    queue: Name,
    options: LeaseOptions,
}

impl Worker for QueueWorker {
    async fn work(&mut self, bodies: &mut Vec<u8>) -> Result<()> {
        for job in self.client.lease(&self.queue, self.options).await? {
            bodies.extend_from_slice(job.body());
            job.complete();
        }
        Ok(())
    }

    async fn outstanding(&mut self) -> Result<u64> {
        Ok(self.client.queue(&self.queue).await?.backlog.count)
    }
}
