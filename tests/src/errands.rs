//! Steps that many stories share.

use std::ops::Range;

use waypost_client::{Client, DeadLetter, Delivery, Message, MessageId, Name, Outcome, Pending, Receiver};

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

/// Every dead letter of an outbox.
pub async fn dead_letters(client: &Client, name: &Name) -> Vec<DeadLetter> {
    let (mut pages, mut all) = (client.dead_letters(name, Client::ALL), Vec::new());
    while let page @ [_, ..] = &pages.next_page().await.expect("the client may read them")[..] {
        all.extend_from_slice(page);
    }
    all
}

/// Stores one message.
pub async fn store_one(client: &Client, to: &Name, message: Message<'_>) -> MessageId {
    stored(vec![client.send(to, message).await]).await.remove(0)
}
