//! Valkey streams: a stream and a consumer group for each recipient, and pipelines throughout.
//! For a channel, all groups read one stream, which is never trimmed.

mod queue;

use std::{collections::VecDeque, net::SocketAddr, path::Path};

use anyhow::{Context, Result, ensure};
use futures_util::{
    FutureExt,
    future::{BoxFuture, MaybeDone, maybe_done},
};
use redis::{
    AsyncConnectionConfig, IntoConnectionInfo, Pipeline, RedisResult, aio::MultiplexedConnection,
    io::tcp::TcpSettings,
};
use tokio::{process::Command, task::coop::unconstrained};
use waypost::bench::{Burst, Measurement, Recipient, Sender, Tally, Workload, measure};

use super::acks::Acks;
use crate::server::{Server, free_address};

/// The most that one read takes: a whole burst.
const READ_AT_ONCE: usize = 4096;

/// How a burst is sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Adding {
    /// As a pipeline. The server syncs after each piece of it that it reads.
    Pipelined,
    /// As a pipeline inside MULTI and EXEC, which takes one sync.
    Transaction,
}

/// What becomes of the append-only file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Log {
    /// It is compacted whenever it has doubled: the default.
    Rewritten,
    /// It grows for the whole run, which saves the compacting.
    Growing,
}

pub(crate) async fn start(data: &Path, log: Log) -> Result<(Server, SocketAddr)> {
    let address = free_address()?;
    let mut command = Command::new("valkey-server");
    command.args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
    command.args(["--appendonly", "yes", "--appendfsync", "always", "--save", "", "--rdbcompression", "no"]);
    if log == Log::Growing {
        command.args(["--auto-aof-rewrite-percentage", "0"]);
    }
    Ok((Server::start(command, data, |line| line.contains("Ready to accept connections")).await?, address))
}

pub(crate) async fn run(workload: Workload, address: SocketAddr, adding: Adding) -> Result<Measurement> {
    let mut connection = connect(address).await?;
    let keys: Vec<_> = (0..workload.addresses()).map(|number| format!("to:{number}")).collect();
    let mut groups = redis::pipe();
    let mut recipients = Vec::new();
    for (group, key) in (0..workload.recipients.get()).zip(keys.iter().cycle().cloned()) {
        groups.cmd("XGROUP").arg(("CREATE", &key, group, "$", "MKSTREAM"));
        let (connection, trims) = (connect(address).await?, !workload.channel);
        recipients.push(Reader { connection, key, group, trims, acks: Acks::new() });
    }
    groups.exec_async(&mut connection).await?;
    let writer = Writer { connection, keys, adding, unconfirmed: VecDeque::new() };
    if let Some(crew) = workload.crew {
        let shift = queue::start(crew, workload.size, address, &writer.keys[0]).await?;
        return measure(workload, writer, vec![shift]).await;
    }
    measure(workload, writer, recipients).await
}

async fn connect(address: SocketAddr) -> Result<MultiplexedConnection> {
    let server = (address.ip().to_string(), address.port()).into_connection_info()?;
    let client = redis::Client::open(server.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
    // The harness has its own limit on waiting.
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    // Room for a whole window of bursts, so that each is handed over at its first poll.
    let config = config.set_pipeline_buffer_size(1 << 16);
    Ok(client.get_multiplexed_async_connection_with_config(&config).await?)
}

struct Writer {
    connection: MultiplexedConnection,
    keys: Vec<String>,
    adding: Adding,
    unconfirmed: VecDeque<MaybeDone<BoxFuture<'static, RedisResult<()>>>>,
}

impl Sender for Writer {
    async fn send(&mut self, burst: &mut Burst) -> Result<()> {
        let mut adds = Pipeline::with_capacity(burst.remaining());
        if self.adding == Adding::Transaction {
            adds.atomic();
        }
        while let Some((recipient, body)) = burst.next_message() {
            adds.cmd("XADD").arg((&self.keys[recipient], "*", "b", body));
        }
        let mut connection = self.connection.clone();
        let mut stored =
            maybe_done(unconstrained(async move { adds.exec_async(&mut connection).await }).boxed());
        // The first poll hands the pipeline to the connection, which keeps the bursts in order.
        (&mut stored).now_or_never();
        self.unconfirmed.push_back(stored);
        Ok(())
    }

    async fn confirm(&mut self, _count: usize) -> Result<()> {
        match self.unconfirmed.pop_front() {
            Some(MaybeDone::Future(stored)) => Ok(stored.await?),
            Some(MaybeDone::Done(stored)) => Ok(stored?),
            _ => unreachable!("each burst is confirmed once"),
        }
    }
}

struct Reader {
    connection: MultiplexedConnection,
    key: String,
    group: usize,
    trims: bool,
    acks: Acks<String>,
}

/// A stream's entry: its id, and its one field's name and value.
type Entry = (String, (String, Vec<u8>));

impl Reader {
    /// A pipeline that acknowledges `ids`, and deletes whole nodes of the stream before them.
    fn settling(&self, ids: &[String]) -> Pipeline {
        let mut pipeline = redis::pipe();
        if let Some(latest) = ids.last() {
            pipeline.cmd("XACK").arg((&self.key, self.group, ids)).ignore();
            if self.trims {
                pipeline.cmd("XTRIM").arg((&self.key, "MINID", "~", latest)).ignore();
            }
        }
        pipeline
    }
}

impl Recipient for Reader {
    async fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        let due = self.acks.take_due();
        let mut pipeline = self.settling(&due);
        pipeline.cmd("XREADGROUP").arg(("GROUP", self.group, "c", "COUNT", READ_AT_ONCE, "BLOCK", 0));
        pipeline.arg(("STREAMS", &self.key, ">"));
        let (mut streams,): (Vec<(String, Vec<Entry>)>,) = pipeline.query_async(&mut self.connection).await?;
        let (_, entries) = streams.pop().context("a blocking read returned nothing")?;
        for (id, (_, body)) in entries {
            tally.record(&body)?;
            self.acks.push(id);
        }
        Ok(())
    }

    async fn confirm_acks(&mut self) -> Result<()> {
        let rest = self.acks.take();
        let mut pipeline = self.settling(&rest);
        pipeline.cmd("XPENDING").arg((&self.key, self.group));
        let ((pending, ..),): ((u64, redis::Value, redis::Value, redis::Value),) =
            pipeline.query_async(&mut self.connection).await?;
        ensure!(pending == 0, "{pending} messages are still unacknowledged");
        Ok(())
    }
}
