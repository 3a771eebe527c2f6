//! Hides reply addresses from those who are no operators. Whoever knows one may send to it, whatever its grants.

use waypost_transport::{Kind, codec, inspect::Insight};

/// The hex digits of an address, and how many of them stay to tell one from another.
const DIGITS: usize = 32;
const SHOWN: usize = 8;

/// Addresses turn up in names, paths and sentences. Working on the encoding misses none of those, and it
/// stays sound: no length changes, and a dot is part of a name.
pub(super) fn veil(insight: Insight) -> Insight {
    // These carry bodies, for one who was granted the requests themselves.
    if matches!(insight, Insight::Excerpts(_) | Insight::Watched(_)) {
        return insight;
    }
    let (mut bytes, prefix) = (codec::encode(&insight), Kind::Reply.prefix());
    for start in memchr::memmem::find_iter(&bytes, prefix).collect::<Vec<_>>() {
        if let Some(digits) = bytes[start + prefix.len()..].first_chunk_mut::<DIGITS>()
            && digits.iter().all(u8::is_ascii_hexdigit)
        {
            digits[SHOWN..].fill(b'.');
        }
    }
    codec::decode_stored(&bytes).unwrap_or(Insight::Silence)
}
