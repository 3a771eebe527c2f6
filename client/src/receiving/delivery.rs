//! A message as its recipient sees it.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use waypost_transport::{frame::Run, message::Record};

use crate::{Headers, Lane, MessageId, Name, Seq, Timestamp, client::Shared};

/// One frame of messages, shared by their deliveries.
pub(super) struct Arrived {
    pub(super) shared: Arc<Shared>,
    pub(super) run: Run,
    pub(super) payload: Bytes,
}

/// A message from the peer's outbox. It stays there until [`Delivery::ack`] is called.
#[derive(Clone)]
pub struct Delivery {
    pub(super) arrived: Arc<Arrived>,
    pub(super) seq: Seq,
    pub(super) record: Record,
    /// If it came sealed and was opened, the tag of its ciphertext.
    pub(super) opened: Option<[u8; 8]>,
}

impl Delivery {
    pub(crate) fn shared(&self) -> &Shared {
        &self.arrived.shared
    }

    /// Its id, the same on every delivery.
    pub fn id(&self) -> MessageId {
        MessageId { to: self.to().clone(), seq: self.seq }
    }

    /// Its position in the outbox.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    /// The sender, as its certificate named it.
    pub fn from(&self) -> &Name {
        &self.arrived.run.from
    }

    /// The recipient.
    pub fn to(&self) -> &Name {
        &self.arrived.shared.name
    }

    /// The channel that it was sent to, unless it was sent to this peer.
    pub fn channel(&self) -> Option<&Name> {
        self.arrived.run.via.as_ref().map(|via| &via.channel)
    }

    /// Whether it came through a channel and mentions this peer.
    pub fn mentioned(&self) -> bool {
        self.arrived.run.via.as_ref().is_some_and(|via| via.mentioned)
    }

    /// Whether it should wake an idle agent. Only what was [pulled](crate::Receiver::pull) should not.
    pub fn wakes(&self) -> bool {
        self.arrived.run.wakes
    }

    /// Whether it was [sent live](crate::Client::send_live). It is then in no outbox: its position
    /// is 0 and its id names nothing. Acknowledge it all the same, to settle any stored twin.
    pub fn is_live(&self) -> bool {
        self.seq == 0
    }

    /// The lane it came on.
    pub fn lane(&self) -> Lane {
        self.arrived.run.lane
    }

    /// Whether an earlier receiver may have had it.
    pub fn redelivered(&self) -> bool {
        self.arrived.run.redelivered
    }

    /// When the relay took it, by the relay's clock.
    pub fn sent_at(&self) -> Timestamp {
        self.arrived.run.sent_at
    }

    /// Decodes its headers.
    pub fn headers(&self) -> Headers {
        self.record.decode_headers(&self.arrived.payload).expect("checked on arrival")
    }

    /// Its body.
    pub fn body(&self) -> &[u8] {
        &self.arrived.payload[self.record.body.clone()]
    }

    /// Waits until it is known to be this receiver's no longer: another has taken over, or the message
    /// has expired or been cancelled.
    pub async fn lost(&self) {
        let shared = &self.arrived.shared;
        let is_lost = |hold: &super::Hold| hold.is_lost() || hold.is_withdrawn(self.seq);
        shared.until(|| shared.receiving.lock().hold.as_ref().is_none_or(is_lost).then_some(())).await
    }

    /// Acknowledges it. This returns at once; [`Client::confirm_acks`](crate::Client::confirm_acks)
    /// waits until the relay has that on disk.
    pub fn ack(&self) {
        let shared = &self.arrived.shared;
        let Some(seq) = (if self.is_live() { super::twins::acknowledge(self) } else { Some(self.seq) })
        else {
            return;
        };
        let is_news = shared.receiving.lock().acks.add(seq..seq + 1, self.record.size() as u64);
        if is_news {
            shared.wake_driver();
        }
    }
}

/// Sealed messages.
impl Delivery {
    /// Whether it is still sealed, so that its body is ciphertext. The `sealed` feature opens it.
    pub fn is_ciphertext(&self) -> bool {
        !self.was_sealed() && waypost_transport::sealing::is_marked(&self.arrived.payload, &self.record)
    }

    /// Whether it came sealed by its sender's pinned identity, and was opened.
    pub fn was_sealed(&self) -> bool {
        self.opened.is_some()
    }

    /// The same message with the contents of `payload`, which is one sound record.
    #[cfg(feature = "sealed")]
    pub(crate) fn opened(&self, tag: [u8; 8], payload: Bytes) -> Self {
        let record = Record::at(&payload, 0).expect("checked when it was opened");
        let arrived = Arrived { shared: self.arrived.shared.clone(), run: self.arrived.run.clone(), payload };
        Self { arrived: Arc::new(arrived), record, opened: Some(tag), ..self.clone() }
    }

    /// What [`Delivery::opened`] was given.
    #[cfg(feature = "sealed")]
    pub(crate) fn seal(&self) -> Option<([u8; 8], Bytes)> {
        self.opened.map(|tag| (tag, self.arrived.payload.clone()))
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Delivery({} from {}, {} bytes)", self.id(), self.from(), self.body().len())
    }
}
