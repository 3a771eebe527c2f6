//! The name of a peer or a node.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// 1 to 64 of `a-z 0-9 . _ -`. Parsing folds upper case to lower. Cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

/// Text that is not a [`Name`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a name: use 1 to 64 of a-z 0-9 . _ -")]
pub struct InvalidName(String);

impl Name {
    const MAX_LEN: usize = 64;

    /// The peer that a node makes for its administrator.
    pub fn admin() -> Self {
        Self("admin".into())
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        text.to_owned().try_into()
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(mut text: String) -> Result<Self, InvalidName> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=Self::MAX_LEN).contains(&text.len()) || !text.bytes().all(allowed) {
            return Err(InvalidName(text.chars().take(Self::MAX_LEN + 1).collect()));
        }
        text.make_ascii_lowercase();
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upper_case_folds_and_anything_else_is_refused() {
        assert_eq!("Bob.2_x-y".parse::<Name>().unwrap().as_str(), "bob.2_x-y");
        assert!("a".repeat(64).parse::<Name>().is_ok());
        for bad in ["", "a b", "é", "a:b", "a\0", &"a".repeat(65)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn the_error_cannot_carry_an_escape_sequence() {
        assert!(!"\x1b[2J".parse::<Name>().unwrap_err().to_string().contains('\x1b'));
    }
}
