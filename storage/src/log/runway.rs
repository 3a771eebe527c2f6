//! Zeros written ahead of small commits. A block's first write makes the file system sync its own
//! records too, which takes over half as long again. So one commit pays that for many.

use std::ops::Range;

/// A larger commit spreads the cost over enough bytes by itself.
const SMALL: u32 = 64 << 10;
/// More would hold up the commit that writes them for long enough to show.
const LONGEST: u32 = 64 << 10;

#[derive(Default)]
pub(super) struct Runway {
    /// The open segment has been written below this offset.
    end: u32,
    /// It doubles with each use, so that a log which is opened for one record writes no more than that.
    length: u32,
}

impl Runway {
    /// The log goes on in another segment.
    pub(super) fn enter(&mut self, is_worn: bool) {
        self.end = if is_worn { u32::MAX } else { 0 };
    }

    /// How many zeros to write after a commit of whole blocks.
    pub(super) fn extend(&mut self, commit: Range<u32>, segment_size: u32) -> u32 {
        let size = commit.end - commit.start;
        if commit.end <= self.end || size > SMALL {
            return 0;
        }
        let zeros = self.length.min(segment_size - commit.end);
        (self.end, self.length) = (commit.end + zeros, (2 * self.length).clamp(size, LONGEST));
        zeros
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_with_use_stays_within_its_segment_and_spares_a_worn_one() {
        let mut runway = Runway::default();
        let write = |runway: &mut Runway| {
            [1, 2, 3, 4, 5, 6, 7, 8]
                .map(|block| runway.extend(block << 12..(block + 1) << 12, 10 << 12) >> 12)
        };
        assert_eq!(write(&mut runway), [0, 1, 0, 2, 0, 0, 2, 0]);
        runway.enter(true);
        assert_eq!(write(&mut runway), [0; 8]);
        runway.enter(false);
        assert_eq!(runway.extend(0..2 * SMALL, 32 << 20), 0);
    }
}
