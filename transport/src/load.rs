//! The unit of every limit: a count of messages and their bytes.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

/// A number of items and their total size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// Items.
    pub count: u64,
    /// Their bytes.
    pub bytes: u64,
}

impl Load {
    /// Nothing.
    pub const ZERO: Self = Self::new(0, 0);
    /// No limit.
    pub const UNLIMITED: Self = Self::new(u64::MAX, u64::MAX);

    /// `count` items of `bytes` in all.
    pub const fn new(count: u64, bytes: u64) -> Self {
        Self { count, bytes }
    }

    /// One item.
    pub const fn one(bytes: usize) -> Self {
        Self::new(1, bytes as u64)
    }

    /// Whether neither measure exceeds `limit`'s.
    pub fn fits(self, limit: Self) -> bool {
        self.count <= limit.count && self.bytes <= limit.bytes
    }

    /// The lesser of each measure.
    pub fn min(self, other: Self) -> Self {
        Self::new(self.count.min(other.count), self.bytes.min(other.bytes))
    }

    /// The greater of each measure.
    pub fn max(self, other: Self) -> Self {
        Self::new(self.count.max(other.count), self.bytes.max(other.bytes))
    }

    /// What is left of this limit after `used`, which may exceed it.
    pub fn left_after(self, used: Self) -> Self {
        Self::new(self.count.saturating_sub(used.count), self.bytes.saturating_sub(used.bytes))
    }

    /// One `parts`th of each measure.
    pub fn part(self, parts: u64) -> Self {
        Self::new(self.count / parts, self.bytes / parts)
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.count + other.count, self.bytes + other.bytes)
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::new(self.count - other.count, self.bytes - other.bytes)
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}
