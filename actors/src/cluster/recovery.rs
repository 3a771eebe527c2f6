//! `cluster recover`: a survivor becomes a cluster of one.

use waypost_storage::{
    Error,
    state::{Command, Proposal, RollChange},
    store::{GroupId, Remains, Store, StoreOptions},
};
use waypost_transport::{Kind, Name, call::PAGE, cluster::NodeId};

use crate::{NodeOptions, StartError, home::Home};

/// What a recovery found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Recovery {
    /// The nodes that were taken off the roll.
    pub removed: Vec<Name>,
    /// The shards of which the survivor was no voter.
    pub lost: Vec<LostShard>,
}

/// A shard whose messages are lost, in whole or in part.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LostShard {
    /// Its number.
    pub shard: usize,
    /// Whether the survivor had a copy that was incomplete or old, rather than none.
    pub is_partial: bool,
    /// The outboxes in it.
    pub outboxes: Vec<Name>,
}

/// Makes a stopped node the only one of its cluster, with all that its home holds. The others are
/// removed for good, and whatever only they had is lost.
pub async fn recover(options: NodeOptions) -> Result<Recovery, StartError> {
    options.settings.check()?;
    let home = Home(options.home.clone());
    let (identity, _lock) = (home.existing()?, home.lock()?);
    let recovery = stand_alone(home.store_options(&identity, &options)).await?;
    home.save_others(&[])?;
    Ok(recovery)
}

/// Makes a closed store a cluster of one, whose history may lack its end.
pub(crate) async fn stand_alone(mut store: StoreOptions) -> Result<Recovery, Error> {
    let own = store.node_id;
    store.log.create = false;
    let remains = Store::survive(store.clone()).await?;
    let (store, _) = Store::open(store).await?;
    let recovery = outlive(&store, own, remains).await;
    store.close().await?;
    recovery
}

async fn outlive(store: &Store, own: NodeId, remains: Vec<(GroupId, Remains)>) -> Result<Recovery, Error> {
    let directory = store.group(GroupId::DIRECTORY);
    let others = directory.read(|state| state.roll())?.seats.into_iter().filter(|seat| seat.member.id != own);
    let lost =
        remains.into_iter().filter(|(id, remains)| *id != GroupId::DIRECTORY && *remains != Remains::Voter);
    let lost = lost.map(|(id, remains)| LostShard {
        shard: id.index(),
        is_partial: remains == Remains::Partial,
        outboxes: Vec::new(),
    });
    let mut recovery =
        Recovery { removed: others.map(|seat| seat.member.name).collect(), lost: lost.collect() };
    // A channel too: its members may have copies of places that it has yet to give out.
    for kind in [Kind::Peer, Kind::Queue, Kind::Channel] {
        let (mut after, mut pages) = (None, 0);
        while let page @ [.., (last, _)] =
            directory.read(|state| state.records(kind, after.as_ref(), 10 * PAGE))?.as_slice()
        {
            for id in GroupId::all().skip(1) {
                let names: Vec<_> = page
                    .iter()
                    .map(|(name, _)| name.clone())
                    .filter(|name| GroupId::of(name) == id)
                    .collect();
                let lost = recovery.lost.iter_mut().filter(|lost| lost.shard == id.index());
                lost.for_each(|lost| lost.outboxes.extend_from_slice(&names));
                let skips = Proposal::new(names.into_iter().map(Command::Skip).collect(), Vec::new());
                store.group(id).propose(skips).await?.await?;
            }
            (after, pages) = (Some(last.clone()), pages + 1);
            if pages % 50 == 0 {
                store.checkpoint().await?;
            }
        }
    }
    directory.apply(Command::Roll(RollChange::Outlive(own))).await?;
    Ok(recovery)
}
