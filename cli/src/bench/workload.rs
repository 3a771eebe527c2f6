//! What a run sends, and the limits that every system is held to.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Result, ensure};

use super::{Crew, Pace, body::Label};

/// How long a run sends for.
#[derive(Debug, Clone, Copy)]
pub enum Length {
    /// This long, and then one last message to each recipient.
    Time(Duration),
    /// This many messages in all.
    Count(u64),
}

/// One sender's messages, dealt to the recipients in turn or sent to a channel of them all.
#[derive(Debug, Clone, Copy)]
pub struct Workload {
    /// The bytes in each body.
    pub size: usize,
    /// How many recipients there are, each with its own connection.
    pub recipients: NonZeroUsize,
    /// The most messages that are sent and not yet confirmed.
    pub in_flight: NonZeroUsize,
    /// When sending ends.
    pub length: Length,
    /// Whether the recipients wait until everything is stored.
    pub backlog: bool,
    /// Whether each message goes to every recipient, and counts once for each.
    pub channel: bool,
    /// The workers, if the one recipient is a queue. Its messages may then arrive in any order.
    pub crew: Option<Crew>,
    /// A fixed load. Without one, messages are sent as fast as the limits allow.
    pub pace: Option<Pace>,
    /// When to stop a run that is still draining, and count what has been received.
    pub cutoff: Option<Duration>,
}

impl Workload {
    /// Bodies of `size` bytes to one recipient, with 16,384 messages or 16 MiB in flight,
    /// whichever is less.
    pub fn new(size: usize, length: Length) -> Self {
        let in_flight = ((16 << 20) / size.max(1)).min(16_384);
        Self {
            size,
            recipients: NonZeroUsize::MIN,
            in_flight: NonZeroUsize::new(in_flight).unwrap_or(NonZeroUsize::MIN),
            length,
            backlog: false,
            channel: false,
            crew: None,
            pace: None,
            cutoff: None,
        }
    }

    /// How many addresses the messages are dealt to. Recipient `n` reads address `n % addresses`.
    pub fn addresses(&self) -> usize {
        if self.channel { 1 } else { self.recipients.get() }
    }

    /// How many recipients get each message.
    pub(super) fn copies(&self) -> u64 {
        (self.recipients.get() / self.addresses()) as u64
    }

    /// The most messages that are sent and not yet received. Without this limit, a system that
    /// stores faster than it delivers would be measured on a growing backlog.
    pub fn max_unreceived(&self) -> usize {
        // The floor keeps a sender of one message at a time from waiting for the recipient.
        if self.backlog { usize::MAX } else { self.in_flight.get().saturating_mul(2).max(64) }
    }

    /// Messages are sent a quarter of the limit at a time, so that systems which need explicit
    /// batches get large ones and still have several under way.
    pub(super) fn burst(&self) -> u64 {
        (self.in_flight.get() as u64 / 4).max(1)
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { size, recipients, length, .. } = *self;
        ensure!(
            size >= Label::SIZE,
            "a body of {size} bytes is too small: its number and time take {}",
            Label::SIZE
        );
        if let Length::Count(count) = length {
            ensure!(
                count >= self.addresses() as u64,
                "a count of {count} is too small: each of the {recipients} recipients needs a message"
            );
        }
        Ok(())
    }
}
