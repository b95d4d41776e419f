//! Choosing sensors by name, where `*` matches any run of characters.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::sensor::NAME_BYTES_MAX;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pattern(pub String);

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        let Some((first, rest)) = self.0.split_once('*') else { return self.0 == name };
        let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
        let Some(name) = name.strip_prefix(first) else { return false };
        let Some(mut unmatched) = name.strip_suffix(last) else { return false };
        // The earliest match of each part leaves the most room for those after it.
        for part in middle.split('*') {
            let Some((_, after)) = unmatched.split_once(part) else { return false };
            unmatched = after;
        }
        true
    }

    /// Whether some name could match both.
    pub fn overlaps(&self, other: &Pattern) -> bool {
        let (Some((_, own_end)), Some((_, other_end))) = (self.0.rsplit_once('*'), other.0.rsplit_once('*')) else {
            return self.matches(&other.0) || other.matches(&self.0);
        };
        // Between its ends, a star of either takes whatever the other asks for.
        let starts_agree = self.prefix().starts_with(other.prefix()) || other.prefix().starts_with(self.prefix());
        starts_agree && (own_end.ends_with(other_end) || other_end.ends_with(own_end))
    }

    /// The text that every match starts with.
    pub fn prefix(&self) -> &str {
        self.0.split_once('*').map_or(&self.0, |(prefix, _)| prefix)
    }

    pub fn is_exact(&self) -> bool {
        !self.0.contains('*')
    }

    /// Whether it is one name, or matches every name with its prefix.
    pub fn is_settled_by_prefix(&self) -> bool {
        !self.0.trim_end_matches('*').contains('*')
    }

    pub fn can_match_a_name(&self) -> bool {
        self.0.bytes().filter(|byte| *byte != b'*').count() <= NAME_BYTES_MAX
    }

    /// It matches the same names, at a cost that no run of stars can raise.
    pub(super) fn with_single_stars(&self) -> Pattern {
        let mut characters: Vec<char> = self.0.chars().collect();
        characters.dedup_by(|later, earlier| *later == '*' && *earlier == '*');
        Pattern(characters.into_iter().collect())
    }
}

/// Any of several patterns. With none, it selects every sensor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Selector(pub Vec<Pattern>);

impl Selector {
    pub fn all() -> Selector {
        Selector(Vec::new())
    }

    pub fn one(pattern: impl Into<String>) -> Selector {
        Selector(vec![Pattern(pattern.into())])
    }

    pub fn is_all(&self) -> bool {
        let only_stars = |pattern: &Pattern| !pattern.is_exact() && pattern.0.bytes().all(|byte| byte == b'*');
        self.0.is_empty() || self.0.iter().any(only_stars)
    }

    /// For one name. For many, use a [`Matcher`](super::Matcher).
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|pattern| pattern.matches(name))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let patterns = Vec::from_iter(self.0.iter().map(|pattern| pattern.0.as_str()));
        if patterns.is_empty() { out.write_str("*") } else { out.write_str(&patterns.join(", ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_matches_any_run_and_parts_do_not_overlap() {
        for (pattern, name, matches) in [
            ("*/temp", "a/b/temp", true),
            ("*", "ö", true),
            ("a*b*c", "abc", true),
            ("a*b*c", "ac", false),
            ("ab*ba", "aba", false),
            ("a", "ab", false),
        ] {
            assert_eq!(Pattern(pattern.into()).matches(name), matches, "{pattern} {name}");
        }
    }
}
