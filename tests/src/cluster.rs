//! Several nodes in the test's own process, on disks in memory.
//!
//! ```no_run
//! # async fn story() {
//! let mut cluster = waypost_tests::Cluster::start(3).await;
//! let (alice, bob) = (cluster.peer("alice").await, cluster.peer("bob").await);
//! cluster.nodes[0].kill().await;
//! waypost_tests::store(&alice, bob.name(), 0..10, 8).await;
//! # }
//! ```

use waypost_actors::Settings;
use waypost_client::{Client, ClusterStatus, Credentials, Name, Options, Profile, Role, enrol};
use waypost_storage::store::GroupId;
use waypost_transport::quic::{self, UdpSocket};

use crate::{
    Machine, name,
    sim::{Internet, Shape},
    small_settings,
};

/// A link within a data centre.
const LAN: Shape = Shape { delay: std::time::Duration::from_millis(1), ..Shape::PERFECT };

/// A cluster, with its administrator connected.
pub struct Cluster {
    /// Named `n0`, `n1` and so on.
    pub nodes: Vec<Machine>,
    /// The administrator's client, which moves to another node when it must.
    pub admin: Client,
    /// The options that clients get.
    pub options: Options,
    internet: Option<Internet>,
}

fn socket(internet: Option<&Internet>) -> UdpSocket {
    match internet {
        Some(internet) => internet.host(LAN),
        None => quic::bind(([127, 0, 0, 1], 0).into()).expect("a free port"),
    }
}

impl Cluster {
    /// Starts one on loopback with [`small_settings`], and waits until it has settled.
    pub async fn start(count: usize) -> Self {
        Self::start_on(None, count, small_settings()).await
    }

    /// As [`Cluster::start`], on a simulated network for tokio's paused clock, where a timeout
    /// costs no time and a loaded machine causes no election.
    pub async fn simulate(count: usize, seed: u64) -> Self {
        Self::start_on(Some(Internet::start(seed)), count, small_settings()).await
    }

    /// Starts one on `internet`, or else on loopback.
    pub async fn start_on(internet: Option<Internet>, count: usize, settings: Settings) -> Self {
        let options =
            internet.as_ref().map_or_else(Options::default, |internet| internet.host(LAN).options());
        let mut first = Machine::new(name("n0"), socket(internet.as_ref()), settings);
        first.restart().await.expect("the first node starts");
        let admin = Client::connect_with(first.node().admin().clone(), options.clone()).await;
        let admin = admin.expect("the administrator connects");
        let mut cluster = Self { nodes: vec![first], admin, options, internet };
        while cluster.nodes.len() < count {
            cluster.grow().await;
        }
        cluster.settled().await;
        cluster
    }

    /// A node that has yet to start.
    pub fn spare(&self) -> Machine {
        let settings = self.nodes[0].settings.clone();
        Machine::new(name(&format!("n{}", self.nodes.len())), socket(self.internet.as_ref()), settings)
    }

    /// Has one more node join.
    pub async fn grow(&mut self) {
        let (mut machine, invite) = (self.spare(), self.admin.invite_node().await.expect("an invite"));
        machine.join(invite).await.expect("the node joins");
        self.nodes.push(machine);
    }

    /// Waits until it is healthy and its leaders are spread.
    pub async fn settled(&self) -> ClusterStatus {
        waypost::local::settled(&self.admin).await.expect("the cluster settles")
    }

    /// Which node leads an outbox's shard. Waits for one to.
    pub async fn leader_of(&self, outbox: &Name) -> usize {
        let (path, mut leader) = (format!("shard/{}", GroupId::of(outbox).index()), None);
        let leads = |machine: &Machine| {
            machine.is_running() && machine.node().actors().iter().any(|actor| actor.path() == path)
        };
        crate::until("a leader", || {
            leader = self.nodes.iter().position(leads);
            leader.is_some()
        })
        .await;
        leader.expect("just found")
    }

    /// Adds a peer and returns its credentials.
    pub async fn add(&self, peer: &str, profile: Profile, role: Role) -> Credentials {
        // If a node fails meanwhile, the outcome is unknown. The invite below finds a peer that is missing.
        while self.admin.add_peers(&[name(peer)], profile, role).await
            == Err(waypost_client::Error::Unconfirmed)
        {}
        let invite = self.admin.invite(&name(peer)).await.expect("the peer exists");
        enrol(&invite, &self.options).await.expect("the invite is good")
    }

    /// Adds a service and connects as it.
    pub async fn peer(&self, peer: &str) -> Client {
        let credentials = self.add(peer, Profile::Service, Role::Member).await;
        Client::connect_with(credentials, self.options.clone()).await.expect("the peer connects")
    }

    /// Connects to one node, from which the client learns the others.
    pub async fn connect_to(&self, node: usize, credentials: &Credentials) -> Client {
        self.dial(node, credentials, self.options.clone()).await
    }

    /// Connects to one node, and never to another.
    pub async fn pin_to(&self, node: usize, credentials: &Credentials) -> Client {
        self.dial(node, credentials, Options { learns_relays: false, ..self.options.clone() }).await
    }

    /// Connects to one node with these options.
    pub async fn dial(&self, node: usize, credentials: &Credentials, options: Options) -> Client {
        let relays = vec![self.nodes[node].address().to_string()];
        Client::connect_with(Credentials { relays, ..credentials.clone() }, options)
            .await
            .expect("the peer connects")
    }

    /// Drops every packet from one node to another.
    pub fn block(&self, from: usize, to: usize) {
        self.nodes[from].block(self.nodes[to].address());
    }

    /// Cuts a node off from the other nodes. Clients still reach it.
    pub fn isolate(&self, node: usize) {
        for other in 0..self.nodes.len() {
            self.block(node, other);
            self.block(other, node);
        }
    }

    /// Ends every block and pause.
    pub fn heal(&self) {
        self.nodes.iter().for_each(Machine::heal);
    }
}
