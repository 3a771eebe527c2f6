//! Stories of a cluster, on a simulated network and a clock that only moves when all is quiet.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod access;
mod across;
mod channels;
mod damage;
mod failover;
mod faults;
mod growth;
mod inspection;
mod queue;
mod requests;
mod sealed;
mod upkeep;

use waypost_client::{Client, Credentials, Profile, Role};
use waypost_tests::{Cluster, Crowd};

async fn cluster(nodes: usize) -> Cluster {
    let seed = std::env::var("SEED").map_or_else(|_| rand::random(), |seed| seed.parse().expect("a number"));
    println!("SEED={seed}");
    Cluster::simulate(nodes, seed).await
}

async fn crowd(cluster: &Cluster) -> Crowd {
    Crowd::of(async |name| cluster.peer(name).await, std::time::Duration::from_millis(200)).await
}

async fn service(cluster: &Cluster, name: &str) -> Credentials {
    cluster.add(name, Profile::Service, Role::Member).await
}

/// A new service that is connected to this node, and knows the others.
async fn peer_at(cluster: &Cluster, node: usize, name: &str) -> Client {
    cluster.connect_to(node, &service(cluster, name).await).await
}
