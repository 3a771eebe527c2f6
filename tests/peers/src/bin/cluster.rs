//! Measures a cluster of real processes: failover, idle cost, elections under load, and what a
//! message costs each role.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::Parser;
use tokio::time::sleep;
use waypost::{
    bench::{Length, Workload, measure_relay},
    local::{NodeProcess, Processes},
};
use waypost_client::{Client, Credentials, Name, Options, Profile, Role};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The `waypost` program is taken from this one's folder.
#[derive(Parser)]
struct Args {
    /// How long each load lasts, in seconds
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// How often a leader is killed, and how often stopped
    #[arg(long, default_value_t = 5)]
    rounds: usize,
}

#[tokio::main]
async fn main() -> Result<()> {
    let (args, program) = (Args::parse(), std::env::current_exe()?.with_file_name("waypost"));
    let time = Duration::from_secs(args.seconds);
    let (mut cluster, _dir) = start(&program, 3).await?;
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
    costs(&program, time).await
}

async fn start(program: &Path, nodes: usize) -> Result<(Processes, tempfile::TempDir)> {
    let folder: PathBuf = program.parent().context("the program is in no folder")?.into();
    let dir = tempfile::Builder::new().prefix("cluster-data-").tempdir_in(folder)?;
    Ok((Processes::start(program, dir.path(), nodes).await?, dir))
}

/// Seconds that all its threads have run, the ended ones too.
fn cpu(node: &NodeProcess) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", node.id().context("the node is down")?))?;
    let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
    let ticks: f64 = times.map(str::parse::<f64>).sum::<Result<_, _>>()?;
    // Linux counts these in hundredths of a second on every platform.
    Ok(ticks / 100.0)
}

fn cpu_of_all(cluster: &Processes) -> Result<Vec<f64>> {
    cluster.nodes.iter().map(cpu).collect()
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
            let credentials = Credentials::load(&node.home)?;
            let connect = |name: &Name| {
                Client::connect_with(
                    credentials.clone(),
                    Options { acting_as: Some(name.clone()), ..Options::default() },
                )
            };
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
async fn costs(program: &Path, time: Duration) -> Result<()> {
    println!("\nMicroseconds of CPU for a message:\n");
    println!(
        "| Workload | Single node | Leader | Follower | Clients' node | Other node |\n|---|--:|--:|--:|--:|--:|"
    );
    let one_at_a_time = Workload { in_flight: 1.try_into()?, ..Workload::new(128, Length::Time(time)) };
    let batched = |size| Workload::new(size, Length::Time(time));
    for (label, workload) in [
        ("128 B", batched(128)),
        ("1 KiB", batched(1 << 10)),
        ("64 KiB", batched(64 << 10)),
        ("128 B, one at a time", one_at_a_time),
    ] {
        let mut cells = Vec::new();
        for (nodes, roles) in [(1, &[0][..]), (5, &[0, 1, 3, 4])] {
            let (mut cluster, _dir) = start(program, nodes).await?;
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
        println!("| {label} | {} |", cells.join(" | "));
    }
    Ok(())
}
