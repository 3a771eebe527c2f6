//! The nodes of a cluster, as operators and other nodes see them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Name, secret::PrivateKey};

/// A node in every Raft group. One that loses its data comes back under a new id.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl NodeId {
    /// A new one. It fits a TOML integer.
    pub fn random() -> Self {
        Self(rand::random::<u64>() >> 1)
    }
}

impl From<u64> for NodeId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

/// A node, and where to find it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Its id.
    pub id: NodeId,
    /// Its name.
    pub name: Name,
    /// The addresses that it advertises.
    pub addresses: Vec<String>,
}

/// What an operator wants of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    /// It takes its share of the shards.
    Serving,
    /// It gives up its shards, and stays a member.
    Draining,
    /// It gives up its shards, and then its membership.
    Leaving,
}

impl fmt::Display for Duty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Serving => "serving",
            Self::Draining => "draining",
            Self::Leaving => "leaving",
        })
    }
}

/// A request about the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClusterRequest {
    /// Makes a one-time invite for a node.
    Invite,
    /// How it stands, as the node that is asked sees it.
    Status,
    /// Changes a node's duty.
    Assign(Name, Duty),
    /// Which node serves this outbox.
    Leader(Name),
}

/// How a cluster stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// Its nodes, in the order that they joined in.
    pub nodes: Vec<NodeStatus>,
    /// Whether every group has a leader, and all the voters that it should have are up and caught up.
    pub healthy: bool,
    /// How many more nodes may fail, whichever they are.
    pub tolerates: u32,
    /// The Raft terms of the groups that have a leader, added up. It grows with each change of leader.
    pub terms: u64,
    /// What keeps it from being healthy, a sentence each.
    pub problems: Vec<String>,
}

/// How one node stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Its name.
    pub name: Name,
    /// The addresses that it advertises.
    pub addresses: Vec<String>,
    /// What is wanted of it.
    pub duty: Duty,
    /// Whether it answers.
    pub up: bool,
    /// How many shards it leads.
    pub leads: u32,
    /// How many shards it votes in.
    pub voter_of: u32,
    /// Whether it votes in any group, the directory included.
    pub votes: bool,
}

/// The answer to [`Hello::Join`](crate::frame::Hello::Join).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    /// The authority's certificate, as PEM.
    pub authority: String,
    /// Its key, with which every node enrols peers.
    pub key: PrivateKey,
    /// The nodes.
    pub members: Vec<Member>,
}
