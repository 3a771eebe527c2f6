//! Who a peer is: its fingerprint, and the pin that holds it to the first one seen.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use waypost_transport::{sealing::PublicKey, secret::Fingerprint};

use super::{SealedError, vault::Vault};
use crate::Name;

/// The SHA-256 digest of a peer's signing key. It displays as eight groups of eight hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity([u8; 32]);

/// Text that is not an [`Identity`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a fingerprint is 64 hex digits, as `waypost sealed fingerprint` prints them")]
pub struct InvalidIdentity;

/// Names the messages of one identity in the clear, for a recipient that cannot open them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stream(pub(super) [u8; 8]);

impl Identity {
    pub(super) fn of(key: PublicKey) -> Self {
        Self(Fingerprint::of(&key.0).0)
    }

    pub(super) fn stream(self) -> Stream {
        Stream(*self.0.first_chunk().expect("32 bytes"))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = self.0.as_chunks().0.iter().map(|group| format!("{:08x}", u32::from_be_bytes(*group)));
        f.pad(&groups.collect::<Vec<_>>().join("-"))
    }
}

impl FromStr for Identity {
    type Err = InvalidIdentity;

    fn from_str(text: &str) -> Result<Self, InvalidIdentity> {
        let digits = text.chars().filter(|c| !matches!(c, '-' | ' ')).map(|c| c.to_digit(16));
        let digits: Vec<_> = digits.collect::<Option<_>>().ok_or(InvalidIdentity)?;
        let digits: [u32; 64] = digits.try_into().map_err(|_| InvalidIdentity)?;
        Ok(Self(std::array::from_fn(|at| (digits[2 * at] << 4 | digits[2 * at + 1]) as u8)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Pin {
    pub(super) pinned: Identity,
    /// The last other one that was seen under the peer's name.
    pub(super) offered: Option<Identity>,
}

impl Pin {
    pub(super) fn file(peer: &Name) -> String {
        format!("peer+{peer}+pin")
    }

    /// Pins `seen` if it is the first, and fails if another is pinned. The caller has the vault's lock.
    pub(super) fn hold_to(vault: &Vault, peer: &Name, seen: Identity) -> Result<(), SealedError> {
        let file = Self::file(peer);
        match vault.load::<Self>(&file)? {
            None => vault.save(&file, &Self { pinned: seen, offered: None }),
            Some(pin) if pin.pinned == seen => Ok(()),
            Some(Self { pinned, offered }) => {
                if offered != Some(seen) {
                    vault.save(&file, &Self { pinned, offered: Some(seen) })?;
                }
                Err(SealedError::IdentityChanged { peer: peer.clone(), pinned, offered: seen })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_reads_back_and_nothing_shorter_does() {
        let identity = Identity::of(PublicKey([0; 32]));
        let text = identity.to_string();
        assert!(text.starts_with("66687aad-f862bd77-"), "{text}");
        assert_eq!(text.to_uppercase().replace('-', " ").parse(), Ok(identity));
        for bad in ["", &text[1..], &format!("{text}0"), &text.replace('6', "g")] {
            assert_eq!(bad.parse::<Identity>(), Err(InvalidIdentity));
        }
    }
}
