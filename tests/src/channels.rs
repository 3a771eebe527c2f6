//! Steps that stories about channels share.

use std::ops::Range;

use waypost_client::{Client, Delivery, MessageId, Name, Outcome, Receipt, Receiver};

use crate::{Relay, in_the_end, name, ready, store};

impl Relay {
    /// Adds `channel:ops` with these members.
    pub async fn channel_of(&self, members: &[&Client]) -> Name {
        let channel = name("channel:ops");
        self.admin.add_channel(&channel, "").await.expect("the channel is new");
        for member in members {
            member.join(&channel).await.expect("the peer may join");
        }
        channel
    }
}

/// Waits until every member has its copy of a channel's message, and so of all before it.
pub async fn copied(author: &Client, id: &MessageId) {
    assert_eq!(in_the_end("the copies", author.receipt(id)).await, Ok(Receipt::Acknowledged));
}

/// [`store`], then [`copied`].
pub async fn spread(author: &Client, channel: &Name, numbers: Range<u64>, len: usize) {
    copied(author, store(author, channel, numbers, len).await.last().expect("at least one")).await;
}

/// Sends these texts together, and waits until every member has its copies.
pub async fn say(author: &Client, channel: &Name, texts: &[&str]) {
    let mut outcomes = Vec::new();
    for text in texts {
        outcomes.push(author.send(channel, text).await);
    }
    for outcome in outcomes {
        let Outcome::Stored(id) = outcome.await else { panic!("a message was not stored") };
        copied(author, &id).await;
    }
}

/// The text of each message that the relay will deliver for now. They are acknowledged.
pub async fn heard(receiver: &mut Receiver) -> Vec<String> {
    let deliveries = ready(receiver).await;
    deliveries.iter().for_each(Delivery::ack);
    deliveries.iter().map(|delivery| String::from_utf8_lossy(delivery.body()).into()).collect()
}
