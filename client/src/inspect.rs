//! Looking inside the relay, for operators and viewers.

use std::collections::HashSet;

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, try_join_all},
    stream::FuturesUnordered,
};
use waypost_transport::{
    call::{Request, Response},
    inspect::{Bookmark, Inquiry, Insight, Instalment, Probe, Span},
};

pub use waypost_transport::inspect::{
    ActorRow, Backlog, Cause, Diagnosis, EventKind, Excerpt, Fact, Failure, Family, Order, OutboxRow,
    Portrait, Reason, RelayEvent, Stage, Summary, Trace, Value, roughly,
};

use crate::{Client, Error, HoldEnd, MessageId, Name, Seq};

/// Each node of the cluster, with its answer if it gave one in time.
pub type ByNode<T> = Vec<(Name, Option<T>)>;

/// Takes the one kind of insight that answers a question.
macro_rules! only {
    ($variant:ident) => {
        |insight| match insight {
            Insight::$variant(answer) => Ok(Some(answer)),
            Insight::Silence => Ok(None),
            _ => Err(Error::misfit()),
        }
    };
}

type Pick<T> = fn(Insight) -> Result<Option<T>, Error>;

fn leaderless() -> Error {
    Error::Link("the outbox's shard has no leader that answers".into())
}

impl Client {
    /// Every node's totals, each with its first `most` outboxes in `order`.
    pub async fn summaries(&self, order: Order, most: usize) -> Result<ByNode<Box<Summary>>, Error> {
        self.probe_all(Probe::Summary(order, most), only!(Summary)).await
    }

    /// Every node's supervision tree, with up to `most` children of each actor.
    pub async fn tree(&self, most: usize) -> Result<ByNode<Vec<ActorRow>>, Error> {
        self.probe_all(Probe::Tree(most), only!(Tree)).await
    }

    /// The actors at a path such as `outbox/bob`. An address stands for its outbox and its sessions.
    pub async fn inspect(&self, path: &str) -> Result<ByNode<Vec<Portrait>>, Error> {
        // No path is nearly this long, and a frame must stay within its limit.
        self.probe_all(Probe::Actor(path.chars().take(256).collect()), only!(Actors)).await
    }

    /// What keeps messages from an address.
    pub async fn why(&self, name: &Name) -> Result<Diagnosis, Error> {
        self.inquire(Inquiry::Why(name.clone()), only!(Diagnosis)).await?.ok_or_else(leaderless)
    }

    /// Where a message is, or how it ended.
    pub async fn trace(&self, id: &MessageId) -> Result<Trace, Error> {
        self.inquire(Inquiry::Trace(id.to.clone(), id.seq), only!(Trace)).await?.ok_or_else(leaderless)
    }

    /// The first few of the `most` messages that wait in an outbox from `from` on, whole. None means
    /// that there are no more. It consumes nothing, and needs the right to read that outbox.
    pub async fn peek(&self, name: &Name, from: Seq, most: u64) -> Result<Vec<Excerpt>, Error> {
        let pick: Pick<_> = |insight| match insight {
            Insight::Unreadable(seq) => Err(HoldEnd::Damaged { first: seq, last: seq }.into()),
            other => only!(Excerpts)(other),
        };
        let ask =
            async |span| self.inquire(Inquiry::Peek(name.clone(), span), pick).await?.ok_or_else(leaderless);
        let mut page: Vec<Excerpt> = ask(Span { from, offset: 0, most }).await?;
        while let Some(last) = page.last_mut().filter(|last| !last.is_whole()) {
            let rest = ask(Span { from: last.seq, offset: last.body.len() as u64, most: 1 }).await?;
            match rest.first().filter(|rest| rest.seq == last.seq && !rest.body.is_empty()) {
                Some(rest) => last.body.extend(&rest.body),
                // It has ended meanwhile.
                None => {
                    let from = last.seq + 1;
                    page.pop();
                    if page.is_empty() {
                        page = ask(Span { from, offset: 0, most }).await?;
                    }
                }
            }
        }
        Ok(page)
    }

    /// Follows what happens on every node: from now on, or `with_past` from the oldest that each keeps.
    pub async fn relay_events(&self, with_past: bool) -> Result<Follower<RelayEvent>, Error> {
        Follower::start(self, Box::new(Probe::Events), only!(Events), with_past).await
    }

    /// Follows the messages that are stored for these addresses, or with none for all. Bodies are
    /// cut at 32 KiB. It needs the right to read each.
    pub async fn watch(&self, addresses: Vec<Name>) -> Result<Follower<Excerpt>, Error> {
        let probe = move |bookmark| Probe::Watch(addresses.clone(), bookmark);
        Follower::start(self, Box::new(probe), only!(Watched), false).await
    }

    async fn nodes(&self) -> Result<Vec<Name>, Error> {
        self.inquire(Inquiry::Nodes, only!(Nodes)).await?.ok_or_else(Error::misfit)
    }

    async fn probe_all<T>(&self, probe: Probe, pick: Pick<T>) -> Result<ByNode<T>, Error> {
        let ask = async |node: Name| {
            Ok((node.clone(), self.inquire(Inquiry::Of(node, probe.clone()), pick).await?))
        };
        try_join_all(self.nodes().await?.into_iter().map(ask)).await
    }

    async fn inquire<T>(&self, inquiry: Inquiry, pick: Pick<T>) -> Result<Option<T>, Error> {
        match self.ask(Request::Inspect(inquiry)).await? {
            Response::Insight(insight) => pick(insight),
            _ => Err(Error::misfit()),
        }
    }
}

/// What a [`Follower`] got from one node.
#[derive(Debug, Clone, PartialEq)]
pub struct News<T> {
    /// The node.
    pub node: Name,
    /// In that node's order.
    pub items: Vec<T>,
    /// How many before them were dropped because the follower fell behind; `None` for an unknown
    /// number, as after the node's restart.
    pub missed: Option<u64>,
}

type Asked<T> = (Name, Option<Bookmark>, Result<Option<Instalment<T>>, Error>);
type Prober = Box<dyn Fn(Option<Bookmark>) -> Probe + Send + Sync>;

/// A stream from every node of the cluster. The relay never waits for it.
pub struct Follower<T> {
    client: Client,
    probe: Prober,
    pick: Pick<Instalment<T>>,
    nodes: HashSet<Name>,
    /// One question is parked at each node.
    parked: FuturesUnordered<BoxFuture<'static, Asked<T>>>,
}

impl<T: Send + 'static> Follower<T> {
    async fn start(
        client: &Client,
        probe: Prober,
        pick: Pick<Instalment<T>>,
        with_past: bool,
    ) -> Result<Self, Error> {
        let openings = client.probe_all(probe(None), pick).await?;
        let (nodes, parked) = Default::default();
        let mut follower = Self { client: client.clone(), probe, pick, nodes, parked };
        for (node, opening) in openings {
            let from = |end: Bookmark| if with_past { Bookmark { next: 0, ..end } } else { end };
            follower.park(node, opening.map(|opening| from(opening.bookmark)));
        }
        Ok(follower)
    }

    fn park(&mut self, node: Name, bookmark: Option<Bookmark>) {
        self.nodes.insert(node.clone());
        let (client, pick) = (self.client.clone(), self.pick);
        let inquiry = Inquiry::Of(node.clone(), (self.probe)(bookmark));
        self.parked.push(async move { (node, bookmark, client.inquire(inquiry, pick).await) }.boxed());
    }

    /// Waits for more. A node that does not answer is asked again, and one that joins is found.
    pub async fn next(&mut self) -> Result<News<T>, Error> {
        loop {
            let (node, asked_from, answer) = self.parked.next().await.ok_or(Error::Closed)?;
            let instalment = answer?;
            if self.nodes.contains(&node) {
                self.park(
                    node.clone(),
                    instalment.as_ref().map(|instalment| instalment.bookmark).or(asked_from),
                );
            }
            match instalment {
                // It missed the opening, and has only now said where its feed ends.
                Some(_) if asked_from.is_none() => return Ok(News { node, items: Vec::new(), missed: None }),
                Some(Instalment { items, missed, .. }) if !items.is_empty() || missed != Some(0) => {
                    return Ok(News { node, items, missed });
                }
                _ => {}
            }
            let members = self.client.nodes().await?;
            self.nodes.retain(|node| members.contains(node));
            for node in members {
                if !self.nodes.contains(&node) {
                    self.park(node, None);
                }
            }
        }
    }
}
