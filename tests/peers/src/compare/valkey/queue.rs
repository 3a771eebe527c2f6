//! Workers in one consumer group. Each acknowledges a batch and reads the next in one pipeline.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use redis::{Value, aio::MultiplexedConnection};
use waypost::bench::{Crew, Shift, Worker};

use super::{Entry, connect};

/// That of the first recipient, which the queue is.
const GROUP: usize = 0;
/// Far more than the harness lets wait. Trimming to it is cheaper than deleting each job.
const KEPT: usize = 100_000;
const READS_PER_TRIM: u64 = 64;

pub(super) struct Consumer {
    connection: MultiplexedConnection,
    key: String,
    name: String,
    batch: usize,
    reads: u64,
    done: Vec<String>,
}

pub(super) async fn start(
    crew: Crew,
    size: usize,
    address: SocketAddr,
    key: &str,
) -> Result<Shift<Consumer>> {
    let mut hired = 0;
    let hire = async || {
        hired += 1;
        let (connection, name) = (connect(address).await?, format!("c{hired}"));
        Ok(Consumer { connection, key: key.into(), name, batch: crew.batch, reads: 0, done: Vec::new() })
    };
    Shift::start(crew, size, hire).await
}

impl Worker for Consumer {
    async fn work(&mut self, bodies: &mut Vec<u8>) -> Result<()> {
        let (mut pipeline, done) = (redis::pipe(), std::mem::take(&mut self.done));
        if !done.is_empty() {
            pipeline.cmd("XACK").arg((&self.key, GROUP, done)).ignore();
        }
        self.reads += 1;
        if self.reads.is_multiple_of(READS_PER_TRIM) {
            pipeline.cmd("XTRIM").arg((&self.key, "MAXLEN", "~", KEPT)).ignore();
        }
        pipeline.cmd("XREADGROUP").arg(("GROUP", GROUP, &self.name, "COUNT", self.batch, "BLOCK", 0));
        pipeline.arg(("STREAMS", &self.key, ">"));
        let (mut streams,): (Vec<(String, Vec<Entry>)>,) = pipeline.query_async(&mut self.connection).await?;
        for (id, (_, body)) in streams.pop().context("a blocking read returned nothing")?.1 {
            bodies.extend(body);
            self.done.push(id);
        }
        Ok(())
    }

    async fn outstanding(&mut self) -> Result<u64> {
        let (pending, ..): (u64, Value, Value, Value) =
            redis::cmd("XPENDING").arg((&self.key, GROUP)).query_async(&mut self.connection).await?;
        Ok(pending)
    }
}
