//! Answers an operator's inquiries. They read what actors publish and what shards have applied, and
//! pass through no mailbox, so an actor that is stuck holds none of them up.

mod deed;
mod feed;
mod meters;
mod observer;
mod peek;
mod portrait;
mod summary;
mod tap;
mod trace;
mod tree;
mod veil;
mod vitals;
mod why;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
pub(crate) use deed::Deed;
pub(crate) use observer::{Observer, Sighting, brief};
use serde::{Deserialize, Serialize};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
pub(crate) use vitals::{Card, OutboxCard, SessionCard, Vitals, Work};
use waypost_storage::store::GroupId;
use waypost_transport::{
    Name, Seq,
    budget::Permit,
    call::{CallId, Denial, Response},
    frame::RelayFrame,
    inspect::{Inquiry, Insight, Probe, Span},
};

use crate::{
    errand::{Errand, Finding, Unavailable},
    line::{Caller, Line},
    site::Site,
};

/// How long another node gets, so that a whole answer takes under a second.
const PATIENCE: Duration = Duration::from_millis(700);
/// How long a question for a feed waits for news.
const PARKED: Duration = Duration::from_secs(10);
/// Bodies come from disk.
const READING: Duration = Duration::from_secs(10);

/// The part of an inquiry that one node can answer. The asker's rights have been checked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Question {
    Probe(Probe),
    /// For any node.
    Contact(Name),
    /// This and those below are for the leader of the outbox's shard.
    Standing(Name),
    Trace(Name, Seq),
    Peek(Name, Span),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Testimony {
    Insight(Insight),
    Contact(why::Contact),
    Standing(Box<why::Standing>),
}

/// Runs on the node that was asked.
pub(crate) async fn testify(site: &Arc<Site>, question: Question) -> Result<Testimony, Unavailable> {
    let observer = site.observer();
    Ok(Testimony::Insight(match question {
        Question::Contact(name) => return Ok(Testimony::Contact(why::contact(site, &name))),
        Question::Standing(name) => return Ok(Testimony::Standing(why::standing(site, &name).await?.into())),
        Question::Trace(name, seq) => Insight::Trace(trace::trace(site, &name, seq)?),
        Question::Peek(name, span) => peek::peek(site, &name, span).await?,
        Question::Probe(Probe::Summary(order, most)) => {
            Insight::Summary(summary::summary(site, order, most)?.into())
        }
        Question::Probe(Probe::Tree(most)) => Insight::Tree(tree::tree(site, most)?),
        Question::Probe(Probe::Actor(path)) => Insight::Actors(portrait::portraits(site, &path)?),
        Question::Probe(Probe::Events(bookmark)) => Insight::Events(observer.events_after(bookmark).await),
        Question::Probe(Probe::Watch(addresses, bookmark)) => {
            Insight::Watched(observer.taps.read(addresses, bookmark).await)
        }
    }))
}

/// A session's open inquiries. Each holds a permit of the session's, and ends with it.
#[derive(Default)]
pub(crate) struct Inquiries(JoinSet<()>);

impl Inquiries {
    pub(crate) fn open(
        &mut self,
        site: &Arc<Site>,
        caller: Caller,
        id: CallId,
        inquiry: Inquiry,
        permit: Permit,
    ) {
        while self.0.try_join_next().is_some() {}
        let site = site.clone();
        self.0.spawn(async move {
            let line = caller.line.clone();
            let answered = async {
                authorise(&line, &inquiry)?;
                let insight = answer(&site, &line, inquiry.clone()).await?;
                let insight = if line.rights().is_operator() { insight } else { veil::veil(insight) };
                // It may have been parked while its right was taken away.
                authorise(&line, &inquiry).map(|()| Response::Insight(insight))
            };
            caller.answer(RelayFrame::Reply(id, answered.await), permit);
        });
    }
}

fn authorise(line: &Line, inquiry: &Inquiry) -> Result<(), Denial> {
    let rights = line.rights();
    let allowed = match inquiry {
        // Whoever may watch an address needs to know where to.
        Inquiry::Nodes => true,
        Inquiry::Peek(name, _) => rights.may_look_into(name),
        Inquiry::Of(_, Probe::Watch(addresses, _)) if addresses.is_empty() => rights.is_operator(),
        Inquiry::Of(_, Probe::Watch(addresses, _)) => addresses.iter().all(|name| rights.may_look_into(name)),
        _ => rights.may_inspect(),
    };
    allowed.then_some(()).ok_or(Denial::Forbidden)
}

async fn answer(site: &Arc<Site>, line: &Line, inquiry: Inquiry) -> Result<Insight, Denial> {
    let addresses = match &inquiry {
        Inquiry::Why(name) | Inquiry::Trace(name, _) | Inquiry::Peek(name, _) => std::slice::from_ref(name),
        Inquiry::Of(_, Probe::Watch(addresses, None)) => addresses,
        Inquiry::Nodes | Inquiry::Of(..) => &[],
    };
    if let Some(unknown) = addresses.iter().find(|name| matches!(site.peer(name), Ok(None))) {
        return Err(Denial::UnknownPeer(unknown.clone()));
    }
    let is_operator = line.rights().is_operator();
    let testimony = match inquiry {
        Inquiry::Nodes => return Ok(Insight::Nodes(site.nodes())),
        Inquiry::Why(name) => {
            return Ok(why::diagnose(site, &name, is_operator)
                .await
                .map_or(Insight::Silence, Insight::Diagnosis));
        }
        Inquiry::Of(node, probe) => ask_node(site, &node, probe).await,
        Inquiry::Trace(name, seq) => {
            ask_leader(site, &name, Question::Trace(name.clone(), seq), PATIENCE).await
        }
        Inquiry::Peek(name, span) => {
            ask_leader(site, &name, Question::Peek(name.clone(), span), READING).await
        }
    };
    Ok(match testimony {
        Some(Testimony::Insight(Insight::Trace(found))) if !is_operator => {
            Insight::Trace(trace::discreet(found))
        }
        Some(Testimony::Insight(insight)) => insight,
        _ => Insight::Silence,
    })
}

async fn within(
    patience: Duration,
    asking: impl Future<Output = Result<(Finding, Bytes), Unavailable>>,
) -> Option<Testimony> {
    match timeout(patience, asking).await {
        Ok(Ok((Finding::Inspected(testimony), _))) => Some(*testimony),
        _ => None,
    }
}

async fn ask_leader(
    site: &Arc<Site>,
    outbox: &Name,
    question: Question,
    patience: Duration,
) -> Option<Testimony> {
    within(patience, site.ask_leader(GroupId::of(outbox), Errand::Inspect(question), Bytes::new())).await
}

async fn ask(site: &Arc<Site>, node: &Name, question: Question, patience: Duration) -> Option<Testimony> {
    within(patience, site.ask_node(node, Errand::Inspect(question), Bytes::new())).await
}

async fn ask_node(site: &Arc<Site>, node: &Name, probe: Probe) -> Option<Testimony> {
    let (start, is_feed) = (Instant::now(), matches!(probe, Probe::Events(_) | Probe::Watch(..)));
    let parks = matches!(probe, Probe::Events(Some(_)) | Probe::Watch(_, Some(_)));
    let testimony =
        ask(site, node, Question::Probe(probe), if parks { PARKED + PATIENCE } else { PATIENCE }).await;
    if testimony.is_none() && is_feed {
        // A follower asks again at once, and must not spin on a node that is down.
        sleep_until(start + PATIENCE).await;
    }
    testimony
}

impl Site {
    pub(crate) fn observer(&self) -> &Arc<Observer> {
        self.grounds.census.observer()
    }

    fn led_shards(&self) -> impl Iterator<Item = GroupId> {
        GroupId::all().filter(|id| *id != GroupId::DIRECTORY && self.leads(*id))
    }
}
