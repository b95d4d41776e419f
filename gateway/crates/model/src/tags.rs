//! A sensor's tags, and those that settings give or ask for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

/// Each key with its value, sorted by key.
///
/// Every sensor may have tags of its own, and a `BTreeMap` would take 560 bytes for the first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Tags(Vec<(String, String)>);

impl Tags {
    pub const NONE: &Tags = &Tags(Vec::new());

    pub fn get(&self, key: &str) -> Option<&String> {
        let index = self.0.binary_search_by(|(held, _)| held.as_str().cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&String, &String)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(key, _)| key)
    }

    /// As a [`Hint`](super::Hint) takes them.
    pub fn pairs(&self) -> Vec<(&str, &str)> {
        self.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<BTreeMap<String, String>> for Tags {
    fn from(tags: BTreeMap<String, String>) -> Tags {
        let mut sorted = Vec::with_capacity(tags.len());
        sorted.extend(tags);
        Tags(sorted)
    }
}

/// Of two values for a key, the later stands.
impl FromIterator<(String, String)> for Tags {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(tags: I) -> Tags {
        let mut by_key = BTreeMap::new();
        by_key.extend(tags);
        by_key.into()
    }
}

impl Extend<(String, String)> for Tags {
    fn extend<I: IntoIterator<Item = (String, String)>>(&mut self, tags: I) {
        *self = self.0.drain(..).chain(tags).collect();
    }
}

impl Serialize for Tags {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_sorted_and_a_later_value_replaces_an_earlier() {
        let mut tags: Tags = serde_json::from_str(r#"{"line": "1", "area": "north"}"#).unwrap();
        tags.extend([("line", "2"), ("bay", "7"), ("bay", "8")].map(|(key, value)| (key.into(), value.into())));
        assert_eq!(serde_json::to_string(&tags).unwrap(), r#"{"area":"north","bay":"8","line":"2"}"#);
        let found = ["area", "line", "lane"].map(|key| tags.get(key).map(String::as_str));
        assert_eq!(found, [Some("north"), Some("2"), None]);
        assert_eq!(tags.0.capacity(), 3);
    }
}
