//! The node's metrics. Every label has a fixed set of values.

use std::sync::atomic::AtomicU64;

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};
use tokio::runtime::Handle;
use waypost_storage::state::State;
use waypost_transport::{
    Refusal, Timestamp,
    ending::{Ending, Hangup},
    inspect::{Order, Stage},
};

use super::{Observer, summary};
use crate::{errand::Unavailable, site::Site};

type ByWord<M> = Family<[(&'static str, String); 1], M>;

/// The ways for a message to end.
const ENDINGS: [Stage; 6] =
    [Stage::Acknowledged, Stage::Forwarded, Stage::Purged, Stage::Blocked, Stage::Expired, Stage::Dead];
/// Those that a node gives. They show from the start, so that a first one is an increase.
const REFUSALS: [Refusal; 7] = [
    Refusal::UnknownRecipient,
    Refusal::TooLarge,
    Refusal::Forbidden,
    Refusal::OutboxFull,
    Refusal::RelayFull,
    Refusal::RateLimited,
    Refusal::Paused,
];

pub(crate) struct Meters {
    pub(super) stored: Counter,
    pub(super) duplicates: Counter,
    pub(super) refusals: [Counter; REFUSALS.len()],
    pub(crate) failures: Counter,
    pub(super) storing: Histogram,
    delivered: Counter,
    redelivered: Counter,
    waiting: Histogram,
    stalls: Counter,
    sessions_ended: ByWord<Counter>,
}

impl Default for Meters {
    fn default() -> Self {
        let (stored, duplicates, refusals, failures, delivered, redelivered, stalls, sessions_ended) =
            Default::default();
        // From 125 µs to 16 s, and from 1 ms to three days.
        let storing = Histogram::new(exponential_buckets(0.000_125, 2.0, 18));
        let waiting = Histogram::new(exponential_buckets(0.001, 4.0, 15));
        Self {
            stored,
            duplicates,
            refusals,
            failures,
            storing,
            delivered,
            redelivered,
            waiting,
            stalls,
            sessions_ended,
        }
    }
}

impl Meters {
    pub(super) fn refused(&self, reason: Refusal) {
        REFUSALS.iter().position(|known| *known == reason).map(|place| self.refusals[place].inc());
    }

    pub(crate) fn delivered(&self, count: u64, sent_at: Timestamp, again: bool) {
        self.delivered.inc_by(count);
        if again {
            self.redelivered.inc_by(count);
        } else {
            self.waiting.observe(Timestamp::now().since(sent_at).as_secs_f64());
        }
    }

    /// Returns the reason as a word.
    pub(super) fn session_ended(&self, hangup: &Hangup) -> &'static str {
        let reason = match hangup {
            Hangup::Lost(error) if !Ending::Done.caused(error) => "lost",
            Hangup::Lost(_) | Hangup::Local(Ending::Done, _) => "done",
            Hangup::Local(Ending::Protocol, _) => "protocol",
            Hangup::Local(Ending::Denied, _) => "denied",
            Hangup::Local(Ending::Stalled, _) => "stalled",
            Hangup::Local(Ending::Silent, _) => "silent",
            Hangup::Local(Ending::Kicked, _) => "kicked",
            Hangup::Local(Ending::Replaced, _) => "replaced",
            Hangup::Local(Ending::Shutdown, _) => "shutdown",
            Hangup::Local(Ending::Restart, _) => "restart",
            Hangup::Local(Ending::Stranded, _) => "stranded",
        };
        self.stalls.inc_by(matches!(hangup, Hangup::Local(Ending::Stalled, _)).into());
        self.sessions_ended.get_or_create(&[("reason", reason.into())]).inc();
        reason
    }

    fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            ("messages_stored", "Messages answered as stored", &self.stored),
            ("messages_duplicate", "Messages whose key was known", &self.duplicates),
            ("messages_delivered", "Messages handed to a receiver or a worker", &self.delivered),
            ("messages_redelivered", "Those of them that may have been delivered before", &self.redelivered),
            ("stalls", "Sessions ended because their output made no progress", &self.stalls),
            ("actor_failures", "Actors that failed or were killed", &self.failures),
        ] {
            registry.register(name, help, counter.clone());
        }
        let refusals = REFUSALS.iter().zip(&self.refusals).map(|(reason, count)| (reason, count.get()));
        registry.register("refusals", "Batches refused in whole or in part", counts(refusals));
        registry.register("sessions_ended", "Connections that ended", self.sessions_ended.clone());
        registry.register(
            "store_seconds",
            "From a batch's arrival at its outbox to its answer",
            self.storing.clone(),
        );
        registry.register(
            "delivery_seconds",
            "From a batch's arrival to its first delivery",
            self.waiting.clone(),
        );
    }
}

fn counts(by_reason: impl Iterator<Item = (impl ToString, u64)>) -> impl Metric {
    let family = ByWord::<Counter>::default();
    for (reason, count) in by_reason {
        family.get_or_create(&[("reason", reason.to_string())]).inc_by(count);
    }
    family
}

fn register_state(site: &Site, registry: &mut Registry) -> Result<(), Unavailable> {
    let (summary, usage) = (summary::summary(site, Order::Backlog, 0)?, site.grounds.pools.usage());
    let age = summary.backlog.oldest.map(|oldest| Timestamp::now().since(oldest)).unwrap_or_default();
    let stuck = summary.stuck.map(|(_, span)| span).unwrap_or_default();
    let tasks = Handle::try_current().map_or(0, |runtime| runtime.metrics().num_alive_tasks());
    for (name, help, value) in [
        ("pending_messages", "Messages stored and not ended", summary.backlog.load.count as f64),
        ("pending_bytes", "Their bytes", summary.backlog.load.bytes as f64),
        ("pending_outboxes", "Outboxes that hold any", summary.backlogged as f64),
        ("backlog_age_seconds", "The age of the oldest", age.as_secs_f64()),
        ("dead_letters", "Dead letters that are kept", summary.dead as f64),
        ("unacknowledged_messages", "Messages in ack windows", usage.unacknowledged.count as f64),
        ("inbound_bytes", "Memory of messages on their way in", usage.inbound.bytes as f64),
        ("outbound_bytes", "Memory of messages on their way out", usage.outbound.bytes as f64),
        ("connections", "Clients' connections", summary.connections as f64),
        ("actors", "Actors that are running", site.grounds.census.entries(|_| true).len() as f64),
        ("tasks", "Tasks that are alive in the runtime", tasks as f64),
        ("shards_led", "Shards that this node leads", summary.leads as f64),
        (
            "groups_leaderless",
            "Raft groups for which it can reach no leader",
            summary.leaderless.len() as f64,
        ),
        ("stuck_seconds", "The longest that an actor has been stuck", stuck.as_secs_f64()),
        ("disk_free_bytes", "Free space on the disk of the log", summary.free as f64),
        ("log_bytes", "The size of the log", site.store.log().disk_bytes() as f64),
    ] {
        let gauge = Gauge::<f64, AtomicU64>::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    }
    registry.register(
        "log_written_bytes",
        "Bytes appended to the log",
        ConstCounter::new(site.store.log().appended_bytes()),
    );
    let copies = ConstCounter::new(summary::counted(site, State::copies)?);
    registry.register("messages_copied", "Copies of channels' messages stored for members", copies);
    let endings =
        ENDINGS.iter().map(|ending| Ok((ending, summary::counted(site, |state| state.ended(*ending))?)));
    let endings = endings.collect::<Result<Vec<_>, Unavailable>>()?;
    registry.register("messages_ended", "Messages that left their outbox", counts(endings.into_iter()));
    Ok(())
}

impl Observer {
    pub(crate) fn metrics(&self) -> String {
        let mut registry = Registry::with_prefix("waypost");
        self.meters.register(&mut registry);
        let site = self.site.lock().upgrade();
        // While the store is being opened again, what it would tell is missing rather than zero.
        site.map(|site| register_state(&site, &mut registry));
        let mut text = String::new();
        encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}
