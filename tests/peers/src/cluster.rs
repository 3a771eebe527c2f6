//! Measures a cluster of real processes: failover, idle cost, elections under load, and what a
//! message costs each role.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::sleep;
use waypost::{
    bench::{Length, Workload, measure_relay},
    local::Processes,
};
use waypost_client::{Credentials, Name, Options, Profile, Role};

use crate::{node::connect, process::Process, rig::Rig, seconds, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long each load lasts
    #[arg(long, default_value = "10", value_parser = seconds)]
    seconds: Duration,
    /// How often a leader is killed, and how often stopped
    #[arg(long, default_value_t = 5)]
    rounds: usize,
}

pub(crate) async fn run(rig: &Rig, args: &Args) -> Result<()> {
    let (time, data) = (args.seconds, rig.data()?);
    let mut cluster = Processes::start(&rig.waypost, data.path(), 3).await?;
    let before = cpu_of_all(&cluster)?;
    sleep(time).await;
    let idle: Vec<_> = spent(&cluster, &before)?
        .iter()
        .map(|cpu| format!("{:.1}%", 100.0 * cpu / time.as_secs_f64()))
        .collect();
    println!("Idle, of a core per node: {}", idle.join(", "));
    failover(&mut cluster, args.rounds).await?;
    for (size, recipients) in [(128, 1), (64 << 10, 1), (1 << 10, 64)] {
        let terms = cluster.settled().await?.terms;
        let workload =
            Workload { recipients: recipients.try_into()?, ..Workload::new(size, Length::Time(time)) };
        let rate = measure_relay(workload, cluster.credentials()?, Options::default()).await?.rate();
        let elections = cluster.settled().await?.terms - terms;
        println!("Saturated with {size} B to {recipients}: {rate:.0} messages/s, {elections} elections");
    }
    cluster.kill().await?;
    costs(rig, time).await
}

/// In seconds.
fn cpu_of_all(cluster: &Processes) -> Result<Vec<f64>> {
    cluster.nodes.iter().map(|node| Ok(Process::of(node.id())?.cpu()?.as_secs_f64())).collect()
}

fn spent(cluster: &Processes, before: &[f64]) -> Result<Vec<f64>> {
    Ok(cpu_of_all(cluster)?.iter().zip(before).map(|(now, before)| now - before).collect())
}

async fn leader_of(cluster: &Processes, outbox: &Name) -> Result<usize> {
    let admin = cluster.admin().await?;
    let leader = admin.leader_of(outbox).await?.context("there is no leader")?;
    admin.close().await?;
    cluster.nodes.iter().position(|node| node.name == leader.as_str()).context("the leader is unknown")
}

/// The longest time between two deliveries to bob, while alice sends one message after another and
/// the node that both are connected to, which leads bob's outbox, ends.
async fn failover(cluster: &mut Processes, rounds: usize) -> Result<()> {
    let names: [Name; 2] = ["alice".parse()?, "bob".parse()?];
    cluster.admin().await?.add_peers(&names, Profile::Service, Role::Member).await?;
    for (signal, is_kill) in [("SIGKILL", true), ("SIGTERM", false)] {
        let mut gaps = Vec::new();
        for _ in 0..rounds {
            let leader = leader_of(cluster, &names[1]).await?;
            let node = &mut cluster.nodes[leader];
            let connect = |name: &Name| connect(&node.home, Some(name.clone()));
            let (alice, bob) = (connect(&names[0]).await?, connect(&names[1]).await?);
            let (mut receiver, mut longest, began) = (bob.receive().await?, Duration::ZERO, Instant::now());
            let traffic = async {
                while began.elapsed() < Duration::from_secs(3) {
                    let sent = Instant::now();
                    alice.send(bob.name(), "hello").await.await.into_result()?;
                    receiver.next().await?.ack();
                    longest = longest.max(sent.elapsed());
                }
                anyhow::Ok(())
            };
            let end = async {
                sleep(Duration::from_millis(1100 + rand::random_range(0..500))).await;
                if is_kill { node.kill().await } else { node.stop().await }
            };
            tokio::try_join!(traffic, end)?;
            gaps.push(longest.as_millis());
            tokio::try_join!(alice.close(), bob.close())?;
            node.start(None).await?;
            cluster.settled().await?;
        }
        gaps.sort();
        println!("Longest pause in traffic at a leader's {signal}, in ms: {gaps:?}");
    }
    Ok(())
}

/// Of five nodes, one shard's voters are its leader and the next two. The clients use the fourth.
async fn costs(rig: &Rig, time: Duration) -> Result<()> {
    table::head(1, "µs of CPU for a message | Single node | Leader | Follower | Clients' node | Other node");
    let one_at_a_time = Workload { in_flight: 1.try_into()?, ..Workload::new(128, Length::Time(time)) };
    let batched = |size| Workload::new(size, Length::Time(time));
    for (label, workload) in [
        ("128 B", batched(128)),
        ("1 KiB", batched(1 << 10)),
        ("64 KiB", batched(64 << 10)),
        ("128 B, one at a time", one_at_a_time),
    ] {
        let mut cells = vec![label.to_owned()];
        for (nodes, roles) in [(1, &[0][..]), (5, &[0, 1, 3, 4])] {
            let data = rig.data()?;
            let mut cluster = Processes::start(&rig.waypost, data.path(), nodes).await?;
            let leader = leader_of(&cluster, &"bench-recipient-1".parse()?).await?;
            let credentials = Credentials::load(&cluster.nodes[(leader + 3) % nodes].home)?;
            let before = cpu_of_all(&cluster)?;
            let messages = measure_relay(workload, credentials, Options::default()).await?.messages as f64;
            let spent = spent(&cluster, &before)?;
            cells.extend(
                roles.iter().map(|role| format!("{:.2}", 1e6 * spent[(leader + role) % nodes] / messages)),
            );
            cluster.kill().await?;
        }
        table::row(&cells);
    }
    Ok(())
}
