//! A node's limits. Each is checked once, at the start.

use std::{fmt, time::Duration};

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use waypost_storage::disk::BLOCK;
use waypost_transport::{
    Load,
    frame::Welcome,
    message::SizeLimit,
    peer::Profile,
    queue::{InvalidTerm, QueueEdit, Terms},
    quic::IDLE_BACKSTOP,
    verdict::Retry,
};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// Bytes. In a settings file it carries a unit, as in `"64KiB"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")];
        let (unit, name) = units
            .into_iter()
            .find(|(unit, _)| self.0 > 0 && self.0.is_multiple_of(*unit))
            .unwrap_or((1, "B"));
        write!(f, "{}{name}", self.0 / unit)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const RULE: &str = "a size needs a unit after a plain number, as in \"64KiB\" or \"1.5GiB\"";
        let text = String::deserialize(deserializer)
            .map_err(|error| D::Error::custom(format!("{error}: {RULE}")))?;
        let size = text.trim().parse::<ByteSize>().ok().filter(|_| text.contains(char::is_alphabetic));
        size.map(|size| Self(size.0)).ok_or_else(|| D::Error::custom(format!("{text:?}: {RULE}")))
    }
}

/// Writes whole days as days, which humantime would spell in months, hours and seconds.
fn in_days<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    const DAY: u128 = Duration::from_hours(24).as_nanos();
    match (time.as_nanos() / DAY, time.as_nanos() % DAY) {
        (days @ 1.., 0) => serializer.collect_str(&format_args!("{days}d")),
        _ => humantime_serde::serialize(time, serializer),
    }
}

/// A node's limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The largest body. A message is held whole in memory while it passes.
    pub max_body: Size,
    /// The largest headers.
    pub max_headers: Size,
    /// The cap on an outbox's normal lane, unless its peer has its own.
    pub outbox_messages: u64,
    /// Likewise, in bytes.
    pub outbox_bytes: Size,
    /// The cap on an outbox's control lane.
    pub control_messages: u64,
    /// The cap on all outboxes together. Unset, it is 80% of the disk that is free or the node's own.
    pub node_bytes: Option<Size>,
    /// Sends are refused before less disk than this is free, so that acknowledgements, checkpoints
    /// and compaction always have room.
    pub min_free: Size,
    /// Messages in memory: three eighths arriving, three eighths leaving, one eighth cached.
    pub memory: Size,
    /// The ceiling on all ack windows together. A slot takes 16 bytes of memory.
    pub unacknowledged_messages: u64,
    /// The most connections.
    pub max_connections: usize,
    /// The most under one name, so that no peer can take them all.
    pub max_connections_per_peer: usize,
    /// The size of a log file, and so the step in which disk is taken and given back.
    pub segment: Size,
    /// The most log between checkpoints, and so what a start after a crash reads.
    pub checkpoint: Size,
    /// sled's cache. Its own default is 1 GiB.
    pub index_cache: Size,
    /// An outbox with nothing to do stops after this long. Starting one takes microseconds.
    #[serde(with = "humantime_serde")]
    pub outbox_idle: Duration,
    /// How long a lease lasts without a heartbeat, unless its queue has its own term.
    #[serde(with = "humantime_serde")]
    pub lease: Duration,
    /// So many failed attempts make a dead letter, unless a queue has its own limit.
    pub attempts: u32,
    /// The pause after a first failed attempt. It doubles with each further one.
    #[serde(with = "humantime_serde")]
    pub backoff: Duration,
    /// A node that is silent for 1.5 to 2 times this long loses its leadership. It must be well above
    /// the round trip between nodes, and the same on all.
    #[serde(with = "humantime_serde")]
    pub election_timeout: Duration,
    /// How often a receiver is reminded of messages that it has not acknowledged.
    #[serde(with = "humantime_serde")]
    pub reminder: Duration,
    /// How long `waypost serve` may take to stop. Under the 30 s that service managers commonly allow.
    #[serde(with = "humantime_serde")]
    pub drain: Duration,
    /// How long a peer's certificate lasts. It is renewed once half of that has passed.
    #[serde(deserialize_with = "humantime_serde::deserialize", serialize_with = "in_days")]
    pub certificate_lifetime: Duration,
    /// How long after its end it is still renewed. A device may sit in a warehouse for a year.
    #[serde(deserialize_with = "humantime_serde::deserialize", serialize_with = "in_days")]
    pub certificate_grace: Duration,
    /// For peers of the service profile.
    pub service: ProfileSettings,
    /// For agents.
    pub agent: ProfileSettings,
    /// For devices.
    pub device: ProfileSettings,
    /// For HTTP and MCP.
    pub gateway: crate::GatewaySettings,
}

/// The limits that depend on a peer's profile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProfileSettings {
    /// The most messages delivered and not acknowledged.
    pub window_messages: u64,
    /// Likewise, in bytes. One message of any size always fits.
    pub window_bytes: Size,
    /// How long a client gives an attempt to reconnect.
    #[serde(with = "humantime_serde")]
    pub connect: Duration,
    /// How long pending output may go without progress.
    #[serde(with = "humantime_serde")]
    pub stall: Duration,
    /// How long a connection may be silent.
    #[serde(with = "humantime_serde")]
    pub silence: Duration,
    /// How often an idle client speaks, and so how soon it notices that its relay has restarted.
    /// A device's stays under the 30 s after which many routers forget a UDP mapping.
    #[serde(with = "humantime_serde")]
    pub heartbeat: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        let profile = |window_messages, seconds: [u64; 4]| {
            let [connect, stall, silence, heartbeat] = seconds.map(Duration::from_secs);
            ProfileSettings {
                window_messages,
                window_bytes: Size(16 * MIB),
                connect,
                stall,
                silence,
                heartbeat,
            }
        };
        Self {
            max_body: Size(SizeLimit::DEFAULT.body as u64),
            max_headers: Size(SizeLimit::DEFAULT.headers as u64),
            outbox_messages: 10_000_000,
            outbox_bytes: Size(4 * GIB),
            control_messages: 1000,
            node_bytes: None,
            min_free: Size(256 * MIB),
            memory: Size(512 * MIB),
            unacknowledged_messages: 4_000_000,
            max_connections: 20_000,
            max_connections_per_peer: 1000,
            segment: Size(32 * MIB),
            checkpoint: Size(128 * MIB),
            index_cache: Size(8 * MIB),
            outbox_idle: Duration::from_secs(5),
            lease: Duration::from_secs(120),
            attempts: 5,
            backoff: Duration::from_secs(1),
            election_timeout: Duration::from_millis(600),
            reminder: Duration::from_secs(60),
            drain: Duration::from_secs(20),
            certificate_lifetime: Duration::from_hours(90 * 24),
            certificate_grace: Duration::from_hours(730 * 24),
            service: profile(16_384, [10, 15, 30, 1]),
            agent: profile(200, [10, 15, 30, 1]),
            device: profile(16, [30, 60, 300, 25]),
            gateway: Default::default(),
        }
    }
}

/// A setting that breaks its rule.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the setting {key} is {value}, and must be {rule}")]
pub struct InvalidSetting {
    key: String,
    value: String,
    rule: String,
}

pub(crate) fn within<T: PartialOrd>(
    key: &str,
    value: T,
    least: T,
    most: T,
    why: &str,
    show: fn(&T) -> String,
) -> Result<(), InvalidSetting> {
    let rule = if value < least {
        format!("at least {}{why}", show(&least))
    } else if value > most {
        format!("at most {}", show(&most))
    } else {
        return Ok(());
    };
    Err(InvalidSetting { key: key.into(), value: show(&value), rule })
}

impl Settings {
    /// Checks every rule.
    pub fn check(&self) -> Result<(), InvalidSetting> {
        const ANY: u64 = 1 << 56;
        let size = |key: &str, value, least, most, why| {
            within(key, value, Size(least), Size(most), why, Size::to_string)
        };
        let count = |key: &str, value, least| within(key, value, least, ANY, "", u64::to_string);
        let time = |key: &str, value, least, why| {
            within(key, value, least, IDLE_BACKSTOP / 2, why, |time: &Duration| format!("{time:?}"))
        };
        let instant = Duration::from_millis(1);

        size("max_body", self.max_body, 1, SizeLimit::CEILING.body as u64, "")?;
        size("max_headers", self.max_headers, 0, SizeLimit::CEILING.headers as u64, "")?;
        size("memory", self.memory, 8 * self.max_body.0.max(MIB), ANY, " (8 times max_body, and 8MiB)")?;
        size("outbox_bytes", self.outbox_bytes, 1, ANY, "")?;
        size("node_bytes", self.node_bytes.unwrap_or(Size(1)), 1, ANY, "")?;
        size("segment", self.segment, 64 * KIB, GIB, "")?;
        size("min_free", self.min_free, 4 * self.segment.0, ANY, " (4 segments)")?;
        size("checkpoint", self.checkpoint, self.segment.0, ANY, " (one segment)")?;
        size("index_cache", self.index_cache, MIB, ANY, "")?;
        count("outbox_messages", self.outbox_messages, 1)?;
        count("control_messages", self.control_messages, 1)?;
        count("unacknowledged_messages", self.unacknowledged_messages, 2)?;
        count("max_connections", self.max_connections as u64, 1)?;
        count("max_connections_per_peer", self.max_connections_per_peer as u64, 1)?;
        time("outbox_idle", self.outbox_idle, instant, "")?;
        time("election_timeout", self.election_timeout, 100 * instant, "")?;
        let (lease, attempts, backoff) = (Some(self.lease), Some(self.attempts), Some(self.backoff));
        let terms = QueueEdit { lease, attempts, backoff, max_leased: None };
        terms.check().map_err(|InvalidTerm { key, value, rule }| InvalidSetting { key, value, rule })?;
        time("reminder", self.reminder, instant, "")?;
        time("drain", self.drain, instant, "")?;
        // A certificate's dates are whole seconds.
        let (least, most) = (Duration::from_secs(2), Duration::from_hours(100 * 365 * 24));
        within("certificate_lifetime", self.certificate_lifetime, least, most, "", |time| {
            format!("{time:?}")
        })?;
        for kind in [Profile::Service, Profile::Agent, Profile::Device] {
            let (profile, key) = (self.profile(kind), |name| format!("{kind}.{name}"));
            count(&key("window_messages"), profile.window_messages, 1)?;
            size(&key("window_bytes"), profile.window_bytes, 1, ANY, "")?;
            time(&key("connect"), profile.connect, instant, "")?;
            time(&key("stall"), profile.stall, instant, "")?;
            time(&key("heartbeat"), profile.heartbeat, instant, "")?;
            time(&key("silence"), profile.silence, 2 * profile.heartbeat, " (2 heartbeats)")?;
        }
        self.gateway.check()
    }

    pub(crate) fn profile(&self, profile: Profile) -> &ProfileSettings {
        match profile {
            Profile::Service => &self.service,
            Profile::Agent => &self.agent,
            Profile::Device => &self.device,
        }
    }

    pub(crate) fn size_limit(&self) -> SizeLimit {
        SizeLimit { body: self.max_body.0 as usize, headers: self.max_headers.0 as usize }
    }

    pub(crate) fn outbox_cap(&self) -> Load {
        Load::new(self.outbox_messages, self.outbox_bytes.0)
    }

    /// Those of a queue that has none of its own. Peers' outboxes retry by them too.
    pub(crate) fn terms(&self) -> Terms {
        Terms {
            lease: self.lease,
            retry: Retry { attempts: self.attempts, backoff: self.backoff },
            max_leased: 16_384,
        }
    }

    /// The cap on all outboxes together, in bytes.
    pub(crate) fn node_budget(&self, space: waypost_storage::store::Space) -> u64 {
        self.node_bytes.map_or(space.usable / 5 * 4, |size| size.0)
    }

    pub(crate) fn segment_bytes(&self) -> u32 {
        self.segment.0.next_multiple_of(BLOCK as u64) as u32
    }

    pub(crate) fn welcome(&self, profile: Profile) -> Welcome {
        let &ProfileSettings { window_messages, window_bytes, connect, stall, heartbeat, .. } =
            self.profile(profile);
        Welcome {
            size_limit: self.size_limit(),
            window: Load::new(window_messages, window_bytes.0),
            heartbeat,
            stall,
            connect,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_are_written_as_they_are_typed() {
        let typed = ["certificate_lifetime = \"90d\"", "certificate_grace = \"1day 12h\""];
        let written = toml::to_string(&toml::from_str::<Settings>(&typed.join("\n")).unwrap()).unwrap();
        assert!(typed.iter().all(|line| written.contains(line)), "{written}");
    }

    #[test]
    fn a_bad_value_is_named_with_its_key_and_rule() {
        assert_eq!(Settings::default().check(), Ok(()));
        let settings: Settings = toml::from_str("max_body = '128 MiB'").unwrap();
        assert_eq!(
            settings.check().unwrap_err().to_string(),
            "the setting memory is 512MiB, and must be at least 1GiB (8 times max_body, and 8MiB)"
        );
        for unitless in ["max_body = 5", "max_body = '5'"] {
            assert!(toml::from_str::<Settings>(unitless).unwrap_err().to_string().contains("needs a unit"));
        }
    }
}
