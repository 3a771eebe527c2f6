//! Sets of sequence numbers. Lanes and duplicates leave holes, so no single number will do.

use std::ops::{Deref, DerefMut, Range};

use rangemap::RangeSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// A message's position in its outbox. The first is 1.
pub type Seq = u64;

/// A set of sequence numbers, kept as ranges.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Seqs(RangeSet<Seq>);

impl Seqs {
    /// Adds all of `other`.
    pub fn add(&mut self, other: &Self) {
        self.0.extend(other.iter().cloned());
    }

    /// Removes all of `other`.
    pub fn subtract(&mut self, other: &Self) {
        other.iter().for_each(|range| self.0.remove(range.clone()));
    }

    /// The parts of the set that lie in `bounds`.
    pub fn within(&self, bounds: Range<Seq>) -> impl Iterator<Item = Range<Seq>> {
        let Range { start, end } = bounds;
        let clipped = self.0.overlapping(bounds).map(move |range| range.start.max(start)..range.end.min(end));
        clipped.filter(|range| !range.is_empty())
    }

    /// Removes and returns the lowest ranges, `most` at most.
    pub fn take_ranges(&mut self, most: usize) -> Self {
        if self.0.len() <= most {
            return std::mem::take(self);
        }
        let taken: Self = self.iter().take(most).cloned().collect();
        self.subtract(&taken);
        taken
    }

    /// How many numbers the set holds.
    pub fn count(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }
}

impl Deref for Seqs {
    type Target = RangeSet<Seq>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Seqs {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl FromIterator<Range<Seq>> for Seqs {
    fn from_iter<I: IntoIterator<Item = Range<Seq>>>(ranges: I) -> Self {
        Self(ranges.into_iter().filter(|range| !range.is_empty()).collect())
    }
}

impl From<Range<Seq>> for Seqs {
    fn from(range: Range<Seq>) -> Self {
        Self::from_iter([range])
    }
}

/// Encoded as (start, length) pairs.
impl Serialize for Seqs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let pairs: Vec<_> = self.iter().map(|range| (range.start, range.end - range.start)).collect();
        pairs.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Seqs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let range = |(start, len): (Seq, u64)| Some(start..start.checked_add(len)?);
        let ranges = Vec::deserialize(deserializer)?.into_iter().map(range).collect::<Option<_>>();
        ranges.ok_or_else(|| D::Error::custom("a range of sequence numbers overflows"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    #[test]
    fn empty_and_overflowing_ranges_from_a_peer_do_not_panic() {
        let decode = |pairs: &[(u64, u64)]| codec::decode::<Seqs>(&codec::encode(&pairs));
        assert_eq!(decode(&[(5, 0), (7, 2)]).unwrap(), Seqs::from(7..9));
        assert!(decode(&[(u64::MAX, 2)]).is_err());
    }

    #[test]
    fn taking_ranges_leaves_the_rest() {
        let mut seqs: Seqs = [1..3, 5..6, 9..12].into_iter().collect();
        assert_eq!(seqs.within(2..10).collect::<Vec<_>>(), [2..3, 5..6, 9..10]);
        assert_eq!(seqs.take_ranges(2).count(), 3);
        assert_eq!(seqs, Seqs::from(9..12));
    }
}
