//! The sessions that tokens open: one for each peer, bounded in number, and ended when idle.

use std::{collections::HashMap, ops::Deref, sync::Arc, time::Duration};

use axum::http::StatusCode;
use futures_util::future::join_all;
use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::{
    sync::{OnceCell, watch},
    time::{Instant, timeout},
};
use waypost_actors::{Bearer, GatewaySettings};
use waypost_client::{Client, Error, Name, Network, Options, Refusal};
use waypost_transport::{Load, access::Epoch, budget::Budget};

use crate::{gateway::Shared, hold::Reader, mcp, problem::Problem};

/// How long a request waits for the relay's answer. HTTP clients commonly give up after 30 s.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// A peer that is revoked, or removed and added again, is another peer.
type Key = (Name, Epoch);

/// A peer's way to the relay. It has that peer's rights and no others.
pub(crate) struct Session {
    pub(crate) client: Client,
    pub(crate) reader: Arc<Reader>,
    /// Its shares of the gateway's memory.
    pub(crate) inbound: Budget,
    pub(crate) outbound: Budget,
    pub(crate) mcp: mcp::Conversations,
}

struct Seat {
    /// How many visits there are, and when the last one ended.
    visits: watch::Sender<(usize, Instant)>,
    most_visits: usize,
    session: OnceCell<Session>,
}

impl Seat {
    fn idle_since(&self) -> Option<Instant> {
        let (visits, since) = *self.visits.borrow();
        (visits == 0).then_some(since)
    }
}

/// A request, tool call or stream in progress. It keeps its session open.
pub(crate) struct Visit(Arc<Seat>);

impl Visit {
    fn begin(seat: &Arc<Seat>) -> Result<Self, Problem> {
        let admitted = seat.visits.send_if_modified(|(visits, _)| {
            let has_room = *visits < seat.most_visits;
            *visits += usize::from(has_room);
            has_room
        });
        admitted.then(|| Self(seat.clone())).ok_or_else(|| {
            let detail = format!("this peer has {} requests open, which is the limit", seat.most_visits);
            Problem::new(StatusCode::TOO_MANY_REQUESTS, "too_many_requests", detail)
        })
    }
}

impl Deref for Visit {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.0.session.get().expect("a visit is handed out once its session is open")
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.visits.send_modify(|(visits, since)| (*visits, *since) = (*visits - 1, Instant::now()));
    }
}

pub(crate) struct Sessions {
    seats: Mutex<HashMap<Key, Arc<Seat>>>,
    /// These outlast sessions: an agent may think for longer than one idles.
    ledgers: Mutex<LruCache<Key, mcp::SharedLedger>>,
    network: Network,
}

impl Sessions {
    pub(crate) fn new(settings: &GatewaySettings) -> Self {
        let ledgers = Mutex::new(LruCache::new(settings.max_sessions));
        Self { seats: Mutex::default(), ledgers, network: Network::default() }
    }

    /// How many sessions there are, and how many visits.
    pub(crate) fn count(&self) -> (usize, usize) {
        let seats = self.seats.lock();
        (seats.len(), seats.values().map(|seat| seat.visits.borrow().0).sum())
    }

    pub(crate) async fn close(&self) {
        let seats = std::mem::take(&mut *self.seats.lock());
        join_all(seats.values().filter_map(|seat| Some(seat.session.get()?.client.clone().close()))).await;
    }
}

impl Shared {
    pub(crate) async fn visit(self: &Arc<Self>, bearer: &Bearer) -> Result<Visit, Problem> {
        let key = (bearer.name().clone(), bearer.epoch());
        let visit = self.seat(&key)?;
        visit.0.session.get_or_try_init(|| self.open(key)).await?;
        Ok(visit)
    }

    fn seat(self: &Arc<Self>, key: &Key) -> Result<Visit, Problem> {
        let mut seats = self.sessions.seats.lock();
        if let Some(seat) = seats.get(key) {
            return Visit::begin(seat);
        }
        if seats.len() >= self.settings.max_sessions {
            let idle = seats.iter().filter_map(|(key, seat)| Some((seat.idle_since()?, key)));
            let full =
                || Problem::refused(Refusal::RelayFull, "gateway.max_sessions peers have a request open");
            let stalest = idle.min_by_key(|(since, _)| *since).ok_or_else(full)?.1.clone();
            seats.remove(&stalest);
        }
        let seat = Arc::new(Seat {
            visits: watch::Sender::new((0, Instant::now())),
            most_visits: self.settings.max_requests_per_peer,
            session: OnceCell::new(),
        });
        tokio::spawn(self.clone().expire(key.clone(), seat.visits.subscribe()));
        Visit::begin(seats.entry(key.clone()).or_insert(seat))
    }

    /// Ends with the seat, whatever removes that.
    async fn expire(self: Arc<Self>, key: Key, mut visits: watch::Receiver<(usize, Instant)>) {
        let idle = self.settings.session_idle;
        while visits.wait_for(|(visits, _)| *visits == 0).await.is_ok() {
            if timeout(idle, visits.changed()).await.is_err() {
                let mut seats = self.sessions.seats.lock();
                if seats.get(&key).and_then(|seat| seat.idle_since()).is_some_and(|at| at.elapsed() >= idle) {
                    seats.remove(&key);
                }
            }
        }
    }

    async fn open(&self, key: Key) -> Result<Session, Error> {
        let options = Options {
            acting_as: Some(key.0.clone()),
            timeout: Some(PATIENCE),
            wait_for_room: false,
            network: self.sessions.network.clone(),
            ..Options::default()
        };
        let client = Client::connect_with(self.node.admin().clone(), options).await?;
        let reader = Reader::new(client.clone());
        let mut ledgers = self.sessions.ledgers.lock();
        let ledger = ledgers.remove(&key).unwrap_or_default();
        ledgers.insert(key, ledger.clone());
        let share = |pool: &Budget| pool.share(Load::new(u64::MAX, self.settings.max_request.0));
        Ok(Session {
            mcp: mcp::Conversations::new(reader.clone(), ledger, &self.settings),
            client,
            reader,
            inbound: share(&self.inbound),
            outbound: share(&self.outbound),
        })
    }
}
