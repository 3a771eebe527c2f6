//! The operator's requests about the cluster.

use waypost_transport::{
    call::{Request, Response},
    cluster::{ClusterRequest, ClusterStatus, Duty},
};

use crate::{Client, Denial, Error, Invite, Name, requests::expect};

impl Client {
    /// For viewers and operators: how the cluster stands, as the node that this client is connected
    /// to sees it. It is answered without a majority too.
    pub async fn cluster(&self) -> Result<ClusterStatus, Error> {
        expect!(self.ask_cluster(ClusterRequest::Status).await?, Response::Cluster(status) => status)
    }

    /// For viewers and operators: the node that serves an outbox now, if any does.
    pub async fn leader_of(&self, outbox: &Name) -> Result<Option<Name>, Error> {
        expect!(self.ask_cluster(ClusterRequest::Leader(outbox.clone())).await?, Response::Leader(node) => node)
    }

    /// For the administrator: makes a one-time invite for a new node.
    pub async fn invite_node(&self) -> Result<Invite, Error> {
        expect!(self.ask_cluster(ClusterRequest::Invite).await?, Response::Invite(invite) => invite)
    }

    /// For operators: drains a node, removes it, or has it serve again. Its shards then move by
    /// themselves, which [`Client::cluster`] shows.
    pub async fn assign_node(&self, node: &Name, duty: Duty) -> Result<(), Error> {
        let was_member = self.cluster().await?.nodes.iter().any(|member| member.name == *node);
        match self.ask_cluster(ClusterRequest::Assign(node.clone(), duty)).await {
            // The node that was asked may be the one that went, and then another was asked again.
            Err(Error::Denied(Denial::UnknownNode(_))) if was_member && duty == Duty::Leaving => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    async fn ask_cluster(&self, request: ClusterRequest) -> Result<Response, Error> {
        self.ask(Request::Cluster(request)).await
    }
}
