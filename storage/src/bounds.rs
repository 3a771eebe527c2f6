//! Refuses numbers that no store writes, as they are decoded. A checksum shows only that bytes are
//! as somebody wrote them; past these bounds they would cost a huge allocation or overflow.

use serde::{Deserialize, Deserializer, de::Error};
use waypost_transport::codec::STORED_LIMIT;

/// No setting and no record makes a larger segment.
pub(crate) const LARGEST_SEGMENT: u32 = 1 << 30;
/// Leaves room to count on.
#[cfg(feature = "store")]
pub(crate) const LARGEST_COUNTER: u64 = 1 << 62;

fn checked<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
    is_possible: impl Fn(&T) -> bool,
) -> Result<T, D::Error> {
    Some(T::deserialize(input)?)
        .filter(is_possible)
        .ok_or_else(|| D::Error::custom("a number is out of range"))
}

pub(crate) fn offset<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    checked(input, |offset| *offset <= LARGEST_SEGMENT)
}

pub(crate) fn length<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    checked(input, |len| *len as usize <= STORED_LIMIT)
}

#[cfg(feature = "store")]
pub(crate) fn counter<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    checked(input, |counter| *counter <= LARGEST_COUNTER)
}

/// Those of many outboxes are added up.
#[cfg(feature = "store")]
pub(crate) fn load<'de, D: Deserializer<'de>>(input: D) -> Result<waypost_transport::Load, D::Error> {
    checked(input, |load: &waypost_transport::Load| load.count.max(load.bytes) <= 1 << 56)
}
