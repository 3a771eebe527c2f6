//! The nemesis of real processes, each in a network namespace that `tests/partition` has made.

use std::{path::Path, process::Command, time::Duration};

use rand::{Rng, SeedableRng, rngs::StdRng};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};
use waypost_client::Options;

use super::{Entry, History, workload::Workload};
use crate::{NodeProcess, Processes};

const NODES: usize = 3;

fn host(node: usize) -> String {
    format!("10.74.60.{}", node + 1)
}

fn nft(ip: &Path, node: usize, command: &str) {
    let status = Command::new(ip).args(["netns", "exec", &format!("n{node}"), "nft", command]).status();
    assert!(status.expect("ip runs").success(), "nft {command}");
}

fn drop_from(ip: &Path, node: usize, source: usize) {
    let chain = "add table ip faults; add chain ip faults input { type filter hook input priority 0; }";
    nft(ip, node, &format!("{chain}; add rule ip faults input ip saddr {} drop", host(source)));
}

/// One run of `rounds` faults, each mended before the next. `ip` and `waypost` are the programs.
pub async fn in_namespaces(ip: &Path, waypost: &Path, seed: u64, rounds: usize) -> History {
    let (dir, mut cluster) = (tempfile::TempDir::new().expect("a temporary directory"), Processes::default());
    for node in 0..NODES {
        let mut process = NodeProcess::new(waypost, dir.path(), &format!("n{node}"));
        process.address = format!("{}:7460", host(node));
        process.program =
            vec![ip.into(), "netns".into(), "exec".into(), format!("n{node}").into(), waypost.into()];
        cluster.add(process).await.expect("the node starts");
    }
    cluster.settled().await.expect("the cluster settles");
    let (admin, history) = (cluster.admin().await.expect("a node is up"), History::default());
    let (workload, mut random) =
        (Workload::start(&admin, &Options::default(), seed, &history).await, StdRng::seed_from_u64(seed));
    for round in 0..rounds {
        let node = random.random_range(0..NODES);
        let [next, last] = [1, 2].map(|step| (node + step) % NODES);
        let cut = |pairs: &[(usize, usize)]| {
            pairs.iter().for_each(|(node, source)| drop_from(ip, *node, *source));
            Ok(())
        };
        let process = &mut cluster.nodes[node];
        let (fault, struck) = match round % 6 {
            0 => ("isolate", cut(&[(node, next), (node, last), (next, node), (last, node)])),
            1 => ("deafen", cut(&[(node, next), (node, last)])),
            2 => ("cut one link of", cut(&[(node, next), (next, node)])),
            3 => ("split all, and", cut(&[(node, next), (next, last), (last, node)])),
            4 => ("SIGSTOP", process.signal(Signal::STOP)),
            _ => ("SIGKILL", process.kill().await),
        };
        struck.expect("the process is this run's own");
        history.record(Entry::Fault(format!("{fault} n{node}")));
        let stored = history.totals().stored;
        sleep(Duration::from_secs(4)).await;
        let up = admin.cluster().await.map(|status| status.nodes.iter().filter(|node| node.up).count());
        println!(
            "{fault} n{node}: {} stored in 4 s; a client's node sees {up:?} up",
            history.totals().stored - stored
        );

        (0..NODES).for_each(|node| nft(ip, node, "flush ruleset"));
        match process.id() {
            Some(_) => process.signal(Signal::CONT),
            None => process.start(None).await,
        }
        .expect("the node goes on");
        sleep(Duration::from_millis(random.random_range(0..2000))).await;
    }
    cluster.settled().await.expect("the cluster settles");
    timeout(Duration::from_secs(120), workload.finish()).await.expect("the clients finish");
    cluster.kill().await.expect("the nodes end");
    history
}
