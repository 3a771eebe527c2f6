//! Grants: what one peer may do beyond, or short of, its profile's defaults.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Name, peer::Action};

/// Credentials are issued under their peer's epoch, and are void once it has another. A name never
/// has the same epoch twice, even if its peer is removed and added again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch(pub u64);

/// An address in which `*` stands for any part of a name: `sensor-*`, `queue:*`. It covers addresses
/// of its own kind only, except that a lone `*` covers all.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Glob(String);

/// Text that is not a [`Glob`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address pattern: use NAME, queue:NAME or channel:NAME, with * for any part of NAME")]
pub struct InvalidGlob(String);

impl Glob {
    /// Whether it covers `address`.
    pub fn covers(&self, address: &Name) -> bool {
        let Some((head, rest)) = self.0.split_once('*') else { return self.0 == address.as_str() };
        let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = address.as_str().strip_prefix(head).and_then(|text| text.strip_suffix(tail));
        let of_its_kind = between.filter(|text| self.0 == "*" || !text.contains(':'));
        of_its_kind
            .and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)))
            .is_some()
    }
}

impl TryFrom<String> for Glob {
    type Error = InvalidGlob;

    fn try_from(text: String) -> Result<Self, InvalidGlob> {
        match text.replace('*', "0").parse::<Name>() {
            Ok(_) => Ok(Self(text.to_ascii_lowercase())),
            Err(_) => Err(InvalidGlob(text.chars().take(80).collect())),
        }
    }
}

impl FromStr for Glob {
    type Err = InvalidGlob;

    fn from_str(text: &str) -> Result<Self, InvalidGlob> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// An action on some addresses.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// What is done.
    pub action: Action,
    /// To which addresses.
    pub addresses: Glob,
}

/// A grant that was given or withheld.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// What it is about.
    pub grant: Grant,
    /// Whether that is allowed.
    pub allows: bool,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Grant { action, addresses } = &self.grant;
        let to = if *action == Action::Send { " to" } else { "" };
        write!(f, "{} {action}{to} {addresses}", if self.allows { "may" } else { "may not" })
    }
}

/// A peer's rules, oldest first. The newest that applies decides. Cheap to clone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules(Arc<[Rule]>);

impl Rules {
    /// The most that one peer has: each batch that it sends is held against them.
    pub const MAX: usize = 64;

    /// All of them.
    pub fn as_slice(&self) -> &[Rule] {
        &self.0
    }

    /// `None` leaves it to the profile.
    pub fn decide(&self, action: Action, address: &Name) -> Option<bool> {
        let applies = |rule: &&Rule| rule.grant.action == action && rule.grant.addresses.covers(address);
        self.0.iter().rfind(applies).map(|rule| rule.allows)
    }

    /// With `rule` as the newest, except that withholding exactly what was granted only takes that
    /// grant back. `None` if they would be too many.
    pub fn with(&self, rule: &Rule) -> Option<Self> {
        let takes_back = !rule.allows && self.0.iter().any(|old| old.allows && old.grant == rule.grant);
        let others = self.0.iter().filter(|old| old.grant != rule.grant);
        let rules: Arc<[Rule]> = others.chain((!takes_back).then_some(rule)).cloned().collect();
        (rules.len() <= Self::MAX).then_some(Self(rules))
    }
}

/// A request about one peer's access.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum AccessRequest {
    /// Its rules.
    Rules,
    /// Adds a rule, as [`Rules::with`] does.
    Rule(Rule),
    /// Makes a bearer token.
    Token,
    /// Voids its certificates, tokens and invites, and ends its sessions.
    Revoke,
    /// Removes it, with its credentials, rules and messages.
    Remove,
}

impl AccessRequest {
    pub(crate) fn is_repeatable(&self) -> bool {
        matches!(self, Self::Rules | Self::Rule(Rule { allows: true, .. }) | Self::Token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(allows: bool, glob: &str) -> Rule {
        Rule { grant: Grant { action: Action::Send, addresses: glob.parse().unwrap() }, allows }
    }

    #[test]
    fn a_star_stands_for_any_part_of_a_name() {
        for (glob, covered, others) in [
            ("Bob", &["bob"][..], &["bobby", "bo"][..]),
            ("*", &["bob", "queue:a"], &[]),
            ("*a", &["a"], &["queue:a"]),
            ("q*", &["queue"], &["queue:a"]),
            ("queue:*", &["queue:a"], &["channel:a", "queue"]),
            ("a*a", &["aa", "aba"], &["a", "ab"]),
            ("*-eu-*.*", &["x-eu-1.a", "-eu-."], &["x.-eu-1", "x-eu"]),
        ] {
            let glob: Glob = glob.parse().unwrap();
            assert!(covered.iter().all(|name| glob.covers(&name.parse().unwrap())), "{glob}");
            assert!(!others.iter().any(|name| glob.covers(&name.parse().unwrap())), "{glob}");
        }
        for bad in ["", "a b", "bo?", "*:x", "topic:*", "\x1b[2J", &"*".repeat(65)] {
            assert!(bad.parse::<Glob>().is_err_and(|error| !error.to_string().contains('\x1b')), "{bad:?}");
        }
    }

    #[test]
    fn the_newest_rule_decides_and_a_grant_can_be_taken_back() {
        let decide = |rules: &Rules, name: &str| rules.decide(Action::Send, &name.parse().unwrap());
        let wide = Rules::default().with(&rule(true, "a*")).unwrap();
        let narrowed = wide.with(&rule(false, "ab")).unwrap();
        assert_eq!(["aa", "ab", "b"].map(|name| decide(&narrowed, name)), [Some(true), Some(false), None]);
        assert_eq!(narrowed.decide(Action::Read, &"aa".parse().unwrap()), None);
        assert_eq!(decide(&narrowed.with(&rule(true, "a*")).unwrap(), "ab"), Some(true));
        assert_eq!(wide.with(&rule(false, "a*")), Some(Rules::default()));

        let full =
            (1..Rules::MAX).try_fold(wide, |rules, n| rules.with(&rule(true, &n.to_string()))).unwrap();
        assert_eq!(full.with(&rule(true, "more")), None);
        assert!(full.with(&rule(false, "1")).is_some());
    }
}
