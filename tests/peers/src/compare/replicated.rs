//! Three Waypost nodes, and three NATS servers with a stream of three replicas. The clients of each
//! connect to the node that leads their stream or outbox.

use std::{net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, Result};
use async_nats::jetstream;
use bytesize::ByteSize;
use waypost::{
    bench::{Workload, measure_relay},
    local::{NodeProcess, Processes},
};
use waypost_client::{Credentials, Options};

use super::{
    nats::{self, Publishing},
    system::Run,
};
use crate::{
    process::Process,
    rig::Rig,
    server::{Server, free_address},
};

const NODES: usize = 3;

/// The memory is that of the largest node.
pub(crate) async fn waypost(rig: &Rig, workload: Workload, data: &Path) -> Result<Run> {
    let mut cluster = Processes::start(&rig.waypost, data, NODES).await?;
    let admin = cluster.admin().await?;
    let leader = admin.leader_of(&"bench-recipient-1".parse()?).await?.context("there is no leader")?;
    admin.close().await?;
    let measured =
        measure_relay(workload, Credentials::load(data.join(leader.as_str()))?, Options::default()).await?;
    let peak_memory = largest(cluster.nodes.iter().map(NodeProcess::id).map(Process::of))?;
    cluster.kill().await?;
    Ok(Run { measured, peak_memory })
}

pub(crate) async fn nats(workload: Workload, data: &Path, publishing: Publishing) -> Result<Run> {
    let routes: Vec<SocketAddr> = (0..NODES).map(|_| free_address()).collect::<Result<_>>()?;
    let urls: Vec<_> = routes.iter().map(|route| format!("nats://{route}")).collect();
    let mut servers: Vec<(Server, SocketAddr)> = Vec::new();
    for (number, route) in routes.iter().enumerate() {
        let folder = data.join(number.to_string());
        std::fs::create_dir(&folder)?;
        let cluster = format!(
            "server_name: \"{number}\"\ncluster {{ name: bench, listen: \"{route}\", routes: {urls:?} }}\n"
        );
        servers.push(nats::start_with(&folder, &cluster).await?);
    }
    let config = jetstream::stream::Config { num_replicas: NODES, ..nats::stream(publishing) };
    let mut context = jetstream::new(nats::connect(servers[0].1).await?);
    context.set_timeout(Duration::from_secs(2));
    // The servers take a few seconds to elect whoever makes streams.
    let created = async {
        loop {
            let stream = context.create_stream(config.clone()).await;
            match stream
                .ok()
                .and_then(|stream| stream.cached_info().cluster.clone()?.leader?.parse::<usize>().ok())
            {
                Some(leader) => break leader,
                None => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    };
    let leader = tokio::time::timeout(Duration::from_secs(60), created)
        .await
        .with_context(|| servers[0].0.last_words())?;
    let measured = nats::run_on(workload, servers[leader].1, publishing, config).await;
    let measured = measured.with_context(|| servers[leader].0.last_words())?;
    let peak_memory = largest(servers.iter().map(|(server, _)| server.process()))?;
    futures_util::future::try_join_all(servers.into_iter().map(|(server, _)| server.stop())).await?;
    Ok(Run { measured, peak_memory })
}

fn largest(mut processes: impl Iterator<Item = Result<Process>>) -> Result<ByteSize> {
    processes.try_fold(ByteSize(0), |largest, process| Ok(largest.max(process?.peak_memory()?)))
}
