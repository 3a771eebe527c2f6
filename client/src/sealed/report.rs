//! A recipient's signed word to one sender. It says all that matters, so each replaces the one before.

use serde::{Deserialize, Serialize};
use waypost_transport::{codec, sealing::PublicKey};

use super::{
    SealedError,
    identity::Stream,
    mls::{self, Signer},
};
use crate::{Name, Seqs};

/// Keeps a report within the relay's limit.
pub(super) const MAX_RANGES: usize = 256;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Report {
    /// A stream, and one more than the last of its numbers that was opened.
    pub(super) opened: (Stream, u64),
    /// A number in the sender's present group asks it for a new one.
    pub(super) failed: Failures,
    /// An identity of the sender that the recipient's user has yet to accept.
    pub(super) distrusted: Option<Stream>,
}

/// The messages of one stream that could not be opened.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Failures {
    pub(super) stream: Stream,
    pub(super) numbers: Seqs,
    /// There was no room for some below this.
    pub(super) forgotten_below: u64,
}

impl Failures {
    /// Returns whether it is news.
    pub(super) fn add(&mut self, stream: Stream, number: u64) -> bool {
        if stream != self.stream {
            *self = Self { stream, ..Self::default() };
        }
        let is_news = !self.numbers.contains(&number);
        self.numbers.insert(number..number + 1);
        if self.numbers.len() > MAX_RANGES {
            let oldest = self.numbers.take_ranges(1);
            self.forgotten_below = self.forgotten_below.max(oldest.last().map_or(0, |oldest| oldest.end));
        }
        is_news
    }
}

impl Report {
    /// The label keeps the signature from meaning anything in MLS, and the names from serving other peers.
    fn signed_part(&self, by: &Name, to: &Name) -> Vec<u8> {
        codec::encode(&("waypost sealed report 1", by, to, self))
    }

    pub(super) fn sign(&self, signer: &Signer, to: &Name) -> Result<Vec<u8>, SealedError> {
        Ok(codec::encode(&(self, signer.sign(&self.signed_part(&signer.name, to))?)))
    }

    pub(super) fn verify(bytes: &[u8], key: PublicKey, by: &Name, to: &Name) -> Option<Self> {
        let (report, signature): (Self, Vec<u8>) = codec::decode(bytes).ok()?;
        mls::verify(key, &report.signed_part(by, to), &signature).then_some(report)
    }
}

#[cfg(test)]
mod tests {
    use waypost_transport::sealing::MAX_REPORT;

    use super::{super::envelope::MAX_NUMBER, *};

    #[test]
    fn a_report_is_bounded_and_holds_only_for_its_signer_and_its_reader() {
        let [ann, bob] = ["ann", "bob"]
            .map(|name| Signer { name: name.parse().unwrap(), keys: Signer::new_keys().unwrap() });
        let mut report = Report::default();
        (0..1000).for_each(|gap| _ = report.failed.add(Stream::default(), MAX_NUMBER - 2000 + 2 * gap));
        assert_eq!(report.failed.forgotten_below + 1, report.failed.numbers.first().unwrap().start);
        let mut signed = report.sign(&bob, &ann.name).unwrap();
        assert!(signed.len() <= MAX_REPORT);
        assert!(Report::verify(&signed, bob.key(), &bob.name, &ann.name).is_some());
        assert!(Report::verify(&signed, ann.key(), &bob.name, &ann.name).is_none());
        assert!(Report::verify(&signed, bob.key(), &bob.name, &bob.name).is_none());
        signed[8] = 1;
        assert!(Report::verify(&signed, bob.key(), &bob.name, &ann.name).is_none());
    }
}
