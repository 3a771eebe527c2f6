//! Steps that many stories share.

use std::ops::Range;

use waypost_client::{Client, Delivery, MessageId, Name, Outcome, Receiver};

use crate::{body, in_the_end};

/// Sends the [`body`] of each number, and panics unless all are stored.
pub async fn store(client: &Client, to: &Name, numbers: Range<u64>, len: usize) -> Vec<MessageId> {
    let (mut outcomes, mut ids) = (Vec::new(), Vec::new());
    for number in numbers {
        outcomes.push(client.send(to, &body(number, len)).await);
    }
    for outcome in outcomes {
        match outcome.await {
            Outcome::Stored(id) => ids.push(id),
            other => panic!("a message to {to} ended as {other:?}"),
        }
    }
    ids
}

/// All that the relay will deliver for now, unacknowledged.
pub async fn ready(receiver: &mut Receiver) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    while let Some(delivery) =
        in_the_end("word of what is ready", receiver.next_ready()).await.expect("the receiver keeps its hold")
    {
        deliveries.push(delivery);
    }
    deliveries
}

/// The number of each.
pub fn numbers(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(crate::number).collect()
}
