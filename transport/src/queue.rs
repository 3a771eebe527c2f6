//! Work queues: their terms, and the leases under which workers get their jobs.

use std::{fmt, ops::Range, ops::RangeInclusive, str::FromStr, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Kind, Lane, Load, MessageId, Name, Seq, Seqs, Timestamp,
    call::CallId,
    peer::Flow,
    verdict::{Retry, Verdict},
};

/// The rules in force for a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// How long a lease lasts without a heartbeat.
    pub lease: Duration,
    /// How jobs that fail are retried.
    pub retry: Retry,
    /// The most jobs that are leased at once, to all workers.
    pub max_leased: u32,
}

/// Changes to [`Terms`]. What is `None` stays, or follows the node's settings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueEdit {
    /// How long a lease lasts without a heartbeat.
    pub lease: Option<Duration>,
    /// So many failures make a dead letter.
    pub attempts: Option<u32>,
    /// The pause after the first failure.
    pub backoff: Option<Duration>,
    /// The most jobs that are leased at once.
    pub max_leased: Option<u32>,
}

/// A term that breaks its rule.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{key} is {value}, and must be {rule}")]
pub struct InvalidTerm {
    /// Which term.
    pub key: String,
    /// What it was given as.
    pub value: String,
    /// What it may be.
    pub rule: String,
}

fn within<T: PartialOrd + fmt::Debug>(
    key: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<(), InvalidTerm> {
    let Some(value) = value.filter(|value| !range.contains(value)) else { return Ok(()) };
    let rule = format!("from {:?} to {:?}", range.start(), range.end());
    Err(InvalidTerm { key: key.into(), value: format!("{value:?}"), rule })
}

impl QueueEdit {
    /// Checks every rule.
    pub fn check(&self) -> Result<(), InvalidTerm> {
        within("lease", self.lease, Duration::from_millis(100)..=Duration::from_secs(24 * 3600))?;
        within("attempts", self.attempts, 1..=1_000_000)?;
        within("backoff", self.backoff, Duration::ZERO..=Retry::LONGEST_BACKOFF)?;
        // All of a queue's leases are one row of its state.
        within("max_leased", self.max_leased, 1..=65_536)
    }

    /// These changes on top of `earlier` ones.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            lease: self.lease.or(earlier.lease),
            attempts: self.attempts.or(earlier.attempts),
            backoff: self.backoff.or(earlier.backoff),
            max_leased: self.max_leased.or(earlier.max_leased),
        }
    }

    /// `defaults` with these changes.
    pub fn over(self, defaults: Terms) -> Terms {
        let Terms { lease, retry: Retry { attempts, backoff }, max_leased } = defaults;
        let retry =
            Retry { attempts: self.attempts.unwrap_or(attempts), backoff: self.backoff.unwrap_or(backoff) };
        Terms { lease: self.lease.unwrap_or(lease), retry, max_leased: self.max_leased.unwrap_or(max_leased) }
    }
}

/// What an operator does to a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueChange {
    /// Makes it.
    Add(QueueEdit),
    /// Changes its terms.
    Edit(QueueEdit),
    /// Removes it, with its jobs and dead letters.
    Remove,
}

/// How a queue stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueInfo {
    /// Its address.
    pub name: Name,
    /// Its rules.
    pub terms: Terms,
    /// Its own pause or the relay's, whichever holds more.
    pub flow: Flow,
    /// The cap on its jobs and dead letters.
    pub max_backlog: Load,
    /// Jobs that have not ended: waiting, put off or leased.
    pub backlog: Load,
    /// How many of those are leased.
    pub leased: u64,
    /// How many dead letters it has.
    pub dead: u64,
    /// How many requests wait for a job.
    pub waiting_workers: u64,
}

/// How to lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseOptions {
    /// The most jobs to take: 1. The ack window of the worker's profile bounds it too.
    pub max: u32,
    /// How long to wait for the first: 30 s.
    pub wait: Duration,
    /// Whether the lease outlives the connection and the job's handle, to end only by a verdict or
    /// by running out: no.
    pub detached: bool,
}

impl Default for LeaseOptions {
    fn default() -> Self {
        Self { max: 1, wait: Duration::from_secs(30), detached: false }
    }
}

/// What a worker asks of a queue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkRequest {
    /// How it stands.
    Info,
    /// Asks for [`Jobs`]. A repeat hands back whatever the first got, since that never arrived.
    Lease(LeaseOptions),
    /// This client's request for a lease is void, and its reply will not be used.
    Withdraw(CallId),
    /// Renews a lease, for all its jobs.
    Heartbeat {
        /// The lease.
        token: u64,
        /// A job that it must still cover.
        seq: Seq,
        /// Whether the reply waits until the next heartbeat is due, or the job is lost.
        lingers: bool,
    },
    /// Ends a lease for some of its jobs. The reply names those for which it was lost.
    Settle {
        /// The lease.
        token: u64,
        /// The jobs.
        seqs: Seqs,
        /// How they ended.
        verdict: Verdict,
        /// Whether it was sent before, and so may have been applied.
        again: bool,
    },
}

/// Consecutive jobs that came together and have fared alike.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRun {
    /// Their places.
    pub seqs: Range<Seq>,
    /// The sender.
    pub from: Name,
    /// When the relay took them.
    pub sent_at: Timestamp,
    /// How many attempts have failed, if they were leased before.
    pub failures: Option<u32>,
}

/// The jobs of one lease.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Jobs {
    /// Names the lease. Each of a queue's is higher than the one before.
    pub token: u64,
    /// The queue's terms.
    pub terms: Terms,
    /// The lane.
    pub lane: Lane,
    /// In order.
    pub runs: Vec<JobRun>,
    /// Their records. These travel as the frame's payload.
    #[serde(skip)]
    pub payload: Bytes,
}

/// Names the lease on one job: `queue:builds:42:7` is lease 7, on job 42.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct LeaseId {
    /// The job.
    pub job: MessageId,
    /// A fencing token: a later lease on the same job has a higher one.
    pub token: u64,
}

/// Text that is not a [`LeaseId`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a lease: one looks like queue:builds:42:7")]
pub struct InvalidLease(String);

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.job, self.token)
    }
}

impl FromStr for LeaseId {
    type Err = InvalidLease;

    fn from_str(text: &str) -> Result<Self, InvalidLease> {
        let parse =
            |(job, token): (&str, &str)| Some(Self { job: job.parse().ok()?, token: token.parse().ok()? });
        let lease = text.rsplit_once(':').and_then(parse).filter(|lease| lease.job.to.kind() == Kind::Queue);
        lease.ok_or_else(|| InvalidLease(text.chars().take(128).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_read_back() {
        assert_eq!("queue:builds:42:7".parse::<LeaseId>().unwrap().to_string(), "queue:builds:42:7");
        for bad in ["", "queue:builds:42", "bob:42:7", "queue:builds:42:", "queue:builds:0:7"] {
            assert!(bad.parse::<LeaseId>().is_err(), "{bad}");
        }
    }
}
