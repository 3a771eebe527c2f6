//! One recipient's check that its messages arrive once each and in order.

use std::time::Instant;

use hdrhistogram::Histogram;
use waypost_client::Seqs;

use super::{Workload, body::Label, latency};

/// A message that is not the one that was due.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// A later message came in its place.
    #[error("message {0} was lost or overtaken")]
    Missing(u64),
    /// This message came again, or to the wrong recipient.
    #[error("message {0} was repeated or misdirected")]
    Surplus(u64),
    /// A body has this many bytes, which is not what was sent.
    #[error("a body arrived with the wrong size, {0} bytes")]
    WrongSize(usize),
}

/// What one recipient has received.
#[derive(Debug)]
pub struct Tally {
    start: Instant,
    size: usize,
    recipients: u64,
    due: u64,
    /// For a queue: the messages that have arrived, and how many there are once the last has.
    unordered: Option<(Seqs, Option<u64>)>,
    pub(super) count: u64,
    pub(super) complete: bool,
    /// Nanoseconds from send to receipt.
    pub(super) latency: Histogram<u64>,
}

impl Tally {
    pub(super) fn new(workload: &Workload, recipient: usize, start: Instant) -> Self {
        Self {
            start,
            size: workload.size,
            recipients: workload.addresses() as u64,
            due: (recipient % workload.addresses()) as u64,
            unordered: workload.crew.map(|_| Default::default()),
            count: 0,
            complete: false,
            latency: latency::histogram(),
        }
    }

    /// Checks and counts the body that arrived next.
    #[inline]
    pub fn record(&mut self, body: &[u8]) -> Result<(), Fault> {
        let label = Label::read(body).filter(|_| body.len() == self.size);
        let Label { number, last, sent } = label.ok_or(Fault::WrongSize(body.len()))?;
        self.count += 1;
        match &mut self.unordered {
            Some((seen, _)) if seen.contains(&number) => return Err(Fault::Surplus(number)),
            Some((seen, total)) => {
                seen.insert(number..number + 1);
                *total = total.or(last.then_some(number + 1));
                self.complete = *total == Some(self.count);
            }
            None if number < self.due || self.complete => return Err(Fault::Surplus(number)),
            None if number > self.due => return Err(Fault::Missing(self.due)),
            None => (self.due, self.complete) = (self.due + self.recipients, last),
        }
        if sent != 0 {
            self.latency += (self.start.elapsed().as_nanos() as u64).saturating_sub(sent);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use super::*;
    use crate::bench::{Burst, Length};

    /// Sends eight messages to two recipients, and shows those with `numbers` to the second.
    fn receive(numbers: &[usize]) -> Result<Tally, Fault> {
        let recipients = NonZeroUsize::new(2).unwrap();
        let workload = Workload { recipients, ..Workload::new(32, Length::Count(8)) };
        let start = Instant::now();
        let mut burst = Burst::new(workload, start);
        burst.refill(start.elapsed());
        let bodies: Vec<_> = std::iter::from_fn(|| Some(burst.next_message()?.1.to_vec())).collect();
        let mut tally = Tally::new(&workload, 1, start);
        numbers.iter().try_for_each(|&number| tally.record(&bodies[number]))?;
        Ok(tally)
    }

    #[test]
    fn a_recipient_is_complete_only_with_all_its_messages() {
        assert!(receive(&[1, 3, 5, 7]).unwrap().complete);
        assert!(!receive(&[1, 3, 5]).unwrap().complete);
    }

    #[test]
    fn a_loss_is_caught() {
        assert_eq!(receive(&[1, 5, 7]).unwrap_err(), Fault::Missing(3));
    }

    #[test]
    fn a_repeat_is_caught() {
        assert_eq!(receive(&[1, 3, 3, 5, 7]).unwrap_err(), Fault::Surplus(3));
        assert_eq!(receive(&[1, 3, 5, 7, 7]).unwrap_err(), Fault::Surplus(7));
    }

    #[test]
    fn a_reordering_is_caught() {
        assert_eq!(receive(&[1, 5, 3, 7]).unwrap_err(), Fault::Missing(3));
    }

    #[test]
    fn a_misdirected_or_cut_message_is_caught() {
        assert_eq!(receive(&[1, 2]).unwrap_err(), Fault::Surplus(2));
        assert_eq!(receive(&[1]).unwrap().record(&[0; 31]), Err(Fault::WrongSize(31)));
    }
}
