//! Opens a node's store. In a cluster, one that is damaged or gone is set aside, and the node starts
//! empty under a new id: Raft must never take it for the voter that it was.

use std::sync::Arc;

use quinn::{Endpoint, crypto::rustls::QuicClientConfig};
use waypost_storage::{
    Error,
    state::{Command, DirectoryCommand, RollChange},
    store::{Store, StoreOptions},
};
use waypost_transport::{
    Name,
    cluster::{Member, NodeId},
    peer::{Profile, Role},
};

use crate::{
    StartError,
    cluster::{self, Cluster},
    home::Identity,
    site::{Grounds, Site},
};

pub(crate) struct Opener {
    pub(crate) identity: Identity,
    pub(crate) advertised: Vec<String>,
    pub(crate) store: StoreOptions,
    pub(crate) endpoint: Endpoint,
    pub(crate) tls: Arc<QuicClientConfig>,
}

impl Opener {
    pub(crate) async fn open(&mut self, grounds: &Arc<Grounds>) -> Result<Arc<Site>, StartError> {
        let (home, others) = (&grounds.home, grounds.home.others()?);
        let is_wiped = !home.data().exists() && others.len() > 1;
        if is_wiped || !self.identity.has_data {
            home.save(&self.identity)?;
        }
        let site = match self.open_once(grounds, &others).await {
            // With one other node there is no majority without this one, and so no refill.
            Err(Error::Damaged(damage)) if others.len() > 1 => {
                tracing::error!("{damage}: this node sets its data aside, and is refilled from the others");
                (self.identity.id, self.identity.has_data) = (NodeId::random(), false);
                home.save(&self.identity)?;
                self.open_once(grounds, &others).await
            }
            opened => opened,
        }?;
        let prepared = self.prepare(&site, others.is_empty()).await;
        if prepared.is_err() {
            site.store.close().await.ok();
        }
        prepared.map(|()| site)
    }

    async fn open_once(&self, grounds: &Arc<Grounds>, others: &[Member]) -> Result<Arc<Site>, Error> {
        let Identity { id, name, has_data, .. } = &self.identity;
        let own = Member { id: *id, name: name.clone(), addresses: self.advertised.clone() };
        let timeout = grounds.settings.election_timeout;
        let cluster = Arc::new(Cluster::new(own, others, timeout, self.endpoint.clone(), self.tls.clone()));
        let mut options = StoreOptions { node_id: *id, network: Some(cluster.clone()), ..self.store.clone() };
        (options.log.create, options.founds) = (!has_data, !has_data && others.is_empty());
        if !has_data && !others.is_empty() {
            options.set_aside()?;
        }
        let (store, _) = Store::open(options).await?;
        Ok(Arc::new(Site::new(grounds.clone(), store, cluster)))
    }

    async fn prepare(&mut self, site: &Site, is_alone: bool) -> Result<(), StartError> {
        if !self.identity.has_data {
            let admin = DirectoryCommand::Add(vec![Name::admin()], Profile::Service, Role::Operator);
            let founding =
                [Command::Directory(admin), Command::Roll(RollChange::Announce(site.cluster.own.clone()))];
            for command in founding.into_iter().filter(|_| is_alone) {
                site.directory().apply(command).await?;
            }
            self.identity.has_data = true;
            site.grounds.home.save(&self.identity).inspect_err(|_| self.identity.has_data = false)?;
        }
        Ok(cluster::heed_roll(site).map(drop)?)
    }
}
