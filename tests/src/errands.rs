//! Steps that many stories share.

use std::ops::Range;

use waypost_client::{Client, Delivery, MessageId, Name, Outcome, Pending, Receiver};

use crate::{body, in_the_end};

/// Queues the [`body`] of each number.
pub async fn queue(client: &Client, to: &Name, numbers: Range<u64>, len: usize) -> Vec<Pending> {
    let mut outcomes = Vec::new();
    for number in numbers {
        outcomes.push(client.send(to, &body(number, len)).await);
    }
    outcomes
}

/// [`queue`], then [`stored`].
pub async fn store(client: &Client, to: &Name, numbers: Range<u64>, len: usize) -> Vec<MessageId> {
    stored(queue(client, to, numbers, len).await).await
}

/// Panics unless all get stored.
pub async fn stored(outcomes: Vec<Pending>) -> Vec<MessageId> {
    let mut ids = Vec::new();
    for outcome in outcomes {
        match in_the_end("a message to be stored", outcome).await {
            Outcome::Stored(id) => ids.push(id),
            other => panic!("a message ended as {other:?}"),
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
