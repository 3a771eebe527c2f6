//! Numbered messages, and the check that each arrives once, whole and in order.

use std::collections::HashMap;

use waypost_client::{Delivery, Name, Receiver};

/// A body of `len` bytes, or eight, that carries `number` throughout.
pub fn body(number: u64, len: usize) -> Vec<u8> {
    let mut body = number.to_le_bytes().repeat(len / 8 + 1);
    body.truncate(len.max(8));
    body
}

/// The number of a [`body`]. Panics if the body is not whole.
pub fn number(delivery: &Delivery) -> u64 {
    let number = u64::from_le_bytes(*delivery.body().first_chunk().expect("a numbered body"));
    assert!(delivery.body() == body(number, delivery.body().len()), "{delivery:?} is not what was sent");
    number
}

/// Expects each sender's messages numbered from 0.
#[derive(Debug, Default)]
pub struct Oracle(HashMap<Name, u64>);

impl Oracle {
    /// Panics unless this is the next message of its sender.
    pub fn check(&mut self, delivery: &Delivery) {
        let next = self.0.entry(delivery.from().clone()).or_default();
        assert_eq!(number(delivery), *next, "{delivery:?} is out of turn");
        *next += 1;
    }

    /// Receives, checks and acknowledges `count` messages.
    pub async fn take(&mut self, receiver: &mut Receiver, count: u64) {
        for _ in 0..count {
            let delivery = receiver.next().await.expect("the receiver keeps its hold");
            self.check(&delivery);
            delivery.ack();
        }
    }

    /// As [`Oracle::take`], and then checks that the relay has no more.
    pub async fn take_all(&mut self, receiver: &mut Receiver, count: u64) {
        self.take(receiver, count).await;
        let extra = receiver.next_ready().await.expect("the receiver keeps its hold");
        assert!(extra.is_none(), "{extra:?} is one too many");
    }
}
