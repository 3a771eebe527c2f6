//! Numbered messages of any shape through the library, and the check that all came once and in order.

use std::{collections::VecDeque, fmt, time::Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use futures_util::{StreamExt, TryStreamExt, stream};
use rand::RngCore;
use tokio::time::timeout;
use waypost::bench::Length;
use waypost_client::{Client, Delivery, Headers, Load, Message, Name, Pending, Receiver};

use crate::PATIENCE;

/// A body starts with its number, its sender's, and whether it is that sender's last.
const LABEL: usize = 16;
/// How many messages are sent between looks at the clock.
const STRIDE: u64 = 64;
const GREETING: [u8; 128] = [0x55; 128];
const GREETED_AT_ONCE: usize = 2000;

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    /// Bodies of this size.
    Plain(usize),
    /// From 16 B to 64 KiB, as many of each magnitude.
    Mixed,
    /// 128 B, each with a key and two headers.
    Keyed,
}

impl Shape {
    pub(crate) const HEADERS: [(&str, &str); 2] = [("content-type", "text/plain"), ("tenant", "north-7")];

    pub(crate) fn size(self, number: u64) -> usize {
        match self {
            Self::Plain(size) => size.max(LABEL),
            Self::Mixed => {
                let scrambled = (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
                let least = LABEL << (scrambled % 12);
                least + scrambled / 12 % least
            }
            Self::Keyed => 128,
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(size) => write!(f, "{:.0}", ByteSize(*size as u64)),
            Self::Mixed => f.write_str("16 B to 64 KiB, mixed"),
            Self::Keyed => f.write_str("128 B with keys and headers"),
        }
    }
}

/// Stores one message at least, as the sender with this `index`.
pub(crate) async fn send(from: &Client, index: u16, to: &Name, shape: Shape, length: Length) -> Result<()> {
    let (mut noise, mut unconfirmed) = (vec![0; shape.size(0).max(64 << 10)], VecDeque::<Pending>::new());
    rand::rng().fill_bytes(&mut noise);
    let headers: Headers = Shape::HEADERS.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let (run, start) = (rand::random::<u32>(), Instant::now());
    for number in 0.. {
        let is_last = match length {
            Length::Count(count) => number + 1 >= count,
            Length::Time(time) => number % STRIDE == 0 && start.elapsed() >= time,
        };
        let label = u128::from(number) << 64 | u128::from(index) << 1 | u128::from(is_last);
        noise[..LABEL].copy_from_slice(&label.to_le_bytes());
        let mut message = Message::new(&noise[..shape.size(number)]);
        if let Shape::Keyed = shape {
            message = message.headers(&headers).key(format!("{run:x}:{number}").try_into()?);
        }
        unconfirmed.push_back(from.send(to, message).await);
        while let Some(outcome) = unconfirmed.front().and_then(Pending::outcome) {
            outcome.into_result()?;
            unconfirmed.pop_front();
        }
        if is_last {
            break;
        }
    }
    for pending in unconfirmed {
        pending.await.into_result()?;
    }
    Ok(())
}

/// Acknowledges all that so many `senders` send, and returns how much that was.
pub(crate) async fn receive(receiver: &mut Receiver, senders: usize, shape: Shape) -> Result<Load> {
    let (mut due, mut sending, mut load) = (vec![0; senders], senders, Load::ZERO);
    while sending > 0 {
        let delivery = match receiver.try_next() {
            Some(delivery) => delivery,
            None => next(receiver).await?,
        };
        let label = u128::from_le_bytes(*delivery.body().first_chunk().context("a body was cut short")?);
        let due = due.get_mut(usize::from((label >> 1) as u16)).context("a stranger's message came")?;
        let (number, size) = ((label >> 64) as u64, delivery.body().len());
        ensure!(
            number == *due && size == shape.size(number),
            "{due} was due, and {number} came with {size} B"
        );
        *due += 1;
        sending -= (label & 1) as usize;
        load += Load::one(size);
        delivery.ack();
    }
    Ok(load)
}

async fn next(receiver: &mut Receiver) -> Result<Delivery> {
    Ok(timeout(PATIENCE, receiver.next()).await.context("a message that was due has not come")??)
}

/// Stores one message of 128 B for each.
pub(crate) async fn greet(from: &Client, names: &[Name]) -> Result<()> {
    let sends = stream::iter(names).map(async |name| from.send(name, &GREETING).await.await.into_result());
    Ok(sends.buffer_unordered(GREETED_AT_ONCE).try_for_each(async |_| Ok(())).await?)
}

/// Acknowledges what [`greet`] sent.
pub(crate) async fn greeted(receiver: &mut Receiver) -> Result<()> {
    let delivery = next(receiver).await?;
    ensure!(delivery.body() == GREETING && delivery.seq() == 1, "{delivery:?} is not the greeting");
    delivery.ack();
    Ok(())
}
