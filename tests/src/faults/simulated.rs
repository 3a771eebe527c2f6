//! The nemesis of a cluster in one process, on a simulated network and a paused clock.

use std::{collections::BTreeSet, time::Duration};

use futures_util::FutureExt;
use rand::{
    Rng, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, IteratorRandom},
};
use tokio::time::{sleep, timeout};
use waypost_client::{Denial, Duty, Error};

use super::{Entry, History, workload::Workload};
use crate::Cluster;

const STRIKES: usize = 12;

/// One run. `seed` decides the faults and the traffic, but not the order in which threads run, nor
/// QUIC's and Raft's own chances. Panics if the cluster does not come back by itself.
pub async fn simulate(seed: u64) -> History {
    let (mut random, history) = (StdRng::seed_from_u64(seed), History::default());
    let cluster = Cluster::simulate(if random.random_bool(0.25) { 5 } else { 3 }, seed).await;
    let workload = Workload::start(&cluster.admin, &cluster.options, seed, &history).await;
    let mut nemesis =
        Nemesis { cluster, random, history, drained: None, removed: BTreeSet::new(), is_whole: true };
    for _ in 0..STRIKES {
        let rest = *[10, 100, 400, 1000, 1500, 3500].choose(&mut nemesis.random).expect("there are some");
        sleep(Duration::from_millis(rest)).await;
        nemesis.strike().await;
    }
    nemesis.make_whole().await;
    timeout(Duration::from_secs(300), workload.finish()).await.expect("the clients finish");
    for node in nemesis.members() {
        let failure = nemesis.cluster.nodes[node].node().failed().now_or_never();
        assert!(failure.is_none(), "n{node} gave up: {failure:?}");
    }
    for node in nemesis.cluster.nodes.iter_mut().filter(|node| node.is_running()) {
        node.kill().await;
        node.bury().await;
    }
    nemesis.history
}

struct Nemesis {
    cluster: Cluster,
    random: StdRng,
    history: History,
    drained: Option<usize>,
    removed: BTreeSet<usize>,
    /// Whether each shard has had three sound copies since one was last destroyed. No cluster
    /// survives the loss of a second before that.
    is_whole: bool,
}

impl Nemesis {
    fn members(&self) -> Vec<usize> {
        (0..self.cluster.nodes.len()).filter(|node| !self.removed.contains(node)).collect()
    }

    fn note(&self, fault: String) {
        self.history.record(Entry::Fault(fault));
    }

    async fn strike(&mut self) {
        let members = self.members();
        let [node, other] = members.choose_multiple_array(&mut self.random).expect("there are three");
        let (luck, is_running) = (self.random.random(), self.cluster.nodes[node].is_running());
        let serving = members.len() - usize::from(self.drained.is_some());
        let (kind, machine) = (self.random.random_range(0..20), &mut self.cluster.nodes[node]);
        let fault = match kind {
            0..=9 if !is_running => machine.restart().await.map(|()| "restart").expect("the node starts"),
            0 | 1 => machine.kill().map(|()| "kill").await,
            2 | 3 => machine.cut_power(luck).map(|()| "power cut").await,
            4 => machine.stop().map(|()| "stop").await,
            5 => {
                machine.pause();
                "pause"
            }
            6 | 7 => {
                self.cluster.isolate(node);
                "isolate"
            }
            8 | 9 => {
                self.cluster.block(node, other);
                "block one way to another"
            }
            10 => {
                for machine in self.cluster.nodes.iter_mut().filter(|machine| machine.is_running()) {
                    machine.cut_power(luck).await;
                }
                self.mend().map(|()| "power cut to all, and").await
            }
            11 | 12 => self.destroy(node).await,
            13 | 14 if members.len() < 5 => {
                self.mend().await;
                self.cluster.grow().map(|()| "a node joins, beside").await
            }
            15 if serving > 3 && self.drained.is_none() => {
                self.drained = Some(node);
                self.assign(node, Duty::Draining).map(|()| "drain").await
            }
            15 | 16 if let Some(drained) = self.drained.take() => {
                self.assign(drained, Duty::Serving).map(|()| "undo a drain, beside").await
            }
            13..=16 if serving > 3 && self.drained != Some(node) => {
                self.assign(node, Duty::Leaving).await;
                self.removed.insert(node);
                "remove"
            }
            _ => self.mend().map(|()| "mend all, and").await,
        };
        self.note(format!("{fault} n{node}"));
    }

    /// Ends all partitions and pauses, and starts every node.
    async fn mend(&mut self) {
        self.cluster.heal();
        for node in self.cluster.nodes.iter_mut().filter(|node| !node.is_running()) {
            node.restart().await.expect("the node starts");
        }
    }

    async fn make_whole(&mut self) {
        self.mend().await;
        // So that no node speaks from before its last fault.
        sleep(Duration::from_secs(1)).await;
        self.cluster.settled().await;
        self.is_whole = true;
    }

    /// Faults go on while the shards move.
    async fn assign(&mut self, node: usize, duty: Duty) {
        self.mend().await;
        for _ in 0..60 {
            match self.cluster.admin.assign_node(&self.cluster.nodes[node].name, duty).await {
                Ok(()) | Err(Error::Denied(Denial::UnknownNode(_))) => return,
                Err(_) => sleep(Duration::from_millis(500)).await,
            }
        }
        panic!("n{node} cannot be made {duty}");
    }

    async fn destroy(&mut self, node: usize) -> &'static str {
        if !self.is_whole {
            self.make_whole().await;
        }
        self.is_whole = false;
        let machine = &mut self.cluster.nodes[node];
        // After a clean stop, no damage can pass for a torn write. That is the limit of what is promised.
        if !machine.is_running() {
            machine.restart().await.expect("the node starts");
        }
        machine.stop().await;
        let fault = if self.random.random_bool(0.25) {
            machine.wipe_data();
            "wipe"
        } else {
            for (file, bytes) in machine.files().into_iter().choose_multiple(&mut self.random, 2) {
                let used = bytes.iter().enumerate().filter(|(_, byte)| **byte != 0);
                used.choose_multiple(&mut self.random, 2)
                    .into_iter()
                    .for_each(|(offset, _)| machine.flip(&file, offset));
            }
            "damage"
        };
        machine.restart().await.expect("a damaged node starts");
        fault
    }
}
